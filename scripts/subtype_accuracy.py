"""The figures on robustness in docs/benchmarks.md that `task=benchmark` does not give.

python scripts/subtype_accuracy.py, with the cohorts in $STRATIFY_SHARED/cohorts.
"""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from cohorts import LABELLED, known_k, labels_of, read
from sklearn.metrics import adjusted_rand_score

import stratify
from stratify.data.cohort import Cohort

DRAWS = 30


def ari(cohort: Cohort, labels: pd.Series) -> float:
    known = labels_of(cohort)
    return adjusted_rand_score(known, labels[known.index])


def robustness() -> pd.DataFrame:
    cohorts = [read(name) for name in LABELLED]
    methods = {"auto": stratify.Stratifier, "icluf": stratify.ICluF}
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            key: pd.DataFrame([robustness_on(cohort, method, rng) for cohort in cohorts]).mean()
            for key, method in methods.items()
        }
    )


def robustness_on(cohort: Cohort, method: Any, rng: np.random.Generator) -> dict[str, float]:
    k, patients = known_k(cohort), cohort.patients
    full = method(k).fit_predict(cohort)
    draws = []
    for _ in range(DRAWS):
        lacks = np.where(
            rng.random(len(patients)) < 0.3, rng.integers(len(cohort.omics), size=len(patients)), -1
        )
        omics = {
            name: table.loc[patients[lacks != i]] for i, (name, table) in enumerate(cohort.omics.items())
        }
        with_gaps = method(k).fit_predict(omics)[patients]
        draws.append([ari(cohort, with_gaps), adjusted_rand_score(lacks, with_gaps)])

    def seed_agreement(n_clusters: int | str) -> float:
        runs = [method(n_clusters, random_state=seed).fit_predict(cohort) for seed in range(5)]
        return float(np.mean([adjusted_rand_score(*pair) for pair in combinations(runs, 2)]))

    names = ["ARI, 30% lack an omic", "ARI with the omic lacked"]
    return {
        "ARI": ari(cohort, full),
        **dict(zip(names, np.mean(draws, axis=0), strict=True)),
        "ARI between seeds, known K": seed_agreement(k),
        "ARI between seeds, own K": seed_agreement("auto"),
    }


if __name__ == "__main__":
    print(robustness().round(3).to_string())
