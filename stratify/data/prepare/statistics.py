"""Statistics of a large matrix with gaps, in blocks that stay in cache and need no full-size temporary."""

from collections.abc import Callable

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


def gap_counts(values: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
    """The number of gaps in each row, among the marked columns."""
    counts = np.zeros(len(values), dtype=np.int64)
    for rows in row_blocks(values):
        if (gaps := np.isnan(values[rows])).any():
            bits = np.packbits(
                gaps if columns is None else gaps & columns, axis=1
            )  # an eighth as much to add
            counts[rows] = np.bitwise_count(bits).sum(axis=1)
    return counts


def order_statistics(values: np.ndarray, gaps: np.ndarray, tail: int) -> np.ndarray:
    """(5, p) of each column's known values: the least, the one `tail` places on, the median, and so to the greatest.

    `gaps` counts the others. Sorting is vectorised in NumPy, and quicker than selecting.
    """
    last, step = len(values) - 1 - gaps, max(16, BLOCK_VALUES // len(values))
    places = np.stack([0 * last, 0 * last + tail, last // 2, (last + 1) // 2, last - tail, last])
    found = np.empty(places.shape, values.dtype)
    for start in range(0, values.shape[1], step):
        part = slice(start, start + step)
        block = values[:, part].T.copy()
        block.sort(axis=1)  # gaps go last
        found[:, part] = block[np.arange(len(block)), places[:, part]]
    return np.stack([*found[:2], (found[2] + found[3]) / 2, *found[4:]])


def column_medians(values: np.ndarray) -> np.ndarray:
    """Medians of the known values."""
    return order_statistics(values, count_per_column(values, np.isnan), 0)[2]


def column_moments(values: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations of the known values, summed around `near` to avoid cancellation."""
    total, squares = np.zeros((2, values.shape[1]))
    known = np.full(values.shape[1], len(values))
    for rows in row_blocks(values):
        block = values[rows] - near
        block_total = block.sum(axis=0)
        if np.isnan(block_total).any():
            known -= np.isnan(block).sum(axis=0)
            block_total = np.nan_to_num(block, copy=False).sum(axis=0)
        total += block_total
        squares += np.einsum("ij,ij->j", block, block)
    shift = total / np.maximum(known, 1)
    variance = np.maximum(squares / np.maximum(known, 1) - shift**2, 0)
    return (near + shift).astype(values.dtype), np.sqrt(variance).astype(values.dtype)
