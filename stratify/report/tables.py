"""Tables as files that a spreadsheet cannot run."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from stratify.data.escaping import escaped

LONG_TABLE = 10_000  # rows above which Arrow spells the numbers, which is several times quicker


def write_table(frame: pd.DataFrame | pd.Series, path: str | Path) -> None:
    """Write a TSV, with the index if it is named or is more than row numbers.

    Text that a spreadsheet would take for a formula gets a leading apostrophe.
    """
    table = with_index_as_columns(frame)
    for place, dtype in enumerate(table.dtypes):
        column = table.iloc[:, place]
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(place, column.astype(object).map(_as_text))
        elif dtype.kind == "f" and len(table) > LONG_TABLE:
            table.isetitem(place, pa.array(column).cast(pa.string()).to_pandas().to_numpy())
    table.columns = table.columns.map(_as_text)
    table.to_csv(path, sep="\t", index=False, lineterminator="\n")


def with_index_as_columns(frame: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """A flat copy of a table. Unnamed row numbers are dropped."""
    table = pd.DataFrame(frame)
    numbered = table.index.names == [None] and pd.api.types.is_integer_dtype(table.index)
    return table.reset_index(drop=numbered, allow_duplicates=True)


def _as_text(value: Any) -> Any:
    return _as_cell(value) if isinstance(value, str) else value


@lru_cache(maxsize=2**16)
def _as_cell(text: str) -> str:
    return escaped(re.sub(r"[\t\r\n]", " ", text))  # each would start a new cell, which could be a formula
