"""Tests of one variable against groups of patients."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from stratify.data.clinical.variables import Variable

MAX_LEVELS = 200
MIN_KNOWN = 5
RANDOM_TABLES = (999, 9000)  # the second round runs only for a small p
SIMULATED = "Fisher, simulated"
MAX_SIMULATED_CELLS = 2_000_000


class Association(NamedTuple):
    """`strength` lies in 0..1: Cramér's V for a table, the correlation ratio eta for numbers."""

    test: str
    statistic: float
    p: float
    strength: float


def associate(variable: Variable, groups: pd.Series, seed: int = 0) -> Association | str:
    """Test a variable against categorical groups, or say why it cannot be tested."""
    values = variable.values
    codes = groups.cat.codes.loc[values.index].to_numpy(np.int64)
    n_levels, n_groups = values.nunique(), len(np.unique(codes))
    if len(values) < max(MIN_KNOWN, n_groups + 1):
        return "too few values"
    if n_levels < 2:
        return "the same for all"
    if n_groups < 2:
        return "known in one subtype only"
    if variable.type == "numeric":
        numbers = values.to_numpy()
        skewed = not abs(stats.skew(numbers - numbers.mean())) < 1
        return compare_numbers(numbers, codes, ranks=skewed)
    if variable.type == "ordered":
        return compare_numbers(values.cat.codes.to_numpy(float), codes, ranks=True)
    if n_levels > min(MAX_LEVELS, len(values) / 2):
        return "too many levels"
    return compare_counts(count_table(values.cat.codes.to_numpy(), codes), seed)


def adjust_p(p: pd.Series | np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg adjusted p-values. Missing ones stay missing and do not count."""
    adjusted = np.array(p, dtype=float)
    known = ~np.isnan(adjusted)
    if known.any():
        adjusted[known] = stats.false_discovery_control(adjusted[known].clip(0, 1))
    return adjusted


def count_table(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The contingency table of two arrays of codes."""
    return stats.contingency.crosstab(first, second).count


def compare_counts(table: np.ndarray, seed: int = 0) -> Association:
    """Fisher's exact test for 2 x 2; otherwise chi-squared, or Fisher's by simulation for small counts."""
    expected = stats.contingency.expected_freq(table)
    statistic = float(((table - expected) ** 2 / expected).sum())
    strength = cramers_v(table)
    if table.shape == (2, 2):
        return Association("Fisher", statistic, float(stats.fisher_exact(table).pvalue), strength)
    if expected.min() >= 1 and (expected < 5).mean() <= 0.2:  # Cochran's rule
        df = (table.shape[0] - 1) * (table.shape[1] - 1)
        return Association("chi-squared", statistic, float(special.chdtrc(df, statistic)), strength)
    return Association(SIMULATED, statistic, _simulated_fisher(table, seed), strength)


def _simulated_fisher(table: np.ndarray, seed: int) -> float:
    """The share of random tables with these margins that are no more likely than this one.

    `stats.fisher_exact(method=MonteCarloMethod())` cannot stand in for this. It compares probabilities that
    underflow in a large table, which gives p = 1, and it fails if patients outnumber the simulated cells.
    """
    random_tables = stats.random_table(table.sum(1), table.sum(0), seed=seed)
    log_factorial = special.gammaln(np.arange(table.sum() + 1) + 1)
    threshold = log_factorial[table].sum() * (1 - 1e-12)  # the larger this sum, the less likely a table
    n_extreme = n_drawn = 0
    for size in RANDOM_TABLES:
        if n_drawn and (n_extreme >= 10 or size * table.size > MAX_SIMULATED_CELLS):
            break
        n_extreme += int((log_factorial[random_tables.rvs(size).astype(int)].sum((1, 2)) >= threshold).sum())
        n_drawn += size
    return (n_extreme + 1) / (n_drawn + 1)


def cramers_v(table: np.ndarray) -> float:
    """Cramér's V, less the part that chance gives a table of this size."""
    n, (rows, columns) = table.sum(), table.shape
    expected = stats.contingency.expected_freq(table)
    chance = (rows - 1) * (columns - 1) / (n - 1)
    phi_squared = ((table - expected) ** 2 / expected).sum() / n - chance
    largest = min(rows, columns) - 1 - chance
    return float(np.sqrt(np.clip(phi_squared / largest, 0, 1))) if largest > 1e-9 else 0.0


def compare_numbers(values: np.ndarray, codes: np.ndarray, *, ranks: bool) -> Association:
    """One-way ANOVA, or Kruskal-Wallis on ranks. Strength is corrected for chance."""
    samples = [values[codes == code] for code in np.unique(codes)]
    n, k = len(values), len(samples)
    if ranks:
        test, (statistic, p) = "Kruskal-Wallis", stats.kruskal(*samples)
        unexplained = 1 - statistic / (n - 1)
    else:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", stats.ConstantInputWarning)  # F is then infinite, and p is 0
            test, (statistic, p) = "ANOVA", stats.f_oneway(*samples)
        unexplained = (n - k) / (n - k + statistic * (k - 1))
    strength = np.clip(1 - unexplained * (n - 1) / (n - k), 0, 1) ** 0.5
    return Association(test, float(statistic), float(p), float(strength))


def agreement(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """How well two labellings, given as codes, agree."""
    from sklearn import metrics

    return {
        "ari": float(metrics.adjusted_rand_score(first, second)),
        "nmi": float(metrics.normalized_mutual_info_score(first, second)),
        "fowlkes_mallows": float(metrics.fowlkes_mallows_score(first, second)),
    }
