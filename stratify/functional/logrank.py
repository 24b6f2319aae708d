"""The log-rank test, batched over labellings of the same patients."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

FIRST_ROUND = 1000
ENOUGH_HITS = 25  # the p-value's relative error is then about a fifth
BATCH_ELEMENTS = 2**18  # a batch of permutations stays in the processor's cache


class LogRank(NamedTuple):
    statistic: float
    df: int
    p_asymptotic: float
    p_permutation: float
    n_permutations: int
    observed: Tensor
    expected: Tensor


class RiskSets:
    """The part of the log-rank statistic that does not depend on the groups."""

    def __init__(self, time: Tensor, event: Tensor) -> None:
        event_times, deaths = time[event].unique(return_counts=True)
        at_risk = (len(time) - torch.searchsorted(time.sort().values, event_times)).double()
        hazard = deaths / at_risk
        times_survived = torch.searchsorted(event_times, time.contiguous(), right=True)
        self.expected = torch.cat([hazard.new_zeros(1), hazard.cumsum(0)])[times_survived]
        self.scores = event.double() - self.expected
        # Time runs backwards, so a cumulative sum counts those at risk. The last slot, of weight 0,
        # takes the patients who left before the first event.
        self.slot = len(event_times) - times_survived
        variance = hazard * (at_risk - deaths) / (at_risk - 1).clamp(min=1) / at_risk
        self.weight = torch.cat([variance.flip(0), variance.new_zeros(1)]).sqrt()

    def moments(self, groups: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
        """Map (..., n) groups in 0..k-1 to their (..., k) excess events and its (..., k, k) covariance."""
        batch, n_slots = groups.shape[:-1], len(self.weight)
        excess = self.scores.new_zeros(*batch, n_groups).scatter_add_(
            -1, groups, self.scores.expand_as(groups)
        )
        at_risk = self.scores.new_zeros(*batch, n_groups * n_slots)
        cells = torch.add(self.slot, groups, alpha=n_slots)
        at_risk.scatter_add_(-1, cells, at_risk.new_ones(()).expand_as(groups))
        at_risk = at_risk.unflatten(-1, (n_groups, n_slots)).cumsum_(-1).mul_(self.weight)
        products = at_risk @ at_risk.mT
        # The covariance is singular. `excess` lies in its range, so a tiny ridge gives the pseudo-inverse.
        ridge = 1e-12 * (1 + self.expected.sum())
        return excess, torch.diag_embed(products.sum(-1) + ridge) - products


def chi_squared(strata: Sequence[RiskSets], groups: Tensor, n_groups: int) -> Tensor:
    """The (...) statistics of (..., n) groups, whose patients are those of the strata, one after another."""
    parts = groups.split([len(sets.scores) for sets in strata], -1)
    moments = [sets.moments(part, n_groups) for sets, part in zip(strata, parts, strict=True)]
    excess, covariance = (reduce(torch.add, part) for part in zip(*moments, strict=True))
    root = torch.linalg.cholesky_ex(covariance).L
    return torch.linalg.solve_triangular(root, excess[..., None], upper=False).square().sum((-2, -1))


def logrank_test(
    time: Tensor,
    event: Tensor,
    groups: Tensor,
    *,
    generator: torch.Generator,
    max_permutations: int = 10_000,
    blocks: Tensor | None = None,
    strata: Tensor | None = None,
    inflation: float = 1.0,
) -> LogRank:
    """Test whether survival differs between groups, given as (n,) integers.

    Permutations go on in doubling rounds until enough of them reach the observed statistic, so a small
    p-value gets more of them. With `blocks`, patients are exchanged only within their block. The observed
    statistic is divided by `inflation`, for groups whose variance is known to be that much too small.
    With `strata`, which the blocks must not straddle, patients are at risk only beside their own stratum.
    """
    event, sizes = event.bool(), [len(time)]
    if strata is not None:
        order, sizes = strata.argsort(stable=True), strata.unique(return_counts=True)[1].tolist()
        time, event, groups, blocks = (
            x[order] for x in (time, event, groups, strata if blocks is None else blocks)
        )
    levels, groups = groups.unique(return_inverse=True)
    sets = [RiskSets(*part) for part in zip(time.split(sizes), event.split(sizes), strict=True)]
    n_groups, exposure = len(levels), torch.cat([part.expected for part in sets])
    observed = exposure.new_zeros(n_groups).index_add_(0, groups, event.double())
    expected = exposure.new_zeros(n_groups).index_add_(0, groups, exposure)
    df = int((expected > 0).sum()) - 1
    if df < 1:
        return LogRank(0.0, 0, 1.0, 1.0, 0, observed, expected)

    statistic = chi_squared(sets, groups, n_groups) / inflation
    p_asymptotic = torch.special.gammaincc(statistic.new_tensor(df / 2), statistic / 2)
    threshold = statistic * (1 - 1e-7) - 1e-12  # ties count, whatever the rounding
    shuffle = _Shuffle(groups, blocks, generator)
    batch = max(1, BATCH_ELEMENTS // max(len(groups), n_groups * max(len(part.weight) for part in sets)))
    hits = done = 0
    while done < max_permutations and hits < ENOUGH_HITS:
        size = min(max(done, FIRST_ROUND), max_permutations - done)
        sizes = [min(batch, size - start) for start in range(0, size, batch)]
        hits += int(sum((chi_squared(sets, shuffle(m), n_groups) >= threshold).sum() for m in sizes))
        done += size
    p_permutation = (hits + 1) / (done + 1)
    return LogRank(float(statistic), df, float(p_asymptotic), p_permutation, done, observed, expected)


class _Shuffle:
    """Draws permuted copies of the groups, by sorting random integers that carry a group in their low bits.

    NumPy's vectorised sort makes this several times faster than its own shuffle, or than torch.
    """

    def __init__(self, groups: Tensor, blocks: Tensor | None, generator: torch.Generator) -> None:
        self.device, self.bits = groups.device, int(groups.max()).bit_length()
        # Enough random bits must remain for ties to be rare.
        self.groups = (
            groups.cpu().numpy().astype(np.uint32 if len(groups) << self.bits < 2**16 else np.uint64)
        )
        self.source = np.random.SFC64(int(torch.randint(2**62, (), generator=generator, device="cpu")))
        self.blocks = None if blocks is None else [(blocks == b).cpu().numpy() for b in blocks.unique()]

    def __call__(self, count: int) -> Tensor:
        size = count * len(self.groups)
        keys = self.source.random_raw(size * self.groups.itemsize // 8 + 1).view(self.groups.dtype)
        keys = keys[:size].reshape(count, -1)
        keys <<= self.bits
        keys |= self.groups
        if self.blocks is None:
            keys.sort()
        for columns in self.blocks or ():
            keys[:, columns] = np.sort(keys[:, columns])
        keys &= (1 << self.bits) - 1
        return torch.from_numpy(keys.astype(np.int64)).to(self.device)
