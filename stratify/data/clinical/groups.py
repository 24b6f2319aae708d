"""Labels of any type as ordered groups."""

import re
from typing import Any

import pandas as pd


def as_groups(labels: Any) -> pd.Series:
    """Make labels categorical, in natural order ("C2" before "C10"). A categorical keeps its own order."""
    labels = pd.Series(labels)
    if pd.api.types.infer_dtype(labels.dropna().unique().tolist()) == "boolean":
        labels = labels.astype(object).map(str, na_action="ignore")  # pandas would take the levels for masks
    if isinstance(labels.dtype, pd.CategoricalDtype):
        return labels.cat.remove_unused_categories()
    if pd.api.types.is_float_dtype(labels) and (labels.dropna() % 1 == 0).all():
        labels = labels.astype("Int64")  # gaps turn whole numbers into floats
    levels = labels.dropna().unique().tolist()
    order = sorted(levels) if pd.api.types.is_numeric_dtype(labels) else sorted(levels, key=_natural)
    return labels.astype(pd.CategoricalDtype(order))


def as_levels(column: pd.Series) -> pd.Series:
    """A clinical column's known values as groups, with spellings that differ only in case merged."""
    column = column.dropna()
    if column.dtype == object:
        spellings: dict[str, str] = {}
        texts = {value: str(value).strip() for value in column.value_counts().index}
        column = column.map({value: spellings.setdefault(t.casefold(), t) for value, t in texts.items()})
    return as_groups(column)


def _natural(level: Any) -> list[Any]:
    parts = re.split(r"([0-9]+)", str(level).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
