"""Pearson correlations between rows, held as products of unit rows."""

import torch
from torch import Tensor

from stratify.functional.blocks import Columns
from stratify.functional.distances import unit_rows

POWER_ITERATIONS = 4
SPARE_COMPONENTS = 16


def standardize_rows(x: Tensor) -> Tensor:
    """Centre the rows of (..., n, p) and scale them to length 1, so that Z Z^T holds their correlations.

    A constant row becomes 0: it correlates with nothing.
    """
    varies = x.amax(-1, keepdim=True) > x.amin(-1, keepdim=True)
    return unit_rows((x - x.mean(-1, keepdim=True)) * varies)


def principal_axes(matrix: Tensor | Columns, n_axes: int, *, generator: torch.Generator) -> Tensor:
    """The leading right singular vectors (p, m) of an (n, p) matrix.

    m is `n_axes` or the numerical rank, whichever is less. If few of many axes are asked for, a randomised
    range finder keeps the cost linear in n and p.
    """
    x = Columns.of(matrix)
    n, width = x.height, min(n_axes + SPARE_COMPONENTS, x.width)
    if width < n:
        scores = x.row_products(
            torch.randn(x.width, width, generator=generator, device="cpu").to(x.source).mT
        )
        for _ in range(POWER_ITERATIONS):
            scores = x.row_products(_orthonormal(x.combine(_orthonormal(scores))))
        x = Columns(x.combine(_orthonormal(scores)))
    precise = x.map(lambda block, _: block.double())
    values, vectors = torch.linalg.eigh(precise.gram())
    values, vectors = values.flip(0), vectors.flip(1)
    m = min(n_axes, int((values > 1e-9 * values[0]).sum()))
    weights = (vectors[:, :m] * values[:m].rsqrt()).T
    return precise.join(lambda block, _: (weights @ block).to(x.source)).T


def _orthonormal(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows.mT).Q.mT
