"""How the subtypes relate to each clinical column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from stratify.data.clinical.columns import STANDARD_NAMES
from stratify.data.clinical.covariates import column_type, ordered_ranks
from stratify.data.clinical.endpoints import column_key
from stratify.evaluation.groups import as_groups, as_levels
from stratify.evaluation.statistics import (
    Association,
    adjust_p,
    agreement,
    compare_counts,
    compare_numbers,
    count_table,
)

BATCH_NAME = re.compile(
    r"\b(batch|plate|plex|platform|lane|flow ?cell|cent(er|re)|hospital|institution|trial|tss)"
    r"(es|s|id|\d+)?\b|source site|^(site|study|cohort|run|lab)( id)?$"
)
GRADED_NAME = re.compile(r"\b(stage|grade)\b")
FEW_VALUES = 5
MAX_LEVELS = 200
MAX_USUAL_LEVELS = 12
MIN_KNOWN = 5
COLUMNS = ["type", "patients", "test", "statistic", "p", "p_adjusted", "strength", "ari", "nmi", "note"]


@dataclass
class Variable:
    """A clinical column's known values: floats if numeric, otherwise categorical."""

    type: str
    values: pd.Series

    def levels(self) -> pd.Series:
        """The values as groups; numbers are cut into thirds."""
        if self.type != "numeric":
            return self.values
        thirds = pd.qcut(self.values, 3, duplicates="drop")
        ranges = self.values.groupby(thirds, observed=False).agg(["min", "max"])
        names = [f"{low:.6g} to {high:.6g}" for low, high in ranges.to_numpy()]
        return as_groups(thirds.map(dict(zip(ranges.index, names, strict=True))))


def words(name: Any) -> str:
    """A column's name in lower case, with spaces for its punctuation."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))).strip().lower()


def usual_columns(clinical: pd.DataFrame, roles: Sequence[str] = ("age", "sex", "stage")) -> list[str]:
    """The column for each role, under any portal's name, where it varies and most patients have a value."""
    found = []
    for role in roles:
        for name, column in clinical.items():
            if column_key(name) in STANDARD_NAMES[role] and column.notna().mean() > 0.5:
                # Free text, such as ages with a "90 or older" among them, cannot go into a model.
                most = MAX_USUAL_LEVELS if column_type(column) == "categorical" else len(column)
                if 1 < column.nunique() <= most:
                    found.append(name)
                    break
    return found


def as_variable(column: pd.Series, *, codes: bool = False) -> Variable:
    """Type a column. With `codes`, or a batch-like name, whole numbers are names of levels."""
    column, name = column.dropna(), words(column.name)
    codes = codes or bool(BATCH_NAME.search(name))
    kind = column_type(column) if len(column) else "categorical"
    if kind == "numeric":
        column = column[np.isfinite(column.astype(float))]
        whole = bool((column % 1 == 0).all())
        if whole and GRADED_NAME.search(name) and column.nunique() <= 10:
            return Variable("ordered", as_groups(column))
        if column.nunique() > 2 and not (whole and (codes or column.nunique() <= FEW_VALUES)):
            return Variable("numeric", column.astype(float))
    if kind == "ordered" and not codes:
        ranks = ordered_ranks(column).dropna()
        # Each rank is named after its shortest spelling, such as "Stage II" for IIA and IIB too.
        spellings = (
            column[ranks.index].astype(str).groupby(ranks).agg(lambda names: min(names.unique(), key=len))
        )
        return Variable("ordered", as_groups(ranks).cat.rename_categories(list(spellings)))
    return Variable("categorical", as_levels(column))


def associate(variable: Variable, groups: pd.Series, seed: int = 0) -> Association | str:
    """Test a variable against categorical groups, or say why it cannot be tested."""
    values = variable.values
    codes = groups.cat.codes.loc[values.index].to_numpy(np.int64)
    n_levels, n_groups = values.nunique(), len(np.unique(codes))
    if len(values) < max(MIN_KNOWN, n_groups + 1):
        return "too few values"
    if n_levels < 2:
        return "the same for all"
    if n_groups < 2:
        return "known in one subtype only"
    if variable.type == "numeric":
        numbers = values.to_numpy()
        skewed = not abs(stats.skew(numbers - numbers.mean())) < 1
        return compare_numbers(numbers, codes, ranks=skewed)
    if variable.type == "ordered":
        return compare_numbers(values.cat.codes.to_numpy(float), codes, ranks=True)
    if n_levels > min(MAX_LEVELS, len(values) / 2):
        return "too many levels"
    return compare_counts(count_table(values.cat.codes.to_numpy(), codes), seed)


def clinical_association(variables: dict[str, Variable], groups: pd.Series, seed: int = 0) -> pd.DataFrame:
    """A row per variable, the most significant first. Those that cannot be tested come last, with a note."""
    rows = {}
    for name, variable in variables.items():
        result = associate(variable, groups, seed)
        row = rows[name] = {"type": variable.type, "patients": len(variable.values)}
        row |= {"note": result} if isinstance(result, str) else result._asdict()
        if variable.type == "ordered" and not isinstance(result, str):
            row |= agreement(variable.values.cat.codes, groups.cat.codes.loc[variable.values.index])
    table = pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="column"), columns=COLUMNS)
    table["p_adjusted"] = adjust_p(table["p"])
    return table.sort_values(["p", "strength"], ascending=[True, False]).dropna(axis=1, how="all")


def cross_table(levels: pd.Series, groups: pd.Series) -> pd.DataFrame:
    """Patients by level (rows) and subtype (columns)."""
    counts = pd.crosstab(levels, groups.loc[levels.index]).reindex(
        columns=groups.cat.categories, fill_value=0
    )
    return counts.set_axis(pd.Index(list(counts.index), name=str(levels.name))).rename_axis(columns=None)
