"""Whether a cohort holds more than one cluster."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analyses.subtyping.study import REALITY, VERDICT, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import SMALL_PLOT, Blocks, Caution, NamedFigure, Plot, Text
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics.null_cohorts import rotation_null, swap_null
from stratify.evaluation.text import format_p, join
from stratify.functional.kmeans import kmeans
from stratify.functional.sampling import sample_rows
from stratify.methods.subtyping.space import Space

SPLITS = (2, 3, 4, 6)
MIN_PATIENTS, MAX_PATIENTS = 20, 500
DRAWS_PER_BATCH = 100
LEVEL = 0.05
IQR_OF_NORMAL = 1.349  # in standard deviations
NULL_WORDING = {
    "continuous": "from one Gaussian with the variances of the leading principal components",
    "binary": "by swaps of 0/1 calls that keep each feature's and each patient's count",
}
SIGCLUST_PAPER = (
    "Liu Y, Hayes DN, Nobel A, Marron JS (2008). Statistical significance of clustering for high-dimension, "
    "low-sample size data. Journal of the American Statistical Association 103:1281-1293. "
    "doi:10.1198/016214508000000454"
)


@dataclass
class SingleClusterTest(Analysis[SubtypeStudy]):
    section = REALITY
    paragraph = VERDICT

    p: float
    statistic: float  # the tightness of the cohort's clusters, in standard deviations of the null
    null: np.ndarray  # that of each simulated cohort
    splits: pd.DataFrame
    patients: dict[str, int]  # how many were tested, by kind of data
    silhouette: float | None = None  # of the subtypes, which the test itself never sees

    @classmethod
    def run(cls, study: SubtypeStudy) -> Analysis[SubtypeStudy] | None:
        if not study.options.null_draws:
            return None
        study.announce("Testing against a single cluster")
        if test := single_cluster_test(study.prepared, study.scorer.space, study.options):
            test.silhouette = study.scores["silhouette"]
            return test
        return TooFewToTest() if study.k > 1 and len(study.labels) < MIN_PATIENTS else None

    @property
    def found(self) -> bool:
        return self.p <= LEVEL

    def metrics(self) -> dict[str, Any]:
        return {"single_cluster_p": self.p, "structure_found": self.found}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"single_cluster": self.splits}

    def answer(self) -> list[Text]:
        comparison = f"more structure than a single cluster would (p = {format_p(self.p)})"
        if not self.found:
            doubt = "so any subtypes may be cuts through one continuous group"
            return [Caution(f"The data show no {comparison}, {doubt}.")]
        if self.silhouette is not None and self.silhouette <= 0:
            doubt = f"but these subtypes are not compact in the omics (silhouette {self.silhouette:.2f})"
            return [f"The cohort has {comparison}, {doubt}."]
        return [f"The cohort has {comparison}."]

    def blocks(self) -> Blocks:
        caption = (
            f"The cohort beside {len(self.null)} simulated ones that have a single cluster: "
            f"p = {format_p(self.p)}. This says nothing about K, and a skewed continuum can also pass."
        )
        return [Plot("single_cluster", NamedFigure("plot_single_cluster", test=self), caption, SMALL_PLOT)]

    def citations(self) -> list[str]:
        return [SIGCLUST_PAPER]

    def methods(self, cited: str) -> str:
        nulls = join(f"{NULL_WORDING[kind]} ({n:,} patients)" for kind, n in self.patients.items())
        return (
            f"Structure was tested by the k-means cluster index{cited}, against {len(self.null)} cohorts "
            f"simulated {nulls}."
        )


class TooFewToTest(Analysis[SubtypeStudy]):
    paragraph = VERDICT

    def answer(self) -> list[str]:
        return [f"With fewer than {MIN_PATIENTS} patients, whether the subtypes are real cannot be tested."]


def single_cluster_test(
    prepared: Prepared, space: Space, options: EvidenceOptions
) -> SingleClusterTest | None:
    """Compare the share of variance that k-means leaves unexplained with that in single-cluster cohorts.

    The test does not look at any labels, so it stays valid whichever K a method chose.
    """
    generator, shares, patients = options.generator(), {}, {}
    binary = torch.tensor([prepared.kinds[name] == "binary" for name in prepared.omics])
    for kind, omics in (("continuous", ~binary), ("binary", binary)):
        rows, used = _complete_block(space.present & omics)
        rows = rows[sample_rows(len(rows), MAX_PATIENTS, generator)]
        if len(rows) < MIN_PATIENTS or not used.any():
            continue
        if kind == "binary":
            tables = [values for values, kept in zip(prepared.omics.values(), used, strict=True) if kept]
            points, draw = swap_null(
                torch.cat([table[space.rows[rows]].cpu() > 0 for table in tables], 1), generator
            )
        else:
            points, draw = rotation_null(space.grams[used][:, rows][:, :, rows].sum(0).double(), generator)
        if points.numel():
            batches = (draw(len(part)) for part in torch.arange(options.null_draws).split(DRAWS_PER_BATCH))
            parts = [_unexplained_variance(cohorts, generator) for cohorts in chain([points[None]], batches)]
            shares[kind] = pd.DataFrame(torch.cat(parts).double().numpy(), columns=SPLITS)
            patients[kind] = len(points)
    return _compare_with_null(pd.concat(shares, axis=1, names=["data", "k"]), patients) if shares else None


def _compare_with_null(shares: pd.DataFrame, patients: dict[str, int]) -> SingleClusterTest:
    """The first row is the cohort's. It is standardised along with the draws, so they stay exchangeable."""
    logs = np.log(shares.to_numpy().clip(1e-6))
    # The median and the interquartile range are used because the cohort's own value cannot inflate them.
    low, middle, high = np.percentile(logs, [25, 50, 75], axis=0)
    tightness = ((middle - logs) / ((high - low).clip(1e-6) / IQR_OF_NORMAL)).max(1)
    splits = pd.DataFrame(
        {"explained": 1 - shares.iloc[0], "explained_in_one_cluster": 1 - shares.iloc[1:].mean()}
    )
    return SingleClusterTest(
        float((tightness >= tightness[0]).mean()), float(tightness[0]), tightness[1:], splits, patients
    )


def _complete_block(present: Tensor) -> tuple[Tensor, Tensor]:
    """The patients and omics of the largest block without gaps. Filled-in gaps would look like a cluster."""
    patterns = present.unique(dim=0)
    covered = (present | ~patterns[:, None]).all(-1)
    best = (covered.sum(1) * patterns.sum(1)).argmax()
    return covered[best].nonzero()[:, 0], patterns[best]


def _unexplained_variance(cohorts: Tensor, generator: torch.Generator) -> Tensor:
    """Map (draws, n, d) points to the (draws, splits) share of variance within clusters."""
    inertia = [kmeans(cohorts, k, generator=generator, n_starts=3).inertia for k in SPLITS]
    return torch.stack(inertia, dim=1) / (
        cohorts.var(1, correction=0).sum(1, keepdim=True) * cohorts.shape[1]
    )
