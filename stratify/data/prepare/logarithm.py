"""The logarithm of counts and of other unlogged expression."""

import numpy as np

from stratify.data.matrix import row_blocks


def library_shares(values: np.ndarray) -> np.ndarray:
    totals = sum(np.fmax(values[rows], 0).sum(axis=0, dtype=np.float64) for rows in row_blocks(values))
    return totals / np.sum(totals)


def library_sizes(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each patient's total, raised by the usual share of the features that are missing."""
    sizes = np.empty(len(values))
    for rows in row_blocks(values):
        sizes[rows] = np.fmax(values[rows], 0).sum(axis=1, dtype=np.float64)
        if (gaps := np.isnan(values[rows])).any():
            sizes[rows] /= np.maximum(1 - gaps @ shares, 1e-6)
    return np.where(sizes > 0, sizes, 1)


def log_in_place(values: np.ndarray, factors: np.ndarray | float) -> None:
    """log2(factor * x + 1), with one factor for all rows or one for each."""
    factors = np.broadcast_to(factors, len(values))
    for rows in row_blocks(values):
        block = values[rows]
        if (factors[rows] != 1).any():
            block *= factors[rows, None].astype(np.float32)
        np.maximum(block, 0, out=block)
        block += 1
        np.log2(block, out=block)
