"""How the subtypes relate to each clinical column."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from stratify.data.clinical.covariates import usual_covariates
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.clinical.variables import Variable, as_variable
from stratify.evaluation.analyses.subtyping.crosstabs import tabulated_columns
from stratify.evaluation.analyses.subtyping.study import CLINICAL, MEANING, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Block, Blocks, Folded, Table
from stratify.evaluation.held_out import LABEL
from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.statistics.association import adjust_p, agreement, associate
from stratify.evaluation.text import count, join

MAX_TRACKS, MAX_TRACK_LEVELS = 5, 10
COLUMNS = ["type", "patients", "test", "statistic", "p", "p_adjusted", "strength", "ari", "nmi", "note"]


@dataclass
class ClinicalAssociation(Analysis[SubtypeStudy]):
    section = CLINICAL
    paragraph = MEANING

    table: pd.DataFrame
    tested: dict[str, Variable]  # the columns that could be tested, in the clinical table's order
    notable: list[str]  # the label, those asked for, the usual covariates, then those that differ
    tracks: pd.DataFrame  # the columns that are worth drawing above a heatmap of patients

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if (clinical := study.cohort.clinical) is None or study.k < 2:
            return None
        study.announce("Testing the clinical columns")
        variables = {
            name: as_variable(column, codes=name == LABEL)
            for name, column in clinical.items()
            if not is_survival_column(name)
        }
        table = clinical_association(variables, study.labels, study.options.seed)
        wanted = [*tabulated_columns(study), *usual_covariates(clinical), *_associated(table)]
        candidates = {name: variables[name] for name in wanted if name in variables}
        tested = {name: v for name, v in variables.items() if "p" in table and pd.notna(table["p"][name])}
        return cls(table, tested, list(candidates), _tracks(candidates, study.labels.index))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"clinical_association": self.table}

    def answer(self) -> list[str]:
        names = [name for name in _associated(self.table) if name != LABEL]
        return [f"The subtypes differ in {join(names, 5)}."] if names else []

    def blocks(self) -> Blocks:
        blocks: list[Block] = []
        if "p" in self.table:
            tested = self.table.dropna(subset="p").drop(columns=["note", "statistic"], errors="ignore")
            caption = "Each clinical column against the subtypes. Strength runs from 0 to 1."
            if "ari" in tested:
                caption += " ARI and NMI are given for ordered columns, such as stage."
            blocks.append(Table(tested, caption, 20))
        if "note" in self.table:
            untested = self.table.dropna(subset="note")[["patients", "note"]]
            caption = f"{count(len(untested), 'column')} could not be tested."
            blocks.append(Table(untested, caption, 200))
        return [Folded("Tests of each clinical column", blocks)]

    def methods(self, cited: str) -> str:
        if "test" not in self.table:
            return ""
        return (
            "Clinical variables were compared by Fisher's exact or the chi-squared test (categorical), ANOVA "
            "(numeric) or the Kruskal-Wallis test (skewed or ordered)."
        )


def clinical_association(variables: dict[str, Variable], groups: pd.Series, seed: int = 0) -> pd.DataFrame:
    """A row per variable, the most significant first. Those that cannot be tested come last, with a note."""
    rows: dict[str, dict[str, object]] = {}
    for name, variable in variables.items():
        result = associate(variable, groups, seed)
        row = rows[name] = {"type": variable.type, "patients": len(variable.values)}
        row |= {"note": result} if isinstance(result, str) else result._asdict()
        if variable.type == "ordered" and not isinstance(result, str):
            row |= agreement(variable.values.cat.codes, groups.cat.codes.loc[variable.values.index])
    table = pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="column"), columns=COLUMNS)
    table["p_adjusted"] = adjust_p(table["p"])
    return table.sort_values(["p", "strength"], ascending=[True, False]).dropna(axis=1, how="all")


def _associated(table: pd.DataFrame) -> list[str]:
    """The significant columns, the strongest first: simulated p-values have a floor, and cannot rank them."""
    if "p_adjusted" not in table:
        return []
    return list(
        table["strength"][table["p_adjusted"] < SIGNIFICANCE]
        .sort_values(ascending=False, kind="stable")
        .index
    )


def _tracks(candidates: dict[str, Variable], patients: pd.Index) -> pd.DataFrame:
    """The first candidates that have a few levels and are known for a quarter of the patients."""
    tracks: dict[str, pd.Series] = {}
    for name, variable in candidates.items():
        if len(tracks) == MAX_TRACKS:
            break
        levels = variable.levels()
        if 1 < levels.nunique() <= MAX_TRACK_LEVELS and len(levels) >= len(patients) / 4:
            tracks[name] = levels if variable.type == "categorical" else levels.cat.as_ordered()
    return pd.DataFrame(tracks, index=patients)
