"""Survival curves by clinical columns, to set beside those of the subtypes."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from stratify.data.clinical.columns import find_column
from stratify.data.clinical.variables import as_variable
from stratify.evaluation.analyses.subtyping.study import SURVIVAL, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Plot, survival_curves
from stratify.evaluation.file_names import names_for_columns
from stratify.evaluation.statistics.survival import with_groups
from stratify.evaluation.summary import logrank_scores


@dataclass
class SurvivalByColumn(Analysis[SubtypeStudy]):
    section = SURVIVAL

    outcomes: dict[str, pd.DataFrame]  # time, event and group, for each column that can be tested
    p: dict[str, float]
    unit: str | None

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if (survival := study.scorer.survival) is None:
            return None
        outcomes, p = {}, {}
        for name in study.options.kaplan_meier:
            outcome = with_groups(survival, as_variable(find_column(study.cohort.clinical, name)).levels())
            if scores := logrank_scores(outcome, study.options):
                outcomes[name], p[name] = outcome, scores["logrank_p"]
        return cls(outcomes, p, survival.unit) if outcomes else None

    def blocks(self) -> Blocks:
        return [
            Plot(
                name,
                survival_curves(self.outcomes[column], self.unit, column, self.p[column]),
                f"Survival by {column}.",
            )
            for name, column in zip(names_for_columns("kaplan_meier", self.p), self.p, strict=True)
        ]
