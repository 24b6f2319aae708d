"""How much a clustering changes when patients are left out."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from stratify.functional.scores import adjusted_rand_index

SUBSAMPLES_PER_SHUFFLE = 5


class Stability(NamedTuple):
    """For each of C clusterings of n patients."""

    ari: Tensor
    """(resamples, C): agreement of each resample with the reference."""
    kept: Tensor
    """(C, n): the share of resamples in which a patient kept their cluster; NaN if never drawn."""


def resamples(n: int, size: int, count: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Sorted rows of `count` subsamples. Within each round of five, patients are drawn about equally often."""
    for number in range(count):
        if number % SUBSAMPLES_PER_SHUFFLE == 0:
            order = torch.randperm(n, generator=generator, device="cpu")
        yield (
            order.roll(-(number % SUBSAMPLES_PER_SHUFFLE * n // SUBSAMPLES_PER_SHUFFLE))[:size].sort().values
        )


def resampling_stability(
    reference: Tensor, recluster: Callable[[Tensor], tuple[Tensor, Tensor]], subsamples: Iterable[Tensor]
) -> Stability:
    """Compare (C, n) 0-based `reference` labels, on the CPU, with those from each subsample.

    `recluster(rows)` learns from those rows. It returns the m rows that it labelled, and (C, m) labels.
    """
    kept = torch.zeros_like(reference, dtype=torch.float64)
    drawn = torch.zeros_like(kept)
    scores = []
    for subsample in subsamples:
        rows, labels = recluster(subsample)
        expected = reference[:, rows]
        scores.append(adjusted_rand_index(expected, labels))
        kept[:, rows] += torch.stack([agrees(*pair) for pair in zip(expected, labels, strict=True)])
        drawn[:, rows] += 1
    return Stability(torch.stack(scores), kept / drawn)


def agrees(reference: Tensor, labels: Tensor) -> Tensor:
    """Which of n patients keep their cluster, once clusters are matched one to one by overlap."""
    size = int(torch.maximum(reference.max(), labels.max())) + 1
    overlap = torch.bincount(reference * size + labels, minlength=size**2).view(size, size)
    _, partner = linear_sum_assignment(overlap.numpy(), maximize=True)
    return torch.from_numpy(partner)[reference] == labels
