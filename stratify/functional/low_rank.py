"""Covariances of the form diag(noise) + factors @ factors.T. Dropping a feature's row marginalises it exactly."""

import torch
from torch import Tensor

from stratify.functional.eigen import eigh

_SPARE_VECTORS = 4
_ROUNDS = 2
# A few factors of many patients give no patient away. With one for each, they would span every profile.
_PATIENTS_PER_FACTOR = 4


def leading_factors(residuals: Tensor, rank: int) -> Tensor:
    """(p, rank) factors of the covariance `residuals.T @ residuals`, by subspace iteration on (n, p) rows.

    Columns beyond what the patients allow are zero, so that the shape says nothing about their number.
    """
    (n, p), factors = residuals.shape, residuals.new_zeros(residuals.shape[1], rank)
    if (count := min(rank, n // _PATIENTS_PER_FACTOR, p - 1)) > 0:
        # An outlying patient would become a factor of their own, so no row may be longer than the upper quartile.
        lengths = torch.linalg.vector_norm(residuals, dim=1, keepdim=True).clamp_min(1e-30)
        residuals = residuals * (lengths.quantile(0.75) / lengths).clamp_max(1)
        draws = torch.Generator().manual_seed(0)  # any start leads to much the same factors
        rows = torch.randn(min(count + _SPARE_VECTORS, n, p), n, generator=draws, device="cpu").to(residuals)
        for _ in range(_ROUNDS):
            rows = torch.linalg.qr(residuals @ (rows @ residuals).T).Q.T
        rows = rows @ residuals
        factors[:, :count] = (eigh(rows @ rows.T)[1].flip(-1)[:, :count].T @ rows).T
    return factors


def solve(noise: Tensor, factors: Tensor, columns: Tensor) -> Tensor:
    """The inverse covariance times (p, m) columns, by Woodbury's identity. Infinite noise drops a feature."""
    scaled = factors / noise[:, None]
    inner = (factors.T @ scaled).double()
    inner.diagonal().add_(1)
    weights = torch.linalg.solve_ex(inner, (scaled.T @ columns).double()).result.to(columns.dtype)
    return columns / noise[:, None] - scaled @ weights
