"""Clinical tables: missing values, column types and standard names."""

import re
from typing import Any

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import add_survival, column_key
from stratify.data.wording import examples
from stratify.errors import InputError

MISSING = re.compile(
    r"|n/?a|nan|null|<na>|#n/a|\.|[-\u2013\u2014]+|'--|\?|unknown|missing|not (available|reported|applicable)"
    r"|\[(not \w+|unknown|discrepancy|pending|completed)\]|(stage|grade) ?x|gx",
    flags=re.IGNORECASE,
)
NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?", flags=re.IGNORECASE)

# What portals call the columns that reports and risk models look for.
STANDARD_NAMES = {
    "age": ("age", "ageatdiagnosis", "diagnosisage", "ageatinitialpathologicdiagnosis", "yearstobirth"),
    "sex": ("sex", "gender"),
    "stage": ("stage", "ajccpathologictumorstage", "ajccpathologicstage", "pathologicstage", "tumorstage"),
    "grade": ("grade", "neoplasmhistologicgrade", "histologicalgrade", "tumorgrade"),
}


def tidy_clinical(table: pd.DataFrame, source: str, **survival_options: Any) -> pd.DataFrame:
    """Type the columns, and add `time` and `event` where the table has survival.

    The result's `attrs` hold the time unit and notes. A table that is already tidy stays as it is.
    """
    columns = {name: _typed(column) for name, column in with_unique_names(table).items()}
    tidy = pd.DataFrame(columns, index=table.index)
    tidy.attrs = dict(table.attrs)
    if "label" not in tidy and (labels := [name for name in tidy if name.lower() == "label"]):
        tidy = tidy.rename(columns={labels[0]: "label"})
    return add_survival(tidy, source, **survival_options)


def with_unique_names(table: pd.DataFrame) -> pd.DataFrame:
    """Number the repeats of a column name, as pandas does: age, age.1."""
    names = pd.Series([str(name).strip() for name in table.columns], dtype=object)
    repeat = names.groupby(names).cumcount()
    return table.set_axis(list(names.where(repeat == 0, names + "." + repeat.astype(str))), axis=1)


def find_column(clinical: pd.DataFrame | None, name: str) -> pd.Series:
    """A column by its name in any letter case, or by another name for age, sex, stage or grade."""
    if clinical is None:
        raise InputError(f"The column {name!r} is needed, but the cohort has no clinical table. Add one.")
    if name in clinical:
        return clinical[name]
    keys = {column_key(column): column for column in reversed(clinical.columns)}
    synonyms = next((names for names in STANDARD_NAMES.values() if column_key(name) in names), ())
    for key in (column_key(name), *synonyms):
        if key in keys:
            return clinical[keys[key]]
    raise InputError(f"The clinical table has no column {name!r}. It has {examples(clinical.columns, 20)}.")


def _typed(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufmM":
        return column.to_numpy()
    codes, levels = pd.factorize(column)
    text = pd.Series([" ".join(str(level).split()) for level in levels], dtype=object)
    text = text.mask(text.str.fullmatch(MISSING).astype(bool))
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return column.cat.remove_categories(levels[text.isna().to_numpy()]).array
    if text.dropna().str.fullmatch(NUMBER).all():
        text = pd.to_numeric(text)
    else:
        # "male" and "Male" are one level. A single letter's case can carry meaning.
        known = text.dropna()
        key = known.where(known.str.len() < 2, known.str.casefold())
        if key.duplicated().any():
            text = key.map(known.sort_values().groupby(key).first()).reindex(text.index)
    return text.reindex(codes).to_numpy()


def level_key(value: object) -> str:
    """One spelling of a clinical value: " Male" is "male", and 2.0 is 2."""
    return str(value).strip().casefold().removesuffix(".0")
