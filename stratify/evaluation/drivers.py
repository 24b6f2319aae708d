"""Compare what drives the subtypes of several cohorts."""

from collections.abc import Mapping
from itertools import product

import pandas as pd


def top_feature_overlap(importances: Mapping[str, pd.DataFrame], top: int = 100) -> pd.DataFrame:
    """How many of each omic's `top` features every two cohorts share.

    `importances` maps a cohort's name to its `feature_importance` table. Features without any
    importance are not counted among the top. `by_chance` is the overlap of random choices of the same sizes.
    """
    lists = {
        (cohort, omic): (
            set(rows[rows["importance"] > 0].nlargest(top, "importance")["feature"]),
            set(rows["feature"]),
        )
        for cohort, table in importances.items()
        for omic, rows in table.groupby("omic")
    }
    rows, order = [], list(importances)
    for (first, omic), (second, other) in product(lists, repeat=2):
        if omic == other and order.index(first) < order.index(second):
            (top_a, all_a), (top_b, all_b) = lists[first, omic], lists[second, omic]
            chance = len(all_a & all_b) * len(top_a) / len(all_a) * len(top_b) / len(all_b)
            shared = len(top_a & top_b)
            rows.append((omic, first, second, shared, chance, shared / max(len(top_a | top_b), 1)))
    return pd.DataFrame(rows, columns=["omic", "first", "second", "shared", "by_chance", "jaccard"])
