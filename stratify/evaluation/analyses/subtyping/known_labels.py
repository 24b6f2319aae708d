"""How far the subtypes agree with the clinical column `label`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from stratify.evaluation.analyses.subtyping.crosstabs import Crosstabs
from stratify.evaluation.analyses.subtyping.study import MEANING, SUBTYPES, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot, matrix_size
from stratify.evaluation.held_out import LABEL

MAX_LABELS_DRAWN = 40


@dataclass
class KnownLabels(Analysis[SubtypeStudy]):
    section = SUBTYPES
    paragraph = MEANING

    ari: float
    nmi: float
    fowlkes_mallows: float
    optimistic: bool
    counts: pd.DataFrame  # patients by label and subtype

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if "ari" not in (scores := study.scores) or (crosstabs := study.result(Crosstabs)) is None:
            return None
        return cls(
            scores["ari"],
            scores["nmi"],
            scores["fowlkes_mallows"],
            bool(study.caveats),
            crosstabs.counts[LABEL],
        )

    def metrics(self) -> dict[str, Any]:
        return {"ari": self.ari, "nmi": self.nmi, "fowlkes_mallows": self.fowlkes_mallows}

    def facts(self) -> dict[str, Any]:
        return {f"ARI with labels{' (optimistic)' if self.optimistic else ''}": self.ari}

    def answer(self) -> list[str]:
        return [f"Agreement with the known labels is ARI {self.ari:.2f} (0 is chance, 1 is identity)."]

    def blocks(self) -> Blocks:
        counts = self.counts.loc[self.counts.sum(axis=1).nlargest(MAX_LABELS_DRAWN).index]
        # Each label stands by its commonest subtype, which puts agreement on the diagonal.
        counts = counts.iloc[np.argsort(counts.to_numpy().argmax(1), kind="stable")]
        rows = "known label" if len(counts) == len(self.counts) else f"the {len(counts)} commonest labels"
        caption = (
            f"Patients by {rows} (rows) and subtype, shaded by their share of the row. "
            f"NMI {self.nmi:.2f}, Fowlkes-Mallows {self.fowlkes_mallows:.2f}."
        )
        return [
            Plot(
                "known_labels",
                NamedFigure("plot_known_labels", counts=counts),
                caption,
                matrix_size(counts, 2.2),
            )
        ]
