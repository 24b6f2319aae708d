"""Files that store typed columns: Parquet, and R's matrices and data frames."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from stratify.data.clinical.id_column import is_id_name
from stratify.data.io.formats.table import NotATable
from stratify.data.io.formats.text import Row, suffix
from stratify.data.limits import check_size
from stratify.errors import InputError

R_FILES = (".rds", ".rda", ".rdata")
FRAME_FILES = (".parquet", *R_FILES)


def read_frames(path: Path) -> dict[str, pd.DataFrame]:
    """The file's tables by name, or its only one under ''. A stored index is the first column."""
    frames = _r_tables(path) if suffix(path) in R_FILES else {"": _parquet(path)}
    return {name if len(frames) > 1 else "": _with_index_as_column(frame) for name, frame in frames.items()}


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Cells as a text file would hold them, with '' for a gap."""
    cells = frame.astype(object).where(frame.notna(), "")
    return cells.map(lambda cell: repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell))


def text_rows(frame: pd.DataFrame) -> list[Row]:
    return as_text(frame).to_numpy().tolist()


def _parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_size(path.name, file.metadata.num_rows * file.metadata.num_columns, bytes_per_value=20)
            return file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path.name} cannot be read as Parquet ({error}). Save it again.") from None


def _r_tables(path: Path) -> dict[str, pd.DataFrame]:
    """rdata parses the file in Python, and runs none of the code that it may hold."""
    import rdata

    check_size(path.name, path.stat().st_size // 8, bytes_per_value=30)
    way_out = "Save a matrix with row and column names, or a data frame, alone with saveRDS."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            content = rdata.read_rds(path)
    except Exception as error:  # its parser has no error class of its own
        raise InputError(f"{path.name} cannot be read as R data ({error!r:.80}). {way_out}") from None
    if tables := _tables_in(content, ""):
        return tables
    raise NotATable(f"{path.name} holds no table that can be read without R. {way_out}")


def _tables_in(content: Any, name: str) -> dict[str, pd.DataFrame]:
    if isinstance(content, dict):  # a named list, or the objects of a workspace
        return {n: t for key, part in content.items() for n, t in _tables_in(part, str(key)).items()}
    if isinstance(content, pd.DataFrame):
        # Rows keep their numbers in a subset, so numbers are ids only where no column can be.
        numbered = pd.api.types.is_integer_dtype(content.index) and (
            content.index.equals(pd.RangeIndex(1, len(content) + 1))
            or any(map(is_id_name, content.columns[:5]))
            or not all(map(pd.api.types.is_numeric_dtype, content.dtypes))
        )
        return {name: content.reset_index(drop=True) if numbered else content}
    if len(getattr(content, "coords", ())) == 2:
        return {name: content.to_pandas().rename_axis(index=None, columns=None)}
    return {}


def _with_index_as_column(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1, copy=False)
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
        return frame
    ids = frame.index.to_frame(index=False).set_axis([name or "" for name in frame.index.names], axis=1)
    return pd.concat([ids, frame.reset_index(drop=True)], axis=1)
