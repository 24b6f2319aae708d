"""Whether a cohort holds more than one cluster.

If the patients are draws from one Gaussian, whatever its covariance, the directions of their principal
component scores are uniformly random and independent of the components' variances. Null cohorts with the
observed variances and random directions therefore give an exact test, with nothing to estimate.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.space import Space, principal_components, sample_rows
from stratify.functional.kmeans import kmeans

SPLITS = (2, 3, 4, 6)
N_COMPONENTS = 8
MIN_PATIENTS, MAX_PATIENTS = 20, 500
OUTLIER_SCORE, MAX_OUTLIERS = 4.5, 3
DRAWS_PER_BATCH = 100
LEVEL = 0.05


@dataclass
class StructureTest:
    """`statistic` is the cohort's tightness in null standard deviations, and `null` that of each draw."""

    p: float
    statistic: float
    null: np.ndarray
    splits: pd.DataFrame
    n_patients: int
    n_outliers: int
    omics: list[str]

    @property
    def found(self) -> bool:
        return self.p <= LEVEL


def single_cluster_test(space: Space, omics: list[str], options: EvidenceOptions) -> StructureTest | None:
    """Compare the share of variance that k-means leaves unexplained with that in single-cluster cohorts.

    The test does not look at any labels, so it stays valid whichever K a method chose.
    """
    generator = options.generator()
    rows, used = _complete_block(space.present)
    rows = rows[sample_rows(len(rows), MAX_PATIENTS, generator)]
    if not options.null_draws or len(rows) < MIN_PATIENTS:
        return None
    scores = _scores_without_outliers(sum(gram[rows][:, rows] for gram in space.grams[used]).double())
    if not scores.numel():
        return None
    unexplained = [_unexplained(scores[None], generator)]
    for draws in torch.arange(options.null_draws).split(DRAWS_PER_BATCH):
        noise = torch.randn(len(draws), *scores.shape, generator=generator)
        directions = torch.linalg.qr(noise - noise.mean(1, keepdim=True)).Q
        unexplained.append(_unexplained(directions * scores.norm(dim=0), generator))

    # The cohort and the draws are standardised together, which keeps them exchangeable.
    shares = torch.cat(unexplained).double().numpy().clip(1e-6)
    logs = np.log(shares)
    tightness = ((np.median(logs, axis=0) - logs) / _spread(logs)).max(1)
    splits = pd.DataFrame(
        {"explained": 1 - shares[0], "explained_in_one_cluster": 1 - shares[1:].mean(0)},
        index=pd.Index(SPLITS, name="k"),
    )
    return StructureTest(
        p=float((tightness >= tightness[0]).mean()),
        statistic=float(tightness[0]),
        null=tightness[1:],
        splits=splits,
        n_patients=len(scores),
        n_outliers=len(rows) - len(scores),
        omics=[name for name, kept in zip(omics, used, strict=True) if kept],
    )


def _spread(values: np.ndarray) -> np.ndarray:
    """A standard deviation from the quartiles, so that the cohort's own value cannot inflate it."""
    return np.subtract(*np.percentile(values, [75, 25], axis=0)).clip(1e-6) / 1.349


def _complete_block(present: Tensor) -> tuple[Tensor, Tensor]:
    """The patients and omics of the largest block without gaps. Filled-in gaps would look like a cluster."""
    patterns = present.unique(dim=0)
    covered = (present | ~patterns[:, None]).all(-1)
    best = (covered.sum(1) * patterns.sum(1)).argmax()
    return covered[best].nonzero()[:, 0], patterns[best]


def _scores_without_outliers(gram: Tensor) -> Tensor:
    """Leading component scores, without the few patients so far out that each would count as a cluster."""
    for n_outliers in range(MAX_OUTLIERS + 1):
        scores = principal_components(gram, N_COMPONENTS)
        spread = scores.std(0)
        scores, spread = scores[:, spread > 1e-3 * spread[0]], spread[spread > 1e-3 * spread[0]]
        if not scores.numel():
            break
        extremity = (scores / spread).abs().amax(1)
        if n_outliers == MAX_OUTLIERS or extremity.max() < OUTLIER_SCORE:
            break
        kept = torch.arange(len(gram)) != extremity.argmax()
        gram = gram[kept][:, kept]
    return scores.float()


def _unexplained(cohorts: Tensor, generator: torch.Generator) -> Tensor:
    """Map (draws, n, d) centred points to the (draws, splits) share of variance within clusters."""
    inertia = [kmeans(cohorts, k, generator=generator, n_starts=3).inertia for k in SPLITS]
    return torch.stack(inertia, dim=1) / cohorts.square().sum((1, 2))[:, None]
