"""Pearson correlations between rows, held as products of unit rows."""

import torch
from torch import Tensor

from stratify.functional.distances import row_products, unit_rows

POWER_ITERATIONS = 4
SPARE_COMPONENTS = 16


def standardize_rows(x: Tensor) -> Tensor:
    """Centre the rows of (..., n, p) and scale them to length 1, so that Z Z^T holds their correlations.

    A constant row becomes 0: it correlates with nothing.
    """
    varies = x.amax(-1, keepdim=True) > x.amin(-1, keepdim=True)
    return unit_rows((x - x.mean(-1, keepdim=True)) * varies)


def principal_axes(x: Tensor, n_axes: int, *, generator: torch.Generator) -> Tensor:
    """The leading right singular vectors (p, m) of an (n, p) matrix.

    m is `n_axes` or the numerical rank, whichever is less. If few of many axes are asked for, a randomised
    range finder keeps the cost linear in n and p.
    """
    width = min(n_axes + SPARE_COMPONENTS, x.shape[1])
    if width < len(x):
        axes = torch.randn(x.shape[1], width, generator=generator, device="cpu").to(x).mT
        for _ in range(POWER_ITERATIONS):
            # To orthonormalise once a round is enough, and it costs least on the shorter side.
            scores = row_products(axes, x)
            axes = _orthonormal(scores) @ x if len(x) <= x.shape[1] else _orthonormal(scores @ x)
        x = _orthonormal(row_products(axes, x)) @ x
    precise = x.double()
    values, vectors = torch.linalg.eigh(precise @ precise.mT)
    values, vectors = values.flip(0), vectors.flip(1)
    m = min(n_axes, int((values > 1e-9 * values[0]).sum()))
    return (precise.mT @ (vectors[:, :m] * values[:m].rsqrt())).to(x)


def _orthonormal(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows.mT).Q.mT
