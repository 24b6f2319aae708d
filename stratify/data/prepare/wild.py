"""Wild values: single cells, far from all others, that would otherwise decide distances and risks."""

import numpy as np

from stratify.data.matrix import row_blocks

TAIL = 0.02  # the share of patients at each end who lie outside a feature's usual range
MARGIN = 2  # usual ranges beyond the ends. For normal values, the cap lies 10 standard deviations out
LONE_FOLD = 3


def tail_size(n: int) -> int:
    """How many of n patients lie outside the usual range, at each end."""
    return min(max(1, int(TAIL * n)), (n - 1) // 2)


def caps(low: np.ndarray, high: np.ndarray) -> np.ndarray | None:
    """The (2, p) lower and upper caps, from the (p,) ends of the usual ranges. None if no feature has a range."""
    ranges = high - low
    if not ranges.any():
        return None
    # A rare amplification, or a gene that a small subtype turns on, is judged by the omic's wider ranges.
    margins = MARGIN * np.maximum(ranges, np.quantile(ranges[ranges > 0], 0.75))
    return np.stack([low - margins, high + margins])


def capped(
    values: np.ndarray, limits: np.ndarray | None, least: np.ndarray, greatest: np.ndarray, *, in_place: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The (n, p) values within their (2, p) limits, and how many of each feature's were not.

    Only the features whose `least` or `greatest` value is beyond a limit are read.
    """
    counts = np.zeros(values.shape[1], dtype=np.int64)
    if limits is None or not len(wild := np.flatnonzero((least < limits[0]) | (greatest > limits[1]))):
        return values, counts
    values = values if in_place else values.copy()
    for rows in row_blocks(values, len(wild)):
        block = values[rows, wild]
        values[rows, wild] = within = block.clip(*limits[:, wild])
        counts[wild] += (within != block).sum(axis=0)
    return values, counts


def capping_notes(counts: dict[str, int]) -> list[str]:
    """One note on the numbers of capped values, given by file."""
    listed = ", ".join(f"{n:,} in {source}" for source, n in counts.items() if n)
    return [f"Wild values, far outside their feature's usual range, were capped: {listed}."] if listed else []


def without_lone_extreme(
    sample: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some patients' values and each feature's range, less a value that is far larger in size than all others."""
    sizes = np.fmax(-low, high)
    column = int(sizes.argmax())
    own = np.abs(sample[:, column])
    others = max(np.delete(sizes, column).max(initial=0), own[own < sizes[column]].max(initial=0))
    if not 0 < LONE_FOLD * others < sizes[column] or np.count_nonzero(own == sizes[column]) > 1:
        return sample, low, high
    sample, low, high = sample.copy(), low.copy(), high.copy()
    sample[own == sizes[column], column] = np.nan
    low[column], high[column] = np.nanmin(sample[:, column]), np.nanmax(sample[:, column])
    return sample, low, high
