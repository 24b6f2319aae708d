"""Scores of calls against known labels."""

from statistics import NormalDist

import numpy as np
import pandas as pd

_Z = NormalDist().inv_cdf(0.975)
N_BINS = 10


def confusion(known: pd.Series, called: pd.Series, classes: pd.Index) -> pd.DataFrame:
    """Patients by known label (rows) and call (columns)."""
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (classes.get_indexer(known), classes.get_indexer(called)), 1)
    return pd.DataFrame(counts, classes.rename("label"), classes)


def balanced_accuracy(counts: pd.DataFrame, *, cross_validated: bool) -> tuple[float, float, float]:
    """The mean sensitivity of the classes that have patients, and its 95% interval.

    The variance is binomial with Agresti and Coull's pseudo-counts. Folds share training data, which doubles it.
    """
    sizes, right = counts.to_numpy().sum(1), np.diag(counts)
    sizes, right = sizes[sizes > 0], right[sizes > 0]
    extra = 2 / len(sizes)
    padded = (right + extra) / (sizes + 2 * extra)
    variance = (padded * (1 - padded) / (sizes + 2 * extra)).sum() / len(sizes) ** 2
    mean, margin = (right / sizes).mean(), _Z * np.sqrt(variance * (2 if cross_validated else 1))
    return float(mean), float(max(mean - margin, 0)), float(min(mean + margin, 1))


def kappa(counts: pd.DataFrame) -> float:
    """Cohen's kappa; 0 where labels and calls are all of one class."""
    shares = counts.to_numpy() / counts.to_numpy().sum()
    expected = shares.sum(0) @ shares.sum(1)
    return float((shares.trace() - expected) / (1 - expected)) if expected < 1 else 0.0


def calibration_bins(confidence: pd.Series, is_right: pd.Series) -> pd.DataFrame:
    """The patients, mean confidence and share of right calls, with Wilson's interval, in bins of equal width."""
    bins = np.minimum(confidence * N_BINS, N_BINS - 1).astype(int)
    table = pd.DataFrame({"predicted": confidence, "observed": is_right.astype(float)}).groupby(bins).mean()
    n, p = bins.value_counts().sort_index(), table["observed"]
    centre, margin = p + _Z**2 / (2 * n), _Z * np.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))
    lower, upper = ((centre + sign * margin) / (1 + _Z**2 / n) for sign in (-1, 1))
    return table.assign(lower=lower, upper=upper, patients=n).reset_index(drop=True)


def calibration_error(bins: pd.DataFrame) -> float:
    """The expected calibration error: the mean gap between confidence and the share of right calls."""
    return float(np.average((bins["predicted"] - bins["observed"]).abs(), weights=bins["patients"]))
