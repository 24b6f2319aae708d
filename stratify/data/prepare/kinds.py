"""What an omic's values are, which decides how they are prepared."""

import re

import numpy as np

from stratify.data.matrix import MAX_SCORE
from stratify.data.prepare.shape import is_skewed, looks_unlogged, unit_factor
from stratify.errors import InputError

KINDS = ("counts", "linear", "log", "binary", "continuous")
ALIASES = {"count": "counts", "logged": "log", "mutation": "binary"}
ALIASES |= dict.fromkeys(("tpm", "fpkm"), "linear")
ALIASES |= dict.fromkeys(("beta", "methylation", "zscore", "copy_number"), "continuous")
UNLOGGED = ("counts", "linear")
EXPRESSION = (*UNLOGGED, "log")

LOG_MAXIMUM = 100.0  # no logarithm passes this, so above it any skew shows that none was taken
# Standard deviation of log2 depth. It stays well below this in tables that are already normalised.
UNEVEN_DEPTH = 0.75
GENOMIC_NAME = re.compile(
    r"mutation|(\b|_)(mut|snv|s?cn[av]?)(\b|_)|copy.?number|gistic", flags=re.IGNORECASE
)
METHYLATION_NAME = re.compile(r"methyl|(\b|_)(meth|betas?)(\b|_)", flags=re.IGNORECASE)


def check_kind(kind: str, omic: str) -> str:
    name = ALIASES.get(str(kind).lower(), str(kind).lower())
    if name not in KINDS:
        raise InputError(f"The kind {kind!r} of {omic} is not known. Choose from {', '.join(KINDS)}.")
    return name


def detect_kind(sample: np.ndarray, low: np.ndarray, high: np.ndarray, omic: str, source: str) -> str:
    """Decide from a sample of patients (rows) and from every feature's range over all patients."""
    minimum, maximum = low.min(), high.max()
    whole = _whole(high) and _whole(low) and _whole(sample)
    genomic = bool(GENOMIC_NAME.search(omic))
    if whole and minimum >= 0 and (maximum <= 1 or (maximum <= 3 and np.mean(sample > 1) < 0.01)):
        return "binary"
    if genomic:
        return "continuous"
    if whole and minimum >= 0:
        if MAX_SCORE < maximum <= LOG_MAXIMUM and (_uneven_depth(sample) or _unlogged(sample, high, omic)):
            return "counts"
        return "counts" if maximum > LOG_MAXIMUM else "continuous"
    if maximum <= LOG_MAXIMUM:
        if minimum > -maximum / 4 and _unlogged(sample, high, omic):
            return "counts" if _uneven_depth(sample) else "linear"
        # log(x + 0.001) has a negative floor, which many features reach.
        floored = minimum >= 0 or np.count_nonzero(low == minimum) > max(1, 0.05 * len(low))
        return "log" if floored and maximum > 1 and not whole else "continuous"

    gaps = np.isnan(sample)
    values = sample[~gaps] if gaps.any() else sample
    skewed = is_skewed(values)
    if minimum >= 0 or np.count_nonzero(values < 0) <= 0.1 * values.size:
        if (skewed or minimum >= 0) and _uneven_depth(sample):
            return "counts"
        return "linear" if skewed else "continuous"
    # Centred values, or z-scores with a few extreme ones.
    if not skewed or minimum < -maximum / 4 or np.mean(np.abs(values) > 20) < 0.01:
        return "continuous"
    raise InputError(
        f"{source}: it is unclear whether these values need a logarithm. They run from {minimum:.4g} to "
        f"{maximum:.4g}, and are skewed like expression, but often negative. "
        f"State the kind, as in kinds={{'{omic}': 'continuous'}} (data.kinds.{omic}=continuous on the "
        f"command line); the kinds are {', '.join(KINDS)}."
    )


def _whole(values: np.ndarray) -> bool:
    return not (np.abs(values - np.rint(values)) > 0).any()


def _unlogged(sample: np.ndarray, high: np.ndarray, omic: str) -> bool:
    return not METHYLATION_NAME.search(omic) and looks_unlogged(sample, high)


def _uneven_depth(sample: np.ndarray) -> bool:
    """Whether patients differ in depth as raw counts do: estimated or rescaled counts are not whole."""
    logs = np.log2(np.maximum(sample, 0) * unit_factor(sample) + 1)
    if (gaps := np.isnan(logs)).any():
        np.copyto(logs, np.nansum(logs, axis=0) / np.maximum((~gaps).sum(axis=0), 1), where=gaps)
    level = logs.mean(axis=0)
    abundant = level >= level.mean()
    return bool(np.std(logs @ abundant.astype(logs.dtype)) / abundant.sum() > UNEVEN_DEPTH)
