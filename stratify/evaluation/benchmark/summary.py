"""Condense a benchmark's tidy table in the ways that the iCluF and SCFA papers do."""

import numpy as np
import pandas as pd

from stratify.evaluation.statistics import SIGNIFICANCE

EVIDENCE_CAP = 4
ALL_OMICS = "all"
# The columns of the tidy table. `k` is what was asked for: a number, auto, labels or all_labels.
COLUMNS = {
    "method": "object",
    "cohort": "object",
    "omics": "object",
    "k": "object",
    "seed": "Int64",
    "split": "Int64",
    "patients": "Int64",
    "subtypes": "Int64",
    "ari": "float64",
    "fowlkes_mallows": "float64",
    "silhouette": "float64",
    "logrank_p": "float64",
    "logrank_p_asymptotic": "float64",
    "c_index": "float64",
    "c_index_clinical": "float64",
    "cox_p": "float64",
    "balanced_accuracy": "float64",
    "seconds": "float64",
    "caveat": "object",
    "error": "object",
}
_SETTING = ["method", "omics", "k"]


def tidy_table(rows: list[dict]) -> pd.DataFrame:
    """A row for each cell. A risk model or a classifier has no K, and its `k` is empty."""
    filled = [{"omics": ALL_OMICS, **row, "k": str(row.get("k") or "")} for row in rows]
    return pd.DataFrame(filled, columns=list(COLUMNS)).astype(COLUMNS)


def by_cohort(table: pd.DataFrame) -> pd.DataFrame:
    """Means over seeds and splits. `significant` is the share of them with p below 0.05."""
    p = table["logrank_p"].fillna(table["cox_p"])
    evidence = -np.log10(p.clip(lower=1e-300))
    scores = table.assign(
        minus_log10_p=evidence.abs(),
        capped=evidence.abs().clip(upper=EVIDENCE_CAP),
        significant=p.lt(SIGNIFICANCE).astype(float).where(p.notna()),
        scored=table["error"].isna(),
        failed=table["error"].notna(),
    )
    means = [
        "ari",
        "minus_log10_p",
        "capped",
        "significant",
        "c_index",
        "c_index_clinical",
        "balanced_accuracy",
        "seconds",
    ]
    groups = scores.groupby([*_SETTING, "cohort"], sort=False)
    return groups.agg({**dict.fromkeys(means, "mean"), "scored": "sum", "failed": "sum"}).reset_index()


def summarize(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each method and K, in which every cohort counts once, and one for all the fixed K together.

    `ari_difference` is a method's ARI less the first method's, over the cohorts that both have.
    """
    cohorts = by_cohort(table)
    is_first, keys = cohorts["method"] == cohorts["method"].iloc[0], ["omics", "k", "cohort"]
    first = cohorts[keys].merge(cohorts[is_first], "left", keys)["ari"]
    cohorts["ari_difference"] = (cohorts["ari"] - first).mask(is_first)
    cohorts["cohort"] = cohorts["cohort"].where(cohorts["scored"] > 0)
    fixed = cohorts[cohorts["k"].str.isdigit()]
    if fixed["k"].nunique() > 1:
        cohorts = pd.concat([cohorts, fixed.assign(k=name_fixed_ks(fixed["k"]), ari_difference=np.nan)])
    summary = cohorts.groupby(_SETTING, sort=False).agg(
        cohorts=("cohort", "nunique"),
        mean_ari=("ari", "mean"),
        ari_difference=("ari_difference", "mean"),
        ari_difference_se=("ari_difference", "sem"),
        tests=("significant", "count"),
        significant=("significant", lambda shares: shares.sum(min_count=1)),
        median_minus_log10_p=("minus_log10_p", "median"),
        mean_capped_minus_log10_p=("capped", "mean"),
        mean_c_index=("c_index", "mean"),
        median_c_index=("c_index", "median"),
        mean_c_index_clinical=("c_index_clinical", "mean"),
        mean_balanced_accuracy=("balanced_accuracy", "mean"),
        median_seconds=("seconds", "median"),
        failed=("failed", "sum"),
    )
    order = {k: place for place, k in enumerate(cohorts["k"].unique())}
    return summary.reset_index().sort_values(
        "k", key=lambda k: k.map(order), kind="stable", ignore_index=True
    )


def name_fixed_ks(ks: pd.Series) -> str:
    """'2 to 5', or '2, 4' where they are not a range."""
    values = sorted(set(map(int, ks)))
    if len(values) > 2 and values[-1] - values[0] + 1 == len(values):
        return f"{values[0]} to {values[-1]}"
    return ", ".join(map(str, values))
