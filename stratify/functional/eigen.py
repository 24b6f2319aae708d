"""Leading eigenvectors of symmetric matrices."""

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from stratify.functional.distances import gram
from stratify.functional.graphs import repeated_product, scale_both_sides

_DIRECT_SIZE = 128  # up to here, a full decomposition is the faster way
_SPARE_VECTORS = 6  # they widen the gap that sets the speed of convergence
_FILTER_DEGREE = 6
_SEMIDEFINITE_DEGREE = 2  # its filter is far steeper, and more would drown the lesser vectors in rounding
_MAX_ROUNDS = 40


def top_eigenvectors(
    matrix: Tensor,
    k: int,
    *,
    start: Tensor | None = None,
    tolerance: float | None = None,
    semidefinite: bool = False,
) -> tuple[Tensor, Tensor]:
    """The k largest eigenvalues (..., k) of symmetric (..., n, n), largest first, and vectors (..., n, k).

    The gradient stays finite at repeated eigenvalues. See `leading_subspace` for the other arguments.
    """
    values, basis = leading_subspace(matrix, k, start=start, tolerance=tolerance, semidefinite=semidefinite)
    return differentiable_eigenpairs(matrix, values[..., :k], basis[..., :k])


def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.linalg.eigh`. In float32, the empty rows of absent patients can make it fail or return NaN."""
    with suppress(torch.linalg.LinAlgError):
        values, vectors = torch.linalg.eigh(matrix)
        if (values.sum() + vectors.sum()).isfinite():
            return values, vectors
    values, vectors = torch.linalg.eigh(matrix.double())
    return values.to(matrix.dtype), vectors.to(matrix.dtype)


def principal_components(centred: Tensor) -> Tensor:
    """Scores (..., n, min(n, p)) of centred (..., n, p) data, the most variable first."""
    if centred.shape[-1] <= centred.shape[-2]:
        return centred @ eigh(gram(centred.mT))[1].flip(-1)
    values, vectors = eigh(gram(centred))
    return (vectors * values.clamp_min(0).sqrt().unsqueeze(-2)).flip(-1)


@torch.no_grad()
def leading_subspace(
    matrix: Tensor,
    k: int,
    *,
    start: Tensor | None = None,
    tolerance: float | None = None,
    factors: Tensor | None = None,
    semidefinite: bool = False,
) -> tuple[Tensor, Tensor]:
    """Values (..., b) and vectors (..., n, b), of which the first k are eigenpairs and the rest are spare.

    Large matrices use subspace iteration with a Chebyshev filter, until the residuals are under `tolerance`
    times the matrix's norm; 0 asks for a full decomposition. The vectors that a call returned are a good
    `start` for a similar matrix. With (..., n) `factors` that give it norm 1, diag(f) M diag(f) is decomposed.
    A matrix that is known to be `semidefinite`, as a Gram matrix is, takes a fraction of the products.
    """
    n = matrix.shape[-1]
    width = min(k + _SPARE_VECTORS + k // 4, n)
    with torch.autocast(matrix.device.type, enabled=False):
        matrix = matrix.to(torch.promote_types(matrix.dtype, torch.float32))
        if tolerance is None:
            tolerance = torch.finfo(matrix.dtype).eps ** 0.75
        if tolerance > 0 and n > max(_DIRECT_SIZE, 4 * width):
            if factors is None:
                norm = matrix.abs().sum(-1).amax(-1, keepdim=True).clamp_min(1e-30)
                scaling = norm.rsqrt()
            else:
                norm, scaling = matrix.new_ones(()), factors.to(matrix.dtype)
            found = _iterate(
                matrix,
                scaling.unsqueeze(-2),
                k,
                _starting_rows(matrix, width, start),
                tolerance,
                semidefinite,
            )
            if found is not None:
                return found[0] * norm, found[1]
        values, vectors = eigh(matrix if factors is None else scale_both_sides(matrix, factors))
        return values[..., -width:].flip(-1), vectors[..., -width:].flip(-1)


def _starting_rows(matrix: Tensor, width: int, start: Tensor | None) -> Tensor:
    n = matrix.shape[-1]
    known = 0 if start is None else min(start.shape[-1], width)
    # Any start leads to the same eigenvectors, so a fixed one serves.
    noise = torch.randn(width - known, n, generator=torch.Generator().manual_seed(0), device="cpu")
    rows = noise.to(matrix).expand(*matrix.shape[:-2], -1, n)
    if start is not None:
        rows = torch.cat([start[..., :known].mT.expand(*matrix.shape[:-2], known, n), rows], -2)
    return rows


def _iterate(
    matrix: Tensor, scaling: Tensor, k: int, rows: Tensor, tolerance: float, semidefinite: bool
) -> tuple[Tensor, Tensor] | None:
    """Solve the scaled matrix, whose norm is at most 1. Thin products are fastest with vectors as rows."""

    product = repeated_product(matrix)

    def multiply(rows: Tensor) -> Tensor:
        return product(rows * scaling).mul_(scaling)

    lowest = matrix.new_full((), -0.5)
    for _ in range(_MAX_ROUNDS):
        rows = torch.linalg.qr(rows.mT).Q.mT
        images = multiply(rows)
        values, rotation = eigh(images @ rows.mT)
        values, rotation = values.flip(-1).unsqueeze(-1), rotation.flip(-1).mT
        rows, images = rotation @ rows, rotation @ images
        residuals = torch.linalg.vector_norm((images - values * rows)[..., :k, :], dim=-1)
        if (excess := float(residuals.max()) / tolerance) <= 1:
            return values.squeeze(-1), rows.mT

        # Damp the spectrum from its lower bound up to the last value found, and amplify what lies above.
        # Graphs rarely reach far below 0. If one does, its lowest vectors grow, and the bound follows them down.
        last = values[..., -1:, :]
        if semidefinite:
            middle = radius = (last / 2).clamp_min(tolerance)
        else:
            lowest = torch.where(last < lowest * 0.7, -1, lowest)
            radius = ((last - lowest) / 2).clamp_min(0.25)
            middle = lowest + radius
        previous, rows = rows, (images - middle * rows) / radius
        # Each degree about halves the residuals, so a good start needs few.
        degree = _SEMIDEFINITE_DEGREE if semidefinite else min(2 + math.log2(excess), _FILTER_DEGREE)
        for _ in range(int(degree) - 1):
            shifted = torch.addcmul(multiply(rows), middle, rows, value=-1)
            previous, rows = rows, torch.addcdiv(-previous, shifted, radius, value=2)
    return None


def differentiable_eigenpairs(matrix: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Tie the leading eigenpairs of `matrix`, however they were found, to it for the backward pass."""
    return _Eigenpairs.apply(matrix, values, vectors)


class _Eigenpairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(matrix, values, vectors)
        # Signs are arbitrary; this choice is continuous and does not depend on the order of the rows.
        ctx.signs = torch.where(vectors.pow(3).sum(-2, keepdim=True) < 0, -1, 1)
        return values.clone(), vectors * ctx.signs

    @staticmethod
    def backward(ctx: Any, values_grad: Tensor, vectors_grad: Tensor) -> tuple[Tensor, None, None]:
        matrix, values, vectors = ctx.saved_tensors
        k = values.shape[-1]
        with torch.autocast(matrix.device.type, enabled=False):
            all_values, all_vectors = eigh(matrix.to(vectors.dtype))
            basis = torch.cat([vectors, all_vectors[..., :-k]], -1)
            gaps = values.unsqueeze(-2) - torch.cat([values, all_values[..., :-k]], -1).unsqueeze(-1)
            # 1 / gap, but falling to 0 where the gap is lost in rounding: only the subspace is defined there.
            scale = all_values.abs().amax(-1)[..., None, None].clamp_min(1e-10)
            blur = torch.finfo(vectors.dtype).eps ** 0.5 * scale
            weights = (basis.mT @ (vectors_grad * ctx.signs)) * gaps / (gaps.square() + blur.square())
            grad = (basis @ weights + vectors * values_grad.unsqueeze(-2)) @ vectors.mT
        return ((grad + grad.mT) / 2).to(matrix.dtype), None, None
