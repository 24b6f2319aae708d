"""Numbers such as 9999 and -999, which stand for a missing value."""

from itertools import compress

import numpy as np

# From the outside in.
SENTINELS = (9999999, 999999, 99999, 9999.9, 9999, 999.99, 999.9, 999, -99999, -9999, -999, -99, -9, -1)


def find_sentinels(values: np.ndarray) -> list[float]:
    """The sentinels that lie clearly apart from a column's other values. 999 days among 3,000 are real."""
    found = []
    values = values[np.isfinite(values)]
    for code in compress(SENTINELS, np.isin(SENTINELS, values)):
        rest = values[values != code]
        if len(np.unique(rest)) > 1 and _is_apart(code, len(values) - len(rest), rest):
            found.append(code)
            values = rest
    return found


def _is_apart(code: float, repeats: int, rest: np.ndarray) -> bool:
    if code == -1:
        return bool(rest.min() >= 2)  # next to 0 or 1 it is a value: a loss, or the day before
    if code == -9:
        return bool(rest.min() >= 0)
    return bool((rest / code).max() < (0.95 if repeats >= 3 else 2 / 3))
