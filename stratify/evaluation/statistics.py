"""Tests of one variable against groups of patients."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

RANDOM_TABLES = (999, 9000)  # the second round runs only for a small p
MAX_SIMULATED_CELLS = 2_000_000


class Association(NamedTuple):
    """`strength` lies in 0..1: Cramér's V for a table, the correlation ratio eta for numbers."""

    test: str
    statistic: float
    p: float
    strength: float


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
    return Association("Fisher, simulated", statistic, _simulated_fisher(table, seed), strength)


def _simulated_fisher(table: np.ndarray, seed: int) -> float:
    margins = stats.random_table(table.sum(1), table.sum(0), seed=seed)
    log_factorial = special.gammaln(np.arange(table.sum() + 1) + 1)
    threshold = log_factorial[table].sum() * (1 - 1e-12)  # the larger this sum, the less likely a table
    hits = done = 0
    for size in RANDOM_TABLES:
        if done and (hits >= 10 or size * table.size > MAX_SIMULATED_CELLS):
            break
        hits += int((log_factorial[margins.rvs(size).astype(int)].sum((1, 2)) >= threshold).sum())
        done += size
    return (hits + 1) / (done + 1)


def cramers_v(table: np.ndarray) -> float:
    """Cramér's V, less the part that chance gives a table of this size."""
    n, (rows, columns) = table.sum(), table.shape
    expected = stats.contingency.expected_freq(table)
    chance = (rows - 1) * (columns - 1) / (n - 1)
    excess, most = ((table - expected) ** 2 / expected).sum() / n - chance, min(rows, columns) - 1 - chance
    return float(np.sqrt(np.clip(excess / most, 0, 1))) if most > 1e-9 else 0.0


def compare_numbers(values: np.ndarray, codes: np.ndarray, *, ranks: bool) -> Association:
    """One-way ANOVA, or Kruskal-Wallis on ranks. Strength is corrected for chance."""
    values = stats.rankdata(values) if ranks else values
    values = values - values.mean()
    sizes = np.bincount(codes)
    sums, sizes = np.bincount(codes, values)[sizes > 0], sizes[sizes > 0]
    share = min(float((sums**2 / sizes).sum() / (values @ values)), 1 - 1e-15)
    between, within = len(sizes) - 1, len(values) - len(sizes)
    strength = max(0, 1 - (1 - share) * (len(values) - 1) / within) ** 0.5
    if ranks:
        statistic = (len(values) - 1) * share
        return Association("Kruskal-Wallis", statistic, float(special.chdtrc(between, statistic)), strength)
    statistic = share / between / ((1 - share) / within)
    return Association("ANOVA", statistic, float(special.fdtrc(between, within, statistic)), strength)


def agreement(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """How well two labellings, given as codes, agree."""
    from sklearn import metrics

    return {
        "ari": float(metrics.adjusted_rand_score(first, second)),
        "nmi": float(metrics.normalized_mutual_info_score(first, second)),
        "fowlkes_mallows": float(metrics.fowlkes_mallows_score(first, second)),
    }
