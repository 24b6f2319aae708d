"""What the shape of non-negative values says about them, whatever their unit."""

import numpy as np

from stratify.data.prepare.statistics import column_moments

# Of `_dispersion`, which is 1 for equal values, 2 for exponential ones and exp(sigma^2) for log-normal ones.
LONG_TAIL, VERY_LONG_TAIL, UNEQUAL_LEVELS = 2.0, 6.0, 1.5
# Of log spread on log mean: 0.5 for Poisson noise, 1 for fold changes, and about 0 after a logarithm.
MIN_SLOPE = 0.4
N_ABUNDANT, MIN_SKEW = 3, 0.5
SUM_TOLERANCE = 0.005
# Beside a median of 4, or in a table per million, the 1 of log2(x + 1) only damps the faintest values.
LARGE_MEDIAN, LARGE_TOTAL = 4.0, 1e5
FAINT_QUANTILE = 0.01
MAX_VALUES = 50_000


def is_skewed(values: np.ndarray) -> bool:
    """Whether clearly most of these known values lie below their mean."""
    return bool(np.count_nonzero(values < values.mean()) > 0.56 * values.size)


def looks_unlogged(sample: np.ndarray, high: np.ndarray) -> bool:
    """Whether patients (rows) hold shares of a whole, or have a long tail and noise that grows with the level.

    `high` is each feature's greatest value. Zeros do not count towards the tail: logged tables have many.
    """
    positive = _positive_values(sample)
    if not positive.size or np.count_nonzero(sample < 0) > 0.1 * sample.size:
        return False
    if is_skewed(positive) and _are_shares(sample):
        return True
    tail = _dispersion(positive)
    if tail < LONG_TAIL or _may_be_fractions(high, tail):
        return False
    return tail > VERY_LONG_TAIL or (_spread_grows_with_level(sample) and _leans_right(sample))


def _spread_grows_with_level(sample: np.ndarray) -> bool:
    mean, spread = column_moments(sample, np.zeros(sample.shape[1]))
    varied = (mean > 0) & (spread > 0)
    mean, spread = mean[varied], spread[varied]
    if len(mean) < 2 or _dispersion(mean) < UNEQUAL_LEVELS:
        return False
    # Abundant features weigh most, because log2(x + 1) leaves the faint ones nearly linear.
    (variance, covariance), _ = np.cov(np.log(mean), np.log(spread), aweights=mean**2, ddof=0)
    return bool(covariance > MIN_SLOPE * variance)


def _leans_right(sample: np.ndarray) -> bool:
    """Whether the most abundant features are skewed over the patients. A logarithm makes these symmetric first."""
    level = np.nan_to_num(sample).mean(axis=0)
    abundant = sample[:, np.argsort(level)[-N_ABUNDANT:]]
    centred = abundant - np.nanmean(abundant, axis=0)
    skews = np.nanmean(centred**3, axis=0) / np.maximum(np.nanstd(abundant, axis=0) ** 3, 1e-37)
    return bool(np.median(skews) > MIN_SKEW)


def unit_factor(sample: np.ndarray) -> float:
    """The factor that brings faint values up to 1, where log2(x + 1) would leave most values linear."""
    positive = _positive_values(sample)
    if not positive.size or 2 * np.count_nonzero(positive >= LARGE_MEDIAN) > positive.size:
        return 1.0
    if np.median(np.nansum(sample, axis=1)) >= LARGE_TOTAL:
        return 1.0
    return max(1.0, float(f"{1 / float(np.quantile(positive, FAINT_QUANTILE)):.2g}"))


def _positive_values(sample: np.ndarray) -> np.ndarray:
    """Of every feature, so that their order does not matter, in as few patients as are needed."""
    patients = sample[:: max(1, min(sample.size // MAX_VALUES, len(sample) // 10))]
    return patients[patients > 0]


def _dispersion(values: np.ndarray) -> float:
    """One plus the squared coefficient of variation."""
    return float(np.mean(np.square(values / values.mean())))


def _are_shares(sample: np.ndarray) -> bool:
    """Whether every patient sums to 1, 100 or another power of ten. Quantile-normalised logs have other sums."""
    if not (first := float(np.nansum(sample[0]))) > 0:
        return False
    whole = 10.0 ** round(np.log10(first))
    return all(abs(np.nansum(row) / whole - 1) < SUM_TOLERANCE for row in sample)


def _may_be_fractions(high: np.ndarray, tail: float) -> bool:
    """Whether 1, or 100, may be a bound, as it is for methylation, whose low values are skewed too."""
    ceiling = 1 if high.max() <= 1 else 100
    if np.count_nonzero(high == ceiling) == 1:  # divided by the greatest value
        return False
    is_crowded = np.count_nonzero(high > 0.7 * ceiling) >= np.clip(len(high) // 20, 3, 5)
    return bool(is_crowded or (tail < VERY_LONG_TAIL and ceiling == 1 and high.max() > 0.25))
