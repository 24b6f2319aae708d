"""Distances between patients."""

import torch
from torch import Tensor

_GRAM_BLOCK = 192
_NEIGHBOUR_BLOCK = 256


def gram(x: Tensor) -> Tensor:
    """x x^T for (..., n, p). Only one triangle of blocks is multiplied, which nearly halves the work."""
    n = x.shape[-2]
    if n < 2 * _GRAM_BLOCK:
        return x @ x.mT
    top, bottom = x[..., : n // 2, :], x[..., n // 2 :, :]
    cross = top @ bottom.mT
    return torch.cat([torch.cat([gram(top), cross], -1), torch.cat([cross.mT, gram(bottom)], -1)], -2)


def squared_distances(x: Tensor, y: Tensor | None = None, *, centred: bool = False) -> Tensor:
    """Squared Euclidean distances from the rows of (..., n, p) to those of (..., m, p), or to each other.

    Identical rows are at distance exactly 0. The features are centred first, since a Gram matrix cancels
    badly otherwise; `centred` says that the caller has done so.
    """
    with torch.autocast(x.device.type, enabled=False):
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        if not centred:
            centre = (x if y is None else y).mean(-2, keepdim=True)
            x, y = x - centre, None if y is None else y - centre
        if y is None:
            products = gram(x)
            x_norms = y_norms = products.diagonal(dim1=-2, dim2=-1)
        else:
            products = x @ y.to(x.dtype).mT
            x_norms, y_norms = (torch.linalg.vector_norm(rows, dim=-1).square() for rows in (x, y))
        norms = x_norms.unsqueeze(-1) + y_norms.unsqueeze(-2)
        distances = torch.add(norms, products, alpha=-2)
        rounding = 128 * torch.finfo(x.dtype).eps
        return distances * torch.add(distances, norms, alpha=-rounding).detach().sign_().clamp_min_(0)


def nearest_rows(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The (n, k) distances from each row of (n, p) to its nearest others, and their positions.

    The memory is linear in n.
    """
    x = x - x.mean(0)
    norms = x.square().sum(1)
    distances, positions = x.new_empty(len(x), k), x.new_empty(len(x), k, dtype=torch.long)
    for start in range(0, len(x), _NEIGHBOUR_BLOCK):
        rows = slice(start, start + _NEIGHBOUR_BLOCK)
        block = torch.addmm(norms, x[rows], x.T, alpha=-2)
        block.diagonal(start).fill_(torch.inf)
        distances[rows], positions[rows] = block.topk(k, largest=False)
    distances += norms[:, None]
    rounding = 128 * torch.finfo(x.dtype).eps * norms[:, None]
    return distances.where(distances > rounding, 0).sqrt(), positions


def safe_sqrt(squares: Tensor) -> Tensor:
    """Square root whose gradient at 0 is 0, not infinite."""
    if not squares.requires_grad:
        return squares.sqrt()
    positive = squares > 0
    return torch.where(positive, squares, 1).sqrt() * positive


def unit_rows(x: Tensor, negligible: float = 1e-12) -> Tensor:
    """Scale the rows of (..., n, d) to length 1. Those of `negligible` length stay as they are."""
    squares = x.square().sum(-1, keepdim=True)
    return x * torch.where(squares > negligible**2, squares, 1).rsqrt()
