"""Clinical tables: missing values, column types and standard names."""

import re
from typing import Any

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import bare_key, column_key
from stratify.data.clinical.follow_up import add_survival, is_tidy
from stratify.data.clinical.sentinels import find_sentinels
from stratify.data.wording import count, examples
from stratify.errors import InputError

MISSING = re.compile(
    r"|n/?a|nan|null|<na>|#n/a|\.|[-\u2013\u2014]+|'--|\?|unknown|missing|not (available|reported|applicable)"
    r"|\[(not \w+|unknown|discrepancy|pending|completed)\]|(stage|grade) ?x|gx",
    flags=re.IGNORECASE,
)
NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?", flags=re.IGNORECASE)
ID_SUFFIX = re.compile(r"(^|[\W_])id$", flags=re.IGNORECASE)

# What portals call the columns that reports and risk models look for, best first.
STANDARD_NAMES = {
    "age": (
        *("age", "ageyears", "ageinyears", "ageatindex", "ageatdiagnosis", "ageatdiagnosisyears"),
        *("diagnosisage", "ageatinitialpathologicdiagnosis", "yearstobirth"),
    ),
    "sex": ("sex", "gender", "sexatbirth"),
    "stage": (
        *("stage", "ajccpathologictumorstage", "ajccpathologicstage", "pathologicstage", "tumorstage"),
        *("tumourstage", "tumourstageatdiagnosis", "figostage"),
    ),
    "grade": ("grade", "neoplasmhistologicgrade", "histologicalgrade", "tumorgrade", "tumourgrade"),
}
_STANDARD_NAME = {key: name for name, keys in STANDARD_NAMES.items() for key in keys}


def tidy_clinical(table: pd.DataFrame, source: str, **survival_options: Any) -> pd.DataFrame:
    """Type the columns, and add `time` and `event` where the table has survival.

    The result's `attrs` hold the time unit and notes. A table that is already tidy stays as it is.
    """
    columns = {name: _typed(column) for name, column in with_unique_names(table).items()}
    # Among a few rows of a tidy table, a real 999 could look like a sentinel.
    blanked = [] if is_tidy(table) else _blank_sentinels(columns)
    tidy = pd.DataFrame(columns, index=table.index)
    tidy.attrs = dict(table.attrs)
    if blanked:
        note = f"{source}: read as missing, being far from all other values: {'; '.join(blanked)}."
        tidy.attrs["notes"] = [*tidy.attrs.get("notes", ()), note]
    if "label" not in tidy and (labels := [name for name in tidy if name.lower() == "label"]):
        tidy = tidy.rename(columns={labels[0]: "label"})
    return add_survival(tidy, source, **survival_options)


def with_unique_names(table: pd.DataFrame) -> pd.DataFrame:
    """Number the repeats of a column name, as pandas does: age, age.1."""
    names = pd.Series([str(name).strip() for name in table.columns], dtype=object)
    if names.is_unique:
        return table.set_axis(list(names), axis=1)
    repeat = names.groupby(names).cumcount()
    return table.set_axis(list(names.where(repeat == 0, names + "." + repeat.astype(str))), axis=1)


def find_column(clinical: pd.DataFrame | None, name: str) -> pd.Series:
    """A column by its name in any letter case, or by another name for age, sex, stage or grade."""
    if clinical is None:
        raise InputError(f"The column {name!r} is needed, but the cohort has no clinical table. Add one.")
    if name in clinical:
        return clinical[name]
    found = [column for key in (column_key, bare_key) for column in clinical if key(column) == key(name)]
    if standard := standard_name(name):
        found += standard_columns(clinical, standard)
    if found:
        return clinical[found[0]]
    raise InputError(f"The clinical table has no column {name!r}. It has {examples(clinical.columns, 20)}.")


def standard_name(column_name: object) -> str | None:
    """Which of "age", "sex", "stage" and "grade" a column holds, under any portal's name."""
    return _STANDARD_NAME.get(bare_key(column_name))


def standard_columns(clinical: pd.DataFrame, standard: str) -> list[str]:
    """The columns that hold age, sex, stage or grade, best first."""
    names = (name for name in clinical if standard_name(name) == standard)
    return sorted(map(str, names), key=lambda name: STANDARD_NAMES[standard].index(bare_key(name)))


def _blank_sentinels(columns: dict[Any, Any]) -> list[str]:
    """Make sentinels missing values, and list them."""
    blanked = []
    for name, values in columns.items():
        if values.dtype.kind in "iuf" and not ID_SUFFIX.search(name) and (codes := find_sentinels(values)):
            rows = np.isin(values, codes)
            columns[name] = np.where(rows, np.nan, values)
            blanked.append(f"{' and '.join(map(str, codes))} in {name!r} ({count(rows.sum(), 'row')})")
    return blanked


def _typed(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufmM":
        return column.to_numpy()
    codes, levels = pd.factorize(column)
    text = pd.Series([" ".join(str(level).split()) for level in levels], dtype=object)
    text = text.mask(text.str.fullmatch(MISSING).astype(bool))
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return column.cat.remove_categories(levels[text.isna().to_numpy()]).array
    known = text.dropna()
    plain = known.str.normalize("NFKC")  # full-width digits and letters
    if plain.str.fullmatch(NUMBER).all():
        text = pd.to_numeric(plain).reindex(text.index)
    else:
        # "male", "Male" and "male." are one level. A single letter's case can carry meaning.
        key = plain.map(lambda level: level if len(level) < 2 else level.casefold().removesuffix("."))
        if key.duplicated().any():
            spellings = known.sort_values().sort_values(key=lambda levels: levels.str.len(), kind="stable")
            text = key.map(spellings.groupby(key).first()).reindex(text.index)
    return text.reindex(codes).to_numpy()


def level_key(value: object) -> str:
    """One spelling of a clinical value: " Male" is "male", and 2.0 is 2."""
    return str(value).strip().casefold().removesuffix(".0")
