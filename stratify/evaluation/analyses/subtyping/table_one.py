"""The clinical columns by subtype, as a paper's Table 1, and the traits in which each subtype stands out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stratify.data.clinical.variables import Variable
from stratify.evaluation.analyses.subtyping.clinical import ClinicalAssociation
from stratify.evaluation.analyses.subtyping.study import CLINICAL, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Table
from stratify.evaluation.held_out import LABEL
from stratify.evaluation.statistics.association import RANDOM_TABLES, SIMULATED, adjust_p
from stratify.evaluation.statistics.contrasts import contrast_ranks, contrast_shares
from stratify.evaluation.text import MISSING, format_p

ROWS_SHOWN, LEVELS_SHOWN, SUBTYPES_SHOWN = 20, 12, 8


@dataclass
class TableOne(Analysis[SubtypeStudy]):
    section = CLINICAL

    table: pd.DataFrame  # texts, by column and level; `p_adjusted` stands in each column's first row
    traits: pd.DataFrame  # each subtype against the rest, in each number and level
    shown: list[str]  # the columns that the report has room for
    bounded: list[str]  # the columns whose simulated p is the smallest possible
    k: int

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if (clinical := study.result(ClinicalAssociation)) is None or not (variables := clinical.tested):
            return None
        parts = {name: summarize(variable, study.labels) for name, variable in variables.items()}
        table = pd.concat(parts, names=["column", "level"])
        columns = table.index.get_level_values("column")
        table["p_adjusted"] = np.where(columns.duplicated(), np.nan, clinical.table["p_adjusted"][columns])
        shown: list[str] = []
        for name in dict.fromkeys([*clinical.notable, *parts]):
            fits = name in parts and len(parts[name]) <= min(
                LEVELS_SHOWN, ROWS_SHOWN - columns.isin(shown).sum()
            )
            shown += [name] * bool(fits and name != LABEL)  # the labels have a figure
        tests = clinical.table
        is_smallest = (tests["test"] == SIMULATED) & tests["p"].isin(1 / (np.cumsum(RANDOM_TABLES) + 1))
        return cls(
            table, clinical_traits(variables, study.labels), shown, list(tests.index[is_smallest]), study.k
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"table_1": self.table, "clinical_traits": self.traits}

    def blocks(self) -> Blocks:
        table = self.table.loc[self.shown].reset_index(allow_duplicates=True)
        table.columns = table.columns.str.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")
        first = table.iloc[:, -1].notna()
        relation = np.where(table.iloc[:, 0].isin(self.bounded), "\N{LESS-THAN OR EQUAL TO} ", "").astype(
            object
        )
        table.isetitem(-1, (relation + table.iloc[:, -1].map(format_p).astype(object)).where(first, ""))
        table.isetitem(0, table.iloc[:, 0].where(first, ""))
        caption = "Table 1. Patients (share of those with a value), or median (quartiles), by subtype."
        if set(self.table.index.get_level_values("column")) - {LABEL, *self.shown}:
            caption += " table_1.tsv has further columns."
        return [Table(table, caption, len(table), folded=self.k > SUBTYPES_SHOWN, keep_grid=True)]


def summarize(variable: Variable, groups: pd.Series) -> pd.DataFrame:
    """A row for a number or for each level, and one for missing values; a column for all and for each subtype."""
    values, sizes = variable.values, groups.value_counts(sort=False)
    parts = [values, *(part for _, part in values.groupby(groups[values.index], observed=False))]
    if variable.type == "numeric":
        names, rows = ["median"], [[_quartiles(part) for part in parts]]
    else:
        names = [str(level) for level in values.cat.categories]
        cells = [
            [f"{n:,} ({format_share(n / len(part))})" if n else "0" for n in part.value_counts(sort=False)]
            for part in parts
        ]
        rows = [list(row) for row in zip(*cells, strict=True)]
    totals = [len(groups), *sizes]
    if len(values) < len(groups):
        names.append("missing")
        rows.append([f"{total - len(part):,}" for total, part in zip(totals, parts, strict=True)])
    headings = [f"{name} (n = {total:,})" for name, total in zip(["all", *sizes.index], totals, strict=True)]
    return pd.DataFrame(rows, names, headings)


def clinical_traits(variables: dict[str, Variable], groups: pd.Series) -> pd.DataFrame:
    """Each subtype against the rest, the largest effect first: in a level's share, or else in rank.

    `inside` and `outside` are shares or medians, and for an ordered column the position of the median level.
    """
    levels, tables = groups.cat.categories, []
    for name, variable in variables.items():
        values = variable.values
        codes = groups.cat.codes.loc[values.index].to_numpy(np.int64)
        if variable.type == "categorical":
            names, cases = list(values.cat.categories), np.zeros((values.nunique(), len(levels)), int)
            np.add.at(cases, (values.cat.codes, codes), 1)
            found = contrast_shares(cases, np.broadcast_to(cases.sum(0), cases.shape))
        else:
            numbers = values if variable.type == "numeric" else values.cat.codes + 1
            names, found = [None], contrast_ranks(numbers.to_numpy(float), codes, len(levels))
        rows = {
            "subtype": pd.Categorical.from_codes(np.tile(np.arange(len(levels)), len(names)), levels),
            "column": name,
            "type": variable.type,
            "level": np.array(names, object).repeat(len(levels)),
        }
        tables.append(pd.DataFrame(rows | {key: numbers.ravel() for key, numbers in found.items()}))
    table = (
        pd.concat(tables).dropna(subset="p").sort_values("effect", key=abs, ascending=False, kind="stable")
    )
    return table.assign(p_adjusted=adjust_p(table["p"])).sort_values(
        "subtype", kind="stable", ignore_index=True
    )


def _quartiles(values: pd.Series) -> str:
    if values.empty:
        return MISSING
    median, lower, upper = map(format_measure, np.percentile(values, [50, 25, 75]))
    return f"{median} ({lower} to {upper})"


def format_measure(value: float) -> str:
    """Three significant digits at least, without trailing zeros."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def format_share(share: float) -> str:
    """A whole percentage, which is 0% or 100% only if that is exact."""
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
