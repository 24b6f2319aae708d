"""Tell whether new values are on the scale of the training values, one patient at a time."""

from dataclasses import dataclass

import numpy as np

from stratify.data.prepare.kinds import LOG_MAXIMUM, UNLOGGED

MAX_FOLD = 5  # halfway, or so, to the next unit
MIN_FEATURES = 10


@dataclass(frozen=True)
class TrainingScale:
    """The range of the values as given, and each feature's median and spread after any logarithm."""

    kind: str
    minimum: float
    maximum: float
    median: np.ndarray
    spread: np.ndarray
    unit_factor: float


def off_scale(values: np.ndarray, training: TrainingScale) -> np.ndarray:
    """Mark the rows that no patient on the training scale would give, however unusual the tumour."""
    known = ~np.isnan(values)
    n_known = np.maximum(known.sum(axis=1), 1)
    low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)

    def share(condition: np.ndarray) -> np.ndarray:
        return np.count_nonzero(condition, axis=1) / n_known

    if training.kind in UNLOGGED:
        return _logged_or_in_another_unit(values, known, training) | (share(values < 0) > 0.3)
    if training.kind == "binary":
        return share((values < 0) | (values > 2 * training.maximum) | (values % 1 > 0)) > 0.2

    within_unit = (low >= 0) & (high <= 1)
    if training.minimum >= 0 and training.maximum <= 1:
        return share((values < -0.1) | (values > 1.5)) > 0.2
    size = max(training.maximum, -training.minimum)
    unlogged = (high > max(LOG_MAXIMUM, 4 * size)) & (share(values > size) > 0.02)
    fractions = (
        within_unit & (share(known & (np.abs(training.median - 0.5) > 1)) > 0.5) & (n_known >= MIN_FEATURES)
    )
    centred = (training.minimum >= 0) & (share(values < -0.01 * size) > 0.3)
    margin = 3 * np.sqrt(np.mean(training.spread**2))
    above, below = share(values > training.median + margin), share(values < training.median - margin)
    shifted = (np.maximum(above, below) > 0.8) & (n_known >= MIN_FEATURES)
    return unlogged | fractions | centred | shifted


def _logged_or_in_another_unit(values: np.ndarray, known: np.ndarray, training: TrainingScale) -> np.ndarray:
    """Compare each row with the median training patient, on the features that the row has."""
    values = np.fmax(values, 0) * training.unit_factor
    usual = known * np.exp2(training.median)
    high, usual_high, n_known = values.max(axis=1), usual.max(axis=1), known.sum(axis=1)
    off = (high < 2 * np.log2(1 + training.maximum * training.unit_factor)) & (high < usual_high / 10)

    # In a small unit, logarithms are no smaller than the values. They are still far flatter.
    peak = high * n_known / np.maximum(values.sum(axis=1), 1e-30)
    usual_peak = usual_high * n_known / np.maximum(usual.sum(axis=1), 1e-30)
    off |= (training.maximum <= LOG_MAXIMUM or training.unit_factor > 1) & (usual_peak > 2 * peak**2)

    if training.kind == "linear":  # counts are scaled to their library size, in any unit
        abundant = known & (training.median >= np.median(training.median))
        n_abundant = abundant.sum(axis=1)
        # One dominant feature lowers all the others of a table per million, but another unit moves the total too.
        total, usual_total = values.sum(axis=1), usual.sum(axis=1)
        for beyond, moved in (
            (values > MAX_FOLD * usual, total > 2 * usual_total),
            (values + 1 < usual / MAX_FOLD, total < usual_total / 2),
        ):
            most = (beyond & abundant).sum(axis=1) > 0.6 * n_abundant
            off |= most & moved & (n_abundant >= MIN_FEATURES)
    return off
