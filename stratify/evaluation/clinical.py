"""How the subtypes relate to each clinical column."""

import numpy as np
import pandas as pd
from scipy import stats

from stratify.data.clinical.variables import Variable
from stratify.evaluation.statistics import (
    Association,
    adjust_p,
    agreement,
    compare_counts,
    compare_numbers,
    count_table,
)

MAX_LEVELS = 200
MIN_KNOWN = 5
COLUMNS = ["type", "patients", "test", "statistic", "p", "p_adjusted", "strength", "ari", "nmi", "note"]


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


def cross_table(levels: pd.Series, groups: pd.Series) -> pd.DataFrame:
    """Patients by level (rows) and subtype (columns)."""
    counts = pd.crosstab(levels, groups.loc[levels.index]).reindex(
        columns=groups.cat.categories, fill_value=0
    )
    return counts.set_axis(pd.Index(list(counts.index), name=str(levels.name))).rename_axis(columns=None)
