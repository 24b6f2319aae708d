"""The one form that an omic takes in memory: a row-major float32 DataFrame of finite values and gaps."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stratify.data.limits import check_size
from stratify.data.wording import count, examples
from stratify.errors import InputError

BLOCK_VALUES = 1 << 17  # stays in the processor's cache
MAX_SCORE = 10  # whole numbers up to here are calls or copy numbers, never counts
MIN_MEASURED = 10  # where a usual patient has fewer values that are not zero, one may well have none


def row_blocks(values: np.ndarray, width: int | None = None) -> Iterator[slice]:
    """Slices of a few rows, of which all columns are to be read, or only `width` of them."""
    step = max(4, BLOCK_VALUES // max(1, width or values.shape[1]))
    return (slice(start, start + step) for start in range(0, len(values), step))


def row_major(values: np.ndarray) -> np.ndarray:
    """As writeable float32 with each row's values adjacent, with no copy if they already are."""
    if not values.flags.f_contiguous or values.flags.c_contiguous:
        return np.require(values, np.float32, ["C", "W"])
    turned = np.empty(values.shape, np.float32)
    for columns in row_blocks(values.T):  # several times quicker than all at once
        turned[:, columns] = values[:, columns]
    return turned


def numeric_frame(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """Check and convert a table, with no copy if it already has the right form."""
    if frame.empty:
        raise InputError(
            f"{source} has no values: it has {len(frame)} patients and {frame.shape[1]} features."
        )
    check_size(source, frame.size, bytes_per_value=4)
    try:
        with np.errstate(over="ignore"):
            plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes))
            values = frame.to_numpy() if plain else frame.to_numpy(object, na_value=np.nan)
            values = row_major(values)
    except (TypeError, ValueError):
        raise _text_error(frame, source) from None
    for rows in row_blocks(values):
        if np.isinf(values[rows]).any():
            row, column = np.argwhere(np.isinf(values[rows]))[0]
            raise InputError(
                f"{source} has an infinite value at {str(frame.index[rows][row])!r}, "
                f"{str(frame.columns[column])!r}. Leave such cells empty or, if they come from log(0), "
                "give the values before the logarithm."
            )
    return pd.DataFrame(values, index=frame.index, columns=frame.columns.astype(str), copy=False)


def without_blank_profiles(frame: pd.DataFrame, source: str) -> tuple[pd.DataFrame, list[str]]:
    """A row of zeros among measurements was filled in for a sample never measured. Among calls it is a result."""
    values = frame.to_numpy()
    rows = np.flatnonzero(~(np.abs(values[:, :: 1 + values.shape[1] // 32]) > 0).any(axis=1))
    rows = np.array([row for row in rows if np.fmax.reduce(np.abs(values[row])) == 0], dtype=np.intp)
    if not 0 < len(rows) < len(values):
        return frame, []
    others = np.setdiff1d(np.arange(len(values)), rows)
    sizes = np.nan_to_num(np.abs(values[others[:: 1 + len(others) // 50]]))
    are_calls = sizes.max() <= MAX_SCORE and not (sizes % 1).any()
    if are_calls or np.median(np.count_nonzero(sizes, axis=1)) < MIN_MEASURED:
        return frame, []
    frame = frame.copy()
    frame.iloc[rows] = np.nan
    return frame, [
        f"{source}: all values are zero for {count(len(rows), 'patient')}, counted as lacking this omic: "
        f"{examples(frame.index[rows])}."
    ]


def _text_error(frame: pd.DataFrame, source: str) -> InputError:
    for name, column in frame.items():
        text = column[column.notna() & pd.to_numeric(column, errors="coerce").isna()]
        if len(text):
            return InputError(
                f"{source} has text in a numeric table: {examples(text[:1])} in row {str(text.index[0])!r}, "
                f"column {str(name)!r}. Put the ids in the index, and leave missing values empty."
            )
    return InputError(f"{source} holds values that are not numbers. Give a numeric table.")
