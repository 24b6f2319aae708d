"""Tell whether new values are on the scale of the training values, one patient at a time."""

from dataclasses import dataclass

import numpy as np

from stratify.data.prepare.kinds import LINEAR_MAXIMUM, UNLOGGED


@dataclass(frozen=True)
class TrainingScale:
    """The range of the values as given, and each feature's median and spread after any logarithm."""

    kind: str
    minimum: float
    maximum: float
    median: np.ndarray
    spread: np.ndarray


def off_scale(values: np.ndarray, training: TrainingScale) -> np.ndarray:
    """Mark the rows that no patient on the training scale would give, however unusual the tumour."""
    known = ~np.isnan(values)
    n_known = np.maximum(known.sum(axis=1), 1)
    low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)

    def share(condition: np.ndarray) -> np.ndarray:
        return np.count_nonzero(condition, axis=1) / n_known

    if training.kind in UNLOGGED:
        expected_high = np.exp2(np.where(known, training.median, 0).max(axis=1))
        logged = (high < 2 * np.log2(1 + training.maximum)) & (high < expected_high / 10)
        return logged | (share(values < 0) > 0.3)
    if training.kind == "binary":
        return share((values < 0) | (values > 2 * training.maximum) | (values % 1 > 0)) > 0.2

    within_unit = (low >= 0) & (high <= 1)
    if training.minimum >= 0 and training.maximum <= 1:
        return share((values < -0.1) | (values > 1.5)) > 0.2
    size = max(training.maximum, -training.minimum)
    unlogged = (high > max(LINEAR_MAXIMUM, 4 * size)) & (share(values > size) > 0.02)
    fractions = within_unit & (share(known & (np.abs(training.median - 0.5) > 1)) > 0.5) & (n_known >= 10)
    centred = (training.minimum >= 0) & (share(values < -0.01 * size) > 0.3)
    margin = 3 * np.sqrt(np.mean(training.spread**2))
    above, below = share(values > training.median + margin), share(values < training.median - margin)
    shifted = (np.maximum(above, below) > 0.8) & (n_known >= 10)
    return unlogged | fractions | centred | shifted
