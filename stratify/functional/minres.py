"""Minimum-residual factor analysis.

The loadings L minimise |R - L L^T - diag(psi)|^2, where psi = max(1 - |row of L|^2, MIN_UNIQUENESS).
That is a quartic in L, so conjugate gradients with an exact line search need one product with R a step
and no eigendecomposition. Inside this module loadings are (batch, k, n), the faster layout.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stratify.functional.eigen import eigh
from stratify.functional.iteration import iterate_batch

MIN_UNIQUENESS = 0.005
CHECK_EVERY = 4


def minres(
    matrix: Tensor,
    n_factors: int | Tensor,
    *,
    is_root: bool = False,
    start: Tensor | None = None,
    tol: float = 1e-5,
    max_iter: int = 500,
) -> Tensor:
    """Fit (..., n, k) loadings, as principal axes with positive sums, to (..., n, n) correlations.

    `n_factors` broadcasts against the batch; k is its maximum, and columns past a problem's count are 0.
    With `is_root`, `matrix` is an (..., n, m) root F of the correlations F F^T, which are never formed.
    `start` holds (..., n, k) first loadings, by default the principal components. The search ends when a
    Gauss-Newton step would move no loading by more than `tol`. Gradients come from the optimality condition.
    """
    counts = torch.as_tensor(n_factors, device=matrix.device)
    batch = np.broadcast_shapes(matrix.shape[:-2], counts.shape)
    n, k = matrix.shape[-2], int(counts.max())
    if not 1 <= k <= min(matrix.shape[-2:]):
        raise ValueError(f"{k} factors cannot be fitted to a matrix of shape {tuple(matrix.shape[-2:])}")
    if start is None:
        start = _principal_components(matrix.detach(), k, is_root)
    order = torch.arange(k, device=matrix.device)
    wanted = (order < counts.expand(batch).reshape(-1, 1)).unsqueeze(-1)
    matrix = matrix.mT.expand(*batch, -1, -1).reshape(len(wanted), -1, n)

    with torch.no_grad():
        loadings = (start.expand(*batch, n, k).reshape(-1, n, k).mT * wanted).contiguous()
        zeros, ones = torch.zeros_like(loadings), loadings.new_ones(len(loadings))
        product = _multiply(loadings, matrix, is_root)
        loadings = iterate_batch(
            partial(_descend, is_root=is_root),
            lambda search: search.newton.abs().amax((1, 2)) < tol,
            _Search(loadings, product, zeros, zeros, ones, matrix.contiguous()),
            max_iter=max_iter,
            check_every=CHECK_EVERY,
        )
    if matrix.requires_grad and torch.is_grad_enabled():
        loadings = _attach_gradient(loadings, matrix, is_root, tol, max_iter)

    # The small ramp keeps the eigenvalues of empty factors apart, and so the backward pass finite.
    ramp = torch.diag(order.to(loadings.dtype) * torch.finfo(loadings.dtype).eps)
    axes = torch.linalg.eigh(ramp - loadings @ loadings.mT).eigenvectors
    return orient(((axes.mT @ loadings) * wanted).mT).reshape(*batch, n, k)


def orient(loadings: Tensor) -> Tensor:
    """Flip each factor of (..., n, k) loadings so that its sum is positive."""
    return torch.where(loadings.sum(-2, keepdim=True) < 0, -loadings, loadings)


def inverse_gram(gram: Tensor) -> Tensor:
    """Invert (..., k, k) L^T L. A ridge at the size of rounding errors lets factors be empty."""
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    ridge = torch.finfo(gram.dtype).eps * (1 + 4 * diagonal.sum(-1, keepdim=True)) + (diagonal == 0)
    return torch.linalg.inv_ex(gram + torch.diag_embed(ridge)).inverse


class _Search(NamedTuple):
    loadings: Tensor
    product: Tensor  # loadings @ R
    direction: Tensor
    newton: Tensor  # the preconditioned downhill direction
    slope: Tensor
    matrix: Tensor


def _principal_components(matrix: Tensor, k: int, is_root: bool) -> Tensor:
    values, vectors = eigh(matrix.mT @ matrix if is_root else matrix)
    values, vectors = values[..., -k:].flip(-1), vectors[..., -k:].flip(-1)
    return matrix @ vectors if is_root else vectors * values.clamp(min=0).sqrt().unsqueeze(-2)


def _multiply(rows: Tensor, matrix: Tensor, is_root: bool) -> Tensor:
    return (rows @ matrix.mT if is_root else rows) @ matrix


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).flatten(1).sum(1)


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.where(denominator > 0, numerator / denominator, 0)[:, None, None]


def _downhill(loadings: Tensor, product: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Minus a quarter of the gradient, with L^T L and the uniquenesses."""
    gram = loadings @ loadings.mT
    uniqueness = (1 - loadings.square().sum(1, keepdim=True)).clamp(min=MIN_UNIQUENESS)
    downhill = torch.baddbmm(torch.addcmul(product, uniqueness, loadings, value=-1), gram, loadings, alpha=-1)
    return downhill, gram, uniqueness


