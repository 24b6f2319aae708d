"""Statistics of a large matrix with gaps, in blocks that stay in cache and need no full-size temporary."""

from collections.abc import Callable, Iterator

import numpy as np

from stratify.data.matrix import BLOCK_VALUES, row_blocks


def column_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each column's least and greatest known value, and whether the matrix has gaps."""
    low, high = np.full((2, values.shape[1]), np.nan, dtype=values.dtype)
    has_gaps = False
    for rows in row_blocks(values):
        block = values[rows]
        least, greatest = block.min(axis=0), block.max(axis=0)
        if np.isnan(least).any():
            has_gaps = True
            least, greatest = np.fmin.reduce(block), np.fmax.reduce(block)
        np.fmin(low, least, out=low)
        np.fmax(high, greatest, out=high)
    return low, high, has_gaps


def count_per_column(values: np.ndarray, condition: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    counts = np.zeros(values.shape[1], dtype=np.int64)
    for start in range(0, len(values), 255):  # bytes add up several times faster than wider integers
        counts += condition(values[start : start + 255]).view(np.uint8).sum(axis=0, dtype=np.uint8)
    return counts


def gap_counts(values: np.ndarray, columns: np.ndarray | bool = True) -> np.ndarray:
    """The number of gaps in each row, among the marked columns."""
    return np.concatenate([(np.isnan(values[rows]) & columns).sum(axis=1) for rows in row_blocks(values)])


def sorted_columns(values: np.ndarray, columns: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Blocks that hold a sorted column in each row, gaps last. Sorting is vectorised in NumPy, and selecting is not."""
    width = values.shape[1] if columns is None else len(columns)
    step = max(16, BLOCK_VALUES // len(values))
    for start in range(0, width, step):
        part = slice(start, start + step)
        block = values[:, part if columns is None else columns[part]].T.copy()
        block.sort(axis=1)
        yield block


def column_medians(values: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
    """Medians of the known values."""
    medians = [values[0, :0]]
    for block in sorted_columns(values, columns):
        known = np.full(len(block), len(values))
        if np.isnan(block[:, -1]).any():
            known -= np.isnan(block).sum(axis=1)
        each = np.arange(len(block))
        medians.append((block[each, (known - 1) // 2] + block[each, known // 2]) / 2)
    return np.concatenate(medians)


def column_moments(values: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations of the known values, summed around `near` to avoid cancellation."""
    total, squares, known = np.zeros((3, values.shape[1]))
    for rows in row_blocks(values):
        block = values[rows] - near
        block_total = block.sum(axis=0)
        known += len(block)
        if np.isnan(block_total).any():
            known -= np.isnan(block).sum(axis=0)
            block_total = np.nan_to_num(block, copy=False).sum(axis=0)
        total += block_total
        squares += np.einsum("ij,ij->j", block, block)
    shift = total / np.maximum(known, 1)
    variance = np.maximum(squares / np.maximum(known, 1) - shift**2, 0)
    return (near + shift).astype(values.dtype), np.sqrt(variance).astype(values.dtype)
