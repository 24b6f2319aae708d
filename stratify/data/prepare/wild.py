"""Wild values: single cells, far from all others, that would otherwise decide distances and risks."""

import numpy as np

from stratify.data.matrix import row_blocks
from stratify.data.prepare.statistics import sorted_columns

TAIL = 0.02  # the share of patients at each end who lie outside a feature's usual range
MARGIN = 2  # usual ranges beyond the ends. For normal values, the cap lies 10 standard deviations out
LONE_FOLD = 3


def caps(values: np.ndarray) -> np.ndarray | None:
    """The (2, p) lower and upper caps of (n, p) values without gaps. None if no feature has a usual range."""
    tail = min(max(1, int(TAIL * len(values))), (len(values) - 1) // 2)
    ends = np.concatenate([block[:, [tail, -1 - tail]] for block in sorted_columns(values)]).T
    ranges = ends[1] - ends[0]
    if not ranges.any():
        return None
    # A rare amplification, or a gene that a small subtype turns on, is judged by the omic's wider ranges.
    margins = MARGIN * np.maximum(ranges, np.quantile(ranges[ranges > 0], 0.75))
    return np.stack([ends[0] - margins, ends[1] + margins])


def count_wild(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The (p,) numbers of values beyond the (2, p) limits."""
    counts = np.zeros(values.shape[1], dtype=np.int64)
    for rows in row_blocks(values):
        if (wild := (values[rows] < limits[0]) | (values[rows] > limits[1])).any():
            counts += wild.sum(axis=0)
    return counts


def capping_notes(counts: dict[str, int]) -> list[str]:
    """One note on the numbers of capped values, given by file."""
    capped = ", ".join(f"{n:,} in {source}" for source, n in counts.items() if n)
    return [f"Wild values, far outside their feature's usual range, were capped: {capped}."] if capped else []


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
