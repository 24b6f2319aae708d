"""Counts of patients by subtype and by the known label, or by other columns that were asked for."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from stratify.data.clinical.columns import find_column
from stratify.data.clinical.variables import as_variable
from stratify.evaluation.analyses.subtyping.study import CLINICAL, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Table
from stratify.evaluation.file_names import names_for_columns
from stratify.evaluation.held_out import LABEL


@dataclass
class Crosstabs(Analysis[SubtypeStudy]):
    section = CLINICAL

    counts: dict[str, pd.DataFrame]  # by clinical column

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        counts = {}
        for name in tabulated_columns(study):
            levels = as_variable(find_column(study.cohort.clinical, name), codes=name == LABEL).levels()
            if len(levels):
                counts[name] = _cross_table(levels, study.labels)
        return cls(counts) if counts else None

    def tables(self) -> dict[str, pd.DataFrame]:
        return dict(zip(names_for_columns("crosstab", self.counts), self.counts.values(), strict=True))

    def blocks(self) -> Blocks:
        return [
            Table(counts, f"Patients by {name} (rows) and subtype (columns).", 40, keep_grid=True)
            for name, counts in self.counts.items()
            if name != LABEL  # it has a figure
        ]


def tabulated_columns(study: SubtypeStudy) -> list[str]:
    """The label and the columns of the option `crosstabs`, as the clinical table spells them."""
    names = [*([] if study.scorer.known is None else [LABEL]), *study.options.crosstabs]
    return list(dict.fromkeys(find_column(study.cohort.clinical, name).name for name in names))


def _cross_table(levels: pd.Series, groups: pd.Series) -> pd.DataFrame:
    """Patients by level (rows) and subtype (columns)."""
    counts = pd.crosstab(levels, groups.loc[levels.index]).reindex(
        columns=groups.cat.categories, fill_value=0
    )
    return counts.set_axis(pd.Index(list(counts.index), name=str(levels.name))).rename_axis(columns=None)
