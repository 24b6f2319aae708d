"""Neighbour graphs of patients, held as dense (..., n, n) matrices."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from stratify.functional.distances import safe_sqrt

TINY = 1e-30
LANDMARKS = 3000  # the most patients that a graph holds


def neighbour_count(n_patients: int) -> int:
    """A sixth of the patients, within 5..20. Landmarks each stand for several patients, so they get fewer."""
    if n_patients >= LANDMARKS:
        return 10
    return max(1, min(max(round(n_patients / 6), 5), 20, n_patients - 1))


def comparable_pairs(present: Tensor, dtype: torch.dtype) -> Tensor:
    """(..., n, n) matrix that is 1 for two different patients who are both (..., n) present, else 0."""
    there = present.to(dtype)
    pairs = there.unsqueeze(-1) * there.unsqueeze(-2)
    pairs.diagonal(dim1=-2, dim2=-1).zero_()
    return pairs


def largest_values(matrix: Tensor, count: int) -> Tensor:
    """Each row's `count` largest values, in no order.

    They all lie in the `count` groups of columns with the largest maxima, and searching those is faster.
    """
    width = matrix.shape[-1]
    size = math.isqrt(width // count)
    if size > 2:
        whole = width - width % size
        groups = matrix[..., :whole].unflatten(-1, (size, -1))
        best = groups.amax(-2, keepdim=True).topk(count, sorted=False).indices
        candidates = groups.gather(-1, best.expand(*groups.shape[:-1], count)).flatten(-2)
        matrix = torch.cat([candidates, matrix[..., whole:]], -1)
    return matrix.topk(min(count, width), sorted=False).values


def local_scales(squared_distances: Tensor, n_neighbours: int, allowed: Tensor) -> Tensor:
    """Mean distance (..., n) from each row of (..., n, m) to its nearest `allowed` (0/1) columns.

    For a patient with many twins it is the smallest positive distance in its row, so that it is never 0.
    """
    far = torch.finfo(squared_distances.dtype).max / 4
    closeness = (allowed - 1).mul_(far).sub_(squared_distances)
    nearest = -largest_values(closeness, n_neighbours)
    found = nearest < far
    means = (safe_sqrt(nearest) * found).sum(-1) / found.sum(-1).clamp_min(1)
    smallest = -closeness.detach().sign().add_(1).mul_(-far).add_(closeness).amax(-1)
    return torch.maximum(means, torch.where(smallest < far, smallest, 1).sqrt())


def keep_largest(affinities: Tensor, count: int) -> Tensor:
    """Zero all but the `count` largest entries of each row. Entries tied for the last place share it."""
    values = affinities.detach()
    largest = largest_values(values, count)
    last = largest.amin(-1, keepdim=True)
    margin = last * torch.finfo(values.dtype).eps ** 0.7  # rounding hides exact ties
    above = torch.gt(values, last + margin, out=torch.empty_like(values))
    tied = torch.ge(values, last - margin, out=torch.empty_like(values)).sub_(above)
    share = (largest > last + margin).logical_not().sum(-1, keepdim=True) / tied.sum(-1, keepdim=True)
    return affinities * above.addcmul_(tied, share)


def reciprocal(sums: Tensor) -> Tensor:
    """1 / sums, and 0 for a sum of 0: a patient who lacks an omic has an empty row in it."""
    return (sums > TINY) / torch.where(sums > TINY, sums, 1)


def sum_to_one(matrix: Tensor, dim: int = -1) -> Tensor:
    return matrix * reciprocal(matrix.sum(dim, keepdim=True))


def scale_both_sides(matrix: Tensor, factors: Tensor) -> Tensor:
    """diag(f) M diag(f) for (..., n) factors."""
    scaled = matrix * factors.unsqueeze(-1)
    return scaled * factors.unsqueeze(-2) if scaled.requires_grad else scaled.mul_(factors.unsqueeze(-2))


def balance(matrix: Tensor, steps: int = 5) -> Tensor:
    """Bring a symmetric matrix close to doubly stochastic by symmetric Sinkhorn steps."""
    factors = safe_sqrt(reciprocal(matrix.sum(-1)))
    for _ in range(steps - 1):
        sums = factors * (factors.unsqueeze(-2) @ matrix).squeeze(-2)
        factors = factors * safe_sqrt(reciprocal(sums))
    return scale_both_sides(matrix, factors)


def min_max(matrix: Tensor) -> Tensor:
    """Scale each (..., n, m) matrix to 0..1."""
    shifted = matrix - matrix.amin((-1, -2), keepdim=True)
    return shifted * reciprocal(shifted.amax((-1, -2), keepdim=True))


def mix_omics(graphs: Tensor, mixing: Tensor, present: Tensor | None = None) -> Tensor:
    """Weighted means (..., U, n, n) of (..., V, n, n) graphs, by the rows of the (U, V) `mixing`.

    With (V, n) `present`, each pair is averaged over the omics that both patients have.
    """
    mixed = (sum_to_one(mixing) @ graphs.flatten(-2)).unflatten(-1, graphs.shape[-2:])
    if present is None:
        return mixed
    there = present.to(graphs.dtype)
    return mixed * reciprocal((sum_to_one(mixing).unsqueeze(-1) * there).mT @ there)


def other_omics(weights: Tensor) -> Tensor:
    """The (V, V) mixing that gives each omic the rest. A lone omic gets itself."""
    if len(weights) == 1:
        return weights.unsqueeze(0)
    return weights * (1 - torch.eye(len(weights), dtype=weights.dtype, device=weights.device))


class Edges(NamedTuple):
    """Where a stack of sparse (..., n, n) matrices is not zero, with the stack's rows numbered in a run."""

    shape: torch.Size
    positions: Tensor  # in the flattened stack
    rows: Tensor  # each entry's row
    sources: Tensor  # each entry's column, as a row of the stack
    offsets: Tensor  # where each row's entries begin

    @classmethod
    def of(cls, matrices: Tensor) -> "Edges":
        n = matrices.shape[-1]
        positions = matrices.flatten().nonzero().squeeze(1)
        rows = positions // n
        offsets = torch.searchsorted(rows, torch.arange(matrices.numel() // n, device=matrices.device))
        return cls(matrices.shape, positions, rows, rows // n * n + positions % n, offsets)

    def pick(self, matrices: Tensor) -> Tensor:
        """The (E,) entries of (..., n, n) matrices that lie on the edges."""
        return matrices.expand(self.shape).flatten().index_select(0, self.positions)

    def at_rows(self, values: Tensor) -> Tensor:
        """For each edge, the (E, d) values among (..., n, d) of the patient that it starts from."""
        return values.flatten(0, -2).index_select(0, self.rows)

    def at_columns(self, values: Tensor) -> Tensor:
        return values.flatten(0, -2).index_select(0, self.sources)

    def multiply(self, entries: Tensor, dense: Tensor) -> Tensor:
        """The matrices with these (E,) entries, times (..., n, d)."""
        rows = dense.reshape(-1, dense.shape[-1])
        sums = embedding_bag(
            self.sources, rows, self.offsets, mode="sum", per_sample_weights=entries.to(rows.dtype)
        )
        return sums.view(dense.shape)

    def stochastic_matrices(self, entries: Tensor) -> Tensor:
        """The dense matrices with these (E,) entries, each row scaled to sum 1."""
        sums = self.multiply(entries, entries.new_ones(*self.shape[:-1], 1))
        scaled = entries * self.at_rows(reciprocal(sums)).squeeze(-1)
        return entries.new_zeros(self.shape.numel()).index_copy_(0, self.positions, scaled).view(self.shape)


def propagate(transitions: Tensor, messages: Tensor, edges: Edges | None = None) -> Tensor:
    """T M T^T for symmetric (..., n, n) messages. Knowing T's `edges` saves the work on its zeros."""
    if edges is None:
        return transitions @ messages @ transitions.mT
    entries = edges.pick(transitions)
    return edges.multiply(entries, edges.multiply(entries, messages).mT.contiguous())
