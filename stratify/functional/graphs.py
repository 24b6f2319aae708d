"""Neighbour graphs of patients, held as dense (..., n, n) matrices."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import channel_shuffle, embedding_bag

from stratify.functional.distances import row_products, safe_sqrt

TINY = 1e-30
LANDMARKS = 3000  # the most patients that a graph holds
_CROWDED_SHARE = 1 / 16  # of a row's entries, from which a dense product is faster
BATCHED_SIZE = 400  # larger graphs are handled one at a time, which keeps the temporaries in the cache
_SPARSE_SHARE = 1 / 8  # of the entries, up to which a product with a few vectors skips the zeros
_BLOCK_ROWS = 128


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
    """Each row's `count` largest values, in no order."""
    count = min(count, matrix.shape[-1])
    if matrix.is_cpu and matrix.dtype == torch.float32 and not matrix.requires_grad:
        # NumPy selects with vector instructions, several times as fast as `topk`.
        return torch.from_numpy(np.partition(matrix.numpy(), -count)[..., -count:].copy())
    return matrix.topk(count, sorted=False).values


def local_scales(squared_distances: Tensor, n_neighbours: int, allowed: Tensor) -> Tensor:
    """Mean distance (..., n) from each row of (..., n, m) to its nearest `allowed` (0/1) columns.

    For a patient with many twins it is the smallest positive distance in its row, so that it is never 0.
    """
    far = torch.finfo(squared_distances.dtype).max / 4
    closeness = (allowed - 1).mul_(far).sub_(squared_distances)
    nearest = -largest_values(closeness, n_neighbours)
    found = nearest < far
    means = (safe_sqrt(nearest) * found).sum(-1) / found.sum(-1).clamp_min(1)
    has_twin = nearest.amin(-1) <= 0
    closeness = closeness[has_twin]
    smallest = -closeness.detach().sign().add_(1).mul_(-far).add_(closeness).amax(-1)
    least = torch.where(smallest < far, smallest, 1).sqrt()
    return torch.where(found.any(-1), means, 1).index_put((has_twin,), means[has_twin].maximum(least))


def keep_largest(affinities: Tensor, count: int) -> Tensor:
    """Zero all but the `count` largest entries of each row. Entries tied for the last place share it."""
    values = affinities.detach()
    largest = largest_values(values, count)
    last = largest.amin(-1, keepdim=True)
    margin = last * torch.finfo(values.dtype).eps ** 0.7  # rounding hides exact ties
    above = torch.gt(values, last + margin, out=torch.empty_like(values))
    tied = torch.ge(values, last - margin, out=torch.empty_like(values)).sub_(above)
    share = (largest > last + margin).logical_not().sum(-1, keepdim=True) / tied.sum(-1, keepdim=True)
    return above.addcmul_(tied, share).mul_(affinities)


def reciprocal(sums: Tensor) -> Tensor:
    """1 / sums, and 0 for a sum of 0: a patient who lacks an omic has an empty row in it."""
    return (sums > TINY) / torch.where(sums > TINY, sums, 1)


def sum_to_one(matrix: Tensor, dim: int = -1) -> Tensor:
    return matrix * reciprocal(matrix.sum(dim, keepdim=True))


def scale_both_sides(matrix: Tensor, factors: Tensor) -> Tensor:
    """diag(f) M diag(f) for (..., n) factors."""
    return (matrix * factors.unsqueeze(-1)).mul_(factors.unsqueeze(-2))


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
    shares = (sum_to_one(mixing).unsqueeze(-1) * there).mT @ there
    return mixed.div_(torch.threshold_(shares, TINY, math.inf))


def other_omics(weights: Tensor) -> Tensor:
    """The (V, V) mixing that gives each omic the rest. A lone omic gets itself."""
    if len(weights) == 1:
        return weights.unsqueeze(0)
    return weights * (1 - torch.eye(len(weights), dtype=weights.dtype, device=weights.device))


def _transposed(matrices: Tensor) -> Tensor:
    """(B, m, n) from (B, n, m). A shuffle of channels is a transposition, and four times as fast as a copy."""
    size, n, m = matrices.shape
    return channel_shuffle(matrices.reshape(size, 1, 1, n * m).permute(0, 3, 1, 2), n).reshape(size, m, n)


