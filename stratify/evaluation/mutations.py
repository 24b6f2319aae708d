"""How often each 0/1 feature occurs in each subtype."""

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort
from stratify.evaluation.statistics import adjust_p, compare_counts

MAX_FEATURES = 200
MIN_CARRIERS = 3


def mutation_frequencies(cohort: Cohort, omics: list[str], groups: pd.Series, seed: int = 0) -> pd.DataFrame:
    """The share of carriers in each group, with a test of their difference, the most significant first.

    Only the commonest features are tested. They are chosen without a look at the groups, and a patient
    whose value is missing counts as untested.
    """
    levels = groups.cat.categories
    carriers = {name: (cohort.omics[name] > 0).sum() for name in omics}
    counts = pd.concat({name: total.reset_index(drop=True) for name, total in carriers.items()})
    rows = []
    for omic, place in counts[counts >= MIN_CARRIERS].nlargest(MAX_FEATURES).index:
        column = cohort.omics[omic].iloc[:, place]
        codes = groups.cat.codes.reindex(column.index, fill_value=-1).to_numpy()
        known = column.notna().to_numpy() & (codes >= 0)
        tested = np.bincount(codes[known], minlength=len(levels))
        carrying = np.bincount(codes[known & (column.to_numpy() > 0)], minlength=len(levels))
        table = np.stack([carrying, tested - carrying])[:, tested > 0]
        if table.shape[1] > 1 and table.sum(1).all():
            result = compare_counts(table, seed)
            shares = carrying / np.where(tested, tested, np.nan)
            rows.append((omic, column.name, carrying.sum(), *shares, result.strength, result.p))
    columns = ["omic", "feature", "carriers", *(f"share in {level}" for level in levels), "strength", "p"]
    frequencies = pd.DataFrame(rows, columns=columns)
    frequencies["p_adjusted"] = adjust_p(frequencies["p"])
    return frequencies.sort_values(["p", "strength"], ascending=[True, False], ignore_index=True)


def prognosis_groups(groups: pd.Series, survival: pd.DataFrame) -> pd.Series:
    """Pool the subtypes: "poor" ones had more events than expected, and the others are "good"."""
    poor = survival["events"] > survival["expected_events"]
    names = groups.astype(object).map(poor.map({False: "good", True: "poor"}).to_dict())
    return names.dropna().astype(pd.CategoricalDtype(["good", "poor"]))
