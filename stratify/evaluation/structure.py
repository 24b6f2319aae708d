"""Whether a cohort holds more than one cluster.

If the patients are draws from one Gaussian, whatever its covariance, the directions of their principal
component scores are uniformly random and independent of the components' variances. Null cohorts with the
observed variances and random directions therefore give an exact test, with nothing to estimate.

0/1 data are lumpy even without clusters, so their null cohorts come from swaps that keep each feature's
frequency and each patient's burden.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.options import EvidenceOptions
from stratify.functional.kmeans import kmeans
from stratify.functional.sampling import sample_rows
from stratify.methods.subtyping.space import Space, leading_scores

SPLITS = (2, 3, 4, 6)
N_COMPONENTS = 8
N_BINARY_FEATURES = 50  # they fit in one integer
SWAP_ROUNDS = 300
MIN_PATIENTS, MAX_PATIENTS = 20, 500
OUTLIER_SCORE, MAX_OUTLIERS = 4.5, 3
DRAWS_PER_BATCH = 100
LEVEL = 0.05

Null = tuple[Tensor, Callable[[int], Tensor]]  # the (n, d) points, and a maker of (draws, n, d) null cohorts


@dataclass
class StructureTest:
    """`statistic` is the cohort's tightness in null standard deviations, and `null` that of each draw."""

    p: float
    statistic: float
    null: np.ndarray
    splits: pd.DataFrame
    patients: dict[str, int]  # how many were tested, by kind of data

    @property
    def found(self) -> bool:
        return self.p <= LEVEL


def single_cluster_test(prepared: Prepared, space: Space, options: EvidenceOptions) -> StructureTest | None:
    """Compare the share of variance that k-means leaves unexplained with that in single-cluster cohorts.

    The test does not look at any labels, so it stays valid whichever K a method chose.
    """
    generator, shares, patients = options.generator(), {}, {}
    binary = torch.tensor([prepared.kinds[name] == "binary" for name in prepared.omics])
    for kind, omics in (("continuous", ~binary), ("binary", binary)):
        rows, used = _complete_block(space.present & omics)
        rows = rows[sample_rows(len(rows), MAX_PATIENTS, generator)]
        if not options.null_draws or len(rows) < MIN_PATIENTS or not used.any():
            continue
        if kind == "binary":
            tables = [values for values, kept in zip(prepared.omics.values(), used, strict=True) if kept]
            points, draw = _swapped(
                torch.cat([table[space.rows[rows]].cpu() > 0 for table in tables], 1), generator
            )
        else:
            points, draw = _rotated(space.grams[used][:, rows][:, :, rows].sum(0).double(), generator)
        if points.numel():
            batches = (draw(len(part)) for part in torch.arange(options.null_draws).split(DRAWS_PER_BATCH))
            parts = [_unexplained(cohorts, generator) for cohorts in chain([points[None]], batches)]
            shares[kind], patients[kind] = (
                pd.DataFrame(torch.cat(parts).double().numpy(), columns=SPLITS),
                len(points),
            )
    return _verdict(pd.concat(shares, axis=1, names=["data", "k"]), patients) if shares else None


def _verdict(shares: pd.DataFrame, patients: dict[str, int]) -> StructureTest:
    """The first row is the cohort's. It is standardised along with the draws, so they stay exchangeable."""
    logs = np.log(shares.to_numpy().clip(1e-6))
    low, middle, high = np.percentile(logs, [25, 50, 75], axis=0)  # which the cohort's value cannot inflate
    tightness = ((middle - logs) / ((high - low).clip(1e-6) / 1.349)).max(1)
    splits = pd.DataFrame(
        {"explained": 1 - shares.iloc[0], "explained_in_one_cluster": 1 - shares.iloc[1:].mean()}
    )
    return StructureTest(
        float((tightness >= tightness[0]).mean()), float(tightness[0]), tightness[1:], splits, patients
    )


def _complete_block(present: Tensor) -> tuple[Tensor, Tensor]:
    """The patients and omics of the largest block without gaps. Filled-in gaps would look like a cluster."""
    patterns = present.unique(dim=0)
    covered = (present | ~patterns[:, None]).all(-1)
    best = (covered.sum(1) * patterns.sum(1)).argmax()
    return covered[best].nonzero()[:, 0], patterns[best]


def _rotated(gram: Tensor, generator: torch.Generator) -> Null:
    scores = _scores_without_outliers(gram)

    def draw(count: int) -> Tensor:
        noise = torch.randn(count, *scores.shape, generator=generator)
        return torch.linalg.qr(noise - noise.mean(1, keepdim=True)).Q * scores.norm(dim=0)

    return scores, draw


def _scores_without_outliers(gram: Tensor) -> Tensor:
    """Leading component scores, without the few patients so far out that each would count as a cluster."""
    for _ in range(MAX_OUTLIERS + 1):
        scores = leading_scores(gram, N_COMPONENTS)
        scores = scores[:, scores.std(0) > 1e-3 * scores[:, 0].std()]
        if not scores.numel() or (extremity := (scores / scores.std(0)).abs().amax(1)).max() < OUTLIER_SCORE:
            break
        kept = torch.arange(len(gram)) != extremity.argmax()
        gram = gram[kept][:, kept]
    return scores.float()


def _swapped(calls: Tensor, generator: torch.Generator) -> Null:
    spread = calls.float().var(0)
    chosen = spread.argsort(descending=True, stable=True)[:N_BINARY_FEATURES]
    calls = calls[:, chosen[spread[chosen] > 0]]
    width = calls.shape[1]
    if width < 2:
        return torch.empty(0), torch.empty
    bits = torch.arange(width)
    # Cohort and draws are each one walk away from this start, so they are exchangeable however well it mixes.
    start = _swap((calls.long() << bits).sum(1)[:, None], width, generator)

    burden = calls.sum(1, keepdim=True).float()
    trend = torch.nn.functional.normalize(burden - burden.mean(), dim=0)

    def detrended(points: Tensor) -> Tensor:
        return points - trend @ (trend.T @ points)

    def draw(count: int) -> Tensor:
        return detrended((_swap(start.repeat(1, count), width, generator).T[..., None] >> bits & 1).float())

    return detrended(calls.float()), draw


def _swap(words: Tensor, width: int, generator: torch.Generator) -> Tensor:
    """Let random pairs of patients trade one feature for another. (n, draws) words hold the features as bits."""
    half, bits = len(words) // 2, torch.arange(width)
    for gap in torch.randint(1, width, (SWAP_ROUNDS,), generator=generator).tolist():
        paired = int((1 << bits)[(bits // gap % 2 == 0) & (bits + gap < width)].sum())  # with bit + gap
        first, second = torch.randperm(len(words), generator=generator)[: 2 * half].view(2, half)
        one, other = words[first], words[second]
        differ = one ^ other
        coins = torch.randint(1 << width, one.shape, generator=generator)
        trade = differ & (differ >> gap) & (one ^ (one >> gap)) & paired & coins
        trade |= trade << gap
        words[first], words[second] = one ^ trade, other ^ trade
    return words


def _unexplained(cohorts: Tensor, generator: torch.Generator) -> Tensor:
    """Map (draws, n, d) points to the (draws, splits) share of variance within clusters."""
    inertia = [kmeans(cohorts, k, generator=generator, n_starts=3).inertia for k in SPLITS]
    return torch.stack(inertia, dim=1) / (
        cohorts.var(1, correction=0).sum(1, keepdim=True) * cohorts.shape[1]
    )
