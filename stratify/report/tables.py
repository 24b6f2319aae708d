"""Tables as files that a spreadsheet cannot run."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stratify.data.escaping import escaped

LARGE_TABLE = 50_000  # cells above which Arrow spells the numbers: far quicker, but it writes 1.0 as 1
_ROWS_AT_ONCE = 50_000


def write_table(frame: pd.DataFrame | pd.Series, path: str | Path) -> None:
    """Write a TSV, with the index if it is named or is more than row numbers.

    Text that a spreadsheet would take for a formula gets a leading apostrophe.
    """
    table = with_index_as_columns(frame)
    empty = '""' if table.shape[1] == 1 else ""  # readers skip a blank line
    with Path(path).expanduser().open("w", encoding="utf-8", newline="") as file:
        file.write("\t".join(map(_cell, table.columns)) + "\n")
        for start in range(0, len(table) if table.size else 0, _ROWS_AT_ONCE):
            part = table.iloc[start : start + _ROWS_AT_ONCE]
            columns = [_spelled(column, large=table.size > LARGE_TABLE) for _, column in part.items()]
            rows = pc.binary_join_element_wise(
                *columns, "\t", null_handling="replace", null_replacement=empty
            )
            file.write("\n".join(rows.to_pylist()) + "\n")


def with_index_as_columns(frame: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """A flat copy of a table. Unnamed row numbers are dropped."""
    table = pd.DataFrame(frame)
    numbered = table.index.names == [None] and pd.api.types.is_integer_dtype(table.index)
    return table.reset_index(drop=numbered, allow_duplicates=True)


def _spelled(column: pd.Series, *, large: bool) -> pa.Array:
    """A column as text, with nulls where it is missing."""
    if large and column.dtype.kind in "fiu":
        return pa.array(column).cast(pa.string())
    if pd.api.types.is_numeric_dtype(column):
        return pa.array(column.astype(str), pa.string(), mask=column.isna().to_numpy())
    return pa.array(
        [_cell(value) or None for value in column.tolist()], pa.string(), mask=column.isna().to_numpy()
    )


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return _quoted(str(value))
    is_plain = value[:1].isalnum() and value.isprintable() and '"' not in value  # as nearly all are
    return value if is_plain else _quoted(escaped(value))


def _quoted(text: str) -> str:
    text = re.sub(r"[\t\r\n]", " ", text)  # each would start a new cell, which could be a formula
    return '"' + text.replace('"', '""') + '"' if '"' in text else text
