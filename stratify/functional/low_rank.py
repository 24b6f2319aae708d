"""Covariances of the form diag(noise) + factors @ factors.T. Dropping a feature's row marginalises it exactly."""

import torch
from torch import Tensor

from stratify.functional.blocks import Columns
from stratify.functional.distances import row_products
from stratify.functional.eigen import eigh

_SPARE_VECTORS = 4
_ROUNDS = 2
# A few factors of many patients give no patient away. With one for each, they would span every profile.
_PATIENTS_PER_FACTOR = 4


def leading_factors(residuals: Columns, rank: int) -> Tensor:
    """(p, rank) factors of the covariance `residuals.T @ residuals`, by subspace iteration on (n, p) rows.

    Columns beyond what the patients allow are zero, so that the shape says nothing about their number.
    """
    lengths = residuals.sum(lambda block, _: torch.linalg.vector_norm(block, dim=1).square()).sqrt()
    n, p = len(lengths), residuals.width
    factors = lengths.new_zeros(p, rank)
    if (count := min(rank, n // _PATIENTS_PER_FACTOR, p - 1)) > 0:
        # An outlying patient would become a factor of their own, so no row may be longer than the upper quartile.
        lengths = lengths.clamp_min(1e-30)
        weights = (lengths.quantile(0.75) / lengths).clamp_max(1)
        draws = torch.Generator().manual_seed(0)  # any start leads to much the same factors
        rows = torch.randn(min(count + _SPARE_VECTORS, n, p), n, generator=draws, device="cpu").to(lengths)
        for _ in range(_ROUNDS):
            rows = torch.linalg.qr((_times_gram(rows * weights, residuals) * weights).T).Q.T
        rows = residuals.combine(rows * weights)
        factors[:, :count] = rows.T @ eigh(rows @ rows.T)[1].flip(-1)[:, :count]
    return factors


def _times_gram(rows: Tensor, matrix: Columns) -> Tensor:
    return matrix.sum(lambda block, _: row_products(rows @ block, block))


def solve(noise: Tensor, factors: Tensor, columns: Tensor) -> Tensor:
    """The inverse covariance times (p, m) columns, by Woodbury's identity. Infinite noise drops a feature."""
    scaled = factors / noise[:, None]
    inner = (factors.T @ scaled).double()
    inner.diagonal().add_(1)
    weights = torch.linalg.solve_ex(inner, (scaled.T @ columns).double()).result.to(columns.dtype)
    return (columns / noise[:, None]).addmm_(scaled, weights, alpha=-1)
