"""Each subtype against all other patients, in one clinical or 0/1 variable."""

import numpy as np
import pandas as pd
from scipy import special, stats


def contrast_shares(cases: np.ndarray, known: np.ndarray) -> dict[str, np.ndarray]:
    """The share of cases in and outside each subtype, given (..., K) counts of cases and of known patients.

    `effect` is their difference, and `p` is twice the smaller tail of Fisher's exact test.
    """
    all_cases, all_known = cases.sum(-1, keepdims=True), known.sum(-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        inside, outside = cases / known, (all_cases - cases) / (all_known - known)
    # Too few cases are too many others. SciPy's upper tail is much quicker than its lower one.
    more = inside > outside
    counted, total = np.where(more, cases, known - cases), np.where(more, all_cases, all_known - all_cases)
    p = np.minimum(2 * stats.hypergeom.sf(counted - 1, all_known, total, known), 1)
    effect = inside - outside
    return {
        "inside": inside,
        "outside": outside,
        "effect": effect,
        "p": np.where(np.isnan(effect), np.nan, p),
    }


def contrast_ranks(values: np.ndarray, codes: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """The median in and outside each of K subtypes, and the normal approximation of Wilcoxon's test.

    `effect` is the rank-biserial correlation, from -1 to 1.
    """
    n, ranks = len(values), stats.rankdata(values)
    sizes, excess = np.bincount(codes, minlength=k), np.bincount(codes, ranks - ranks.mean(), k)
    pairs = np.where((sizes > 0) & (sizes < n), sizes * (n - sizes), np.nan)
    z = excess / np.sqrt(pairs * ranks.var() / (n - 1))
    numbers = pd.Series(values)
    return {
        "inside": np.array([numbers[codes == code].median() for code in range(k)]),
        "outside": np.array([numbers[codes != code].median() for code in range(k)]),
        "effect": 2 * excess / pairs,
        "p": 2 * special.ndtr(-np.abs(z)),
    }