class _Entries(NamedTuple):
    """Where (B, n, n) matrices are not zero, with their rows numbered in a run."""

    positions: Tensor  # in the flattened matrices
    sources: Tensor  # each entry's column, as one of those rows
    offsets: Tensor  # where each row's entries begin
    crowd: Tensor | None  # rows of a lone matrix, whose block is left out of the above

    @classmethod
    def of(cls, linked: Tensor, crowd: Tensor | None = None) -> "_Entries":
        n, positions = linked.shape[-1], linked.flatten().bool().nonzero()[:, 0]
        rows = positions // n
        offsets = torch.searchsorted(rows, torch.arange(linked.numel() // n, device=linked.device))
        return cls(positions, rows // n * n + positions % n, offsets, crowd)

    @classmethod
    def around_crowd(cls, linked: Tensor) -> "_Entries":
        """Identical patients are all each other's neighbours, and a dense product is the faster for them."""
        n = linked.shape[-1]
        is_crowded = (linked[0].sum(1) > _CROWDED_SHARE * n).to(linked)
        size = is_crowded.sum()
        if len(linked) == 1 and is_crowded @ linked[0] @ is_crowded > _CROWDED_SHARE * size**2 + n:
            return cls.of(linked[0].addr(is_crowded, is_crowded, alpha=-1) > 0, is_crowded.nonzero()[:, 0])
        return cls.of(linked)

    def product(self, matrices: Tensor, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        """The map from (B, n, d) to its product with these entries of the matrices."""
        entries = matrices.flatten().index_select(0, self.positions).to(dtype)

        def multiply(dense: Tensor) -> Tensor:
            table = dense.flatten(0, -2).contiguous()
            sums = embedding_bag(self.sources, table, self.offsets, mode="sum", per_sample_weights=entries)
            return sums.view(dense.shape)

        return multiply

    def propagate(self, transitions: Tensor, messages: Tensor, out: Tensor) -> None:
        multiply = self.product(transitions, messages.dtype)
        heard = multiply(messages)
        if self.crowd is not None:
            block = transitions[0].index_select(0, self.crowd).index_select(1, self.crowd).to(heard.dtype)
            heard[0].index_add_(0, self.crowd, row_products(block, messages[0].index_select(1, self.crowd)))
        # A few rows at a time are transposed, and then read again and again, within the cache.
        n = heard.shape[-1]
        step = n if heard.requires_grad or n <= BATCHED_SIZE else _BLOCK_ROWS
        for start in range(0, n, step):
            out[..., start : start + step] = multiply(_transposed(heard[:, start : start + step]))
        if self.crowd is not None:
            out[0].index_add_(0, self.crowd, row_products(block, heard[0].index_select(1, self.crowd)))


def repeated_product(matrices: Tensor) -> Callable[[Tensor], Tensor]:
    """The map from (..., d, n) rows to their product with symmetric (..., n, n) matrices, skipping many zeros."""
    n = matrices.shape[-1]
    sample = matrices[..., :: max(1, n // 32), :]
    if n <= BATCHED_SIZE or sample.count_nonzero() > _SPARSE_SHARE * sample.numel():
        return lambda rows: row_products(rows, matrices)
    multiply = _Entries.of(matrices).product(matrices, matrices.dtype)
    return lambda rows: _transposed(multiply(_transposed(rows.reshape(-1, *rows.shape[-2:])))).view_as(rows)


class Edges:
    """Where a stack of sparse (..., n, n) matrices is not zero. Small ones are handled together, large ones alone."""

    def __init__(self, matrices: Tensor) -> None:
        self.linked = matrices.detach().sign()  # (..., n, n), 0 or 1
        self.parts = [_Entries.around_crowd(part) for part in self.split(self.linked)]

    def split(self, matrices: Tensor) -> Sequence[Tensor]:
        stack = matrices.expand_as(self.linked).reshape(-1, *matrices.shape[-2:])
        return stack.split(len(stack) if stack.shape[-1] <= BATCHED_SIZE else 1)


def propagate(transitions: Tensor, messages: Tensor, edges: Edges | None = None) -> Tensor:
    """T M T^T for symmetric (..., n, n) messages. Knowing T's `edges` saves the work on its zeros."""
    if edges is None:
        return transitions @ messages @ transitions.mT
    result = messages.new_empty(edges.linked.shape).view(-1, *messages.shape[-2:])
    parts = zip(edges.parts, edges.split(transitions), edges.split(messages), strict=True)
    for index, (entries, moves, sent) in enumerate(parts):
        entries.propagate(moves, sent, result[index : index + len(sent)])
    return result.view_as(edges.linked)