def _precondition(downhill: Tensor, loadings: Tensor, inverse: Tensor) -> Tensor:
    """The Gauss-Newton step, which treats strong and weak factors alike."""
    scaled = inverse @ downhill
    return torch.baddbmm(scaled, scaled @ loadings.mT @ inverse, loadings, alpha=-0.5)


def _descend(search: _Search, is_root: bool) -> _Search:
    loadings = search.loadings
    downhill, gram, uniqueness = _downhill(loadings, search.product)
    newton = _precondition(downhill, loadings, inverse_gram(gram))
    slope = _dot(downhill, newton)
    polak_ribiere = _ratio(slope - _dot(downhill, search.newton), search.slope).clamp(min=0)
    direction = torch.addcmul(newton, polak_ribiere, search.direction)
    product = _multiply(direction, search.matrix, is_root)

    # Coefficients of t, ..., t^4 in the loss at loadings + t * direction.
    cross, square = loadings @ direction.mT, direction @ direction.mT
    linear, quadratic = (loadings * direction).sum(1, keepdim=True), direction.square().sum(1, keepdim=True)
    free = uniqueness > MIN_UNIQUENESS
    free_linear = linear * free
    curvature = _dot(gram, square) + _dot(cross, cross + cross.mT) - _dot(direction, product)
    quartic = (
        -4 * _dot(downhill, direction),
        2 * (curvature + _dot(uniqueness, quadratic)) - 4 * _dot(free_linear, linear),
        4 * (_dot(cross, square) - _dot(free_linear, quadratic)),
        _dot(square, square) - _dot(quadratic * free, quadratic),
    )
    length = _line_search(torch.stack(quartic, 1))
    return _Search(
        torch.addcmul(loadings, length, direction),
        torch.addcmul(search.product, length, product),
        direction * (length > 0),
        newton,
        slope,
        search.matrix,
    )


def _line_search(quartic: Tensor) -> Tensor:
    """The first minimum of each (batch, 4) polynomial on a fine grid of lengths; 0 if it starts uphill."""
    lengths = torch.logspace(-8, 5, 209, base=2, dtype=quartic.dtype, device=quartic.device)
    slopes = torch.stack([torch.ones_like(lengths), 2 * lengths, 3 * lengths**2, 4 * lengths**3])
    falling = (quartic @ slopes < 0).cumprod(1).sum(1)
    return (lengths[(falling - 1).clamp(min=0)] * (falling > 0))[:, None, None]


def _attach_gradient(loadings: Tensor, matrix: Tensor, is_root: bool, tol: float, max_iter: int) -> Tensor:
    """At the optimum the downhill direction is 0, so d loadings = Hessian^-1 d downhill."""
    constant = matrix.detach()

    def uphill(point: Tensor) -> Tensor:
        return -_downhill(point, _multiply(point, constant, is_root))[0]

    def solve(gradient: Tensor | None) -> Tensor | None:
        if gradient is None:
            return None
        hessian = torch.func.vjp(uphill, loadings)[1]
        precondition = partial(_precondition, loadings=loadings, inverse=inverse_gram(loadings @ loadings.mT))
        return _conjugate_gradients(lambda x: hessian(x)[0], precondition, gradient, tol, max_iter)

    downhill = _downhill(loadings, _multiply(loadings, matrix, is_root))[0]
    downhill.register_hook(solve)
    return loadings + (downhill - downhill.detach())


def _conjugate_gradients(
    apply: Callable[[Tensor], Tensor],
    precondition: Callable[[Tensor], Tensor],
    target: Tensor,
    tol: float,
    max_iter: int,
) -> Tensor:
    solution, residual, direction = torch.zeros_like(target), target, precondition(target)
    size = _dot(residual, direction)
    # Rotations leave the loss unchanged. Solving past the accuracy of the optimum would drift along them.
    enough = size * (10 * tol) ** 2
    for iteration in range(max_iter):
        if iteration % CHECK_EVERY == 0 and bool((size <= enough).all()):
            break
        product = apply(direction)
        length = _ratio(size * (size > enough), _dot(direction, product))
        solution, residual = solution + length * direction, residual - length * product
        preconditioned = precondition(residual)
        size, previous = _dot(residual, preconditioned) * (length.flatten() > 0), size
        direction = preconditioned + _ratio(size, previous) * direction
    return solution
