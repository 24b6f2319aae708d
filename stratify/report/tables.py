"""Tables as files that a spreadsheet cannot run."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from stratify.data.escaping import escaped


def write_table(frame: pd.DataFrame | pd.Series, path: str | Path) -> None:
    """Write a TSV, with the index if it is named or is more than row numbers.

    Text that a spreadsheet would take for a formula gets a leading apostrophe.
    """
    table = with_index_as_columns(frame)
    for place, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(place, table.iloc[:, place].astype(object).map(_as_text))
    table.columns = table.columns.map(_as_text)
    table.to_csv(path, sep="\t", index=False, lineterminator="\n")


def with_index_as_columns(frame: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """A flat copy of a table. Unnamed row numbers are dropped."""
    table = pd.DataFrame(frame)
    numbered = table.index.names == [None] and pd.api.types.is_integer_dtype(table.index)
    return table.reset_index(drop=numbered, allow_duplicates=True)


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return escaped(re.sub(r"[\t\r\n]", " ", value))  # each would start a new cell, which could be a formula
