"""The figures on robustness in docs/benchmarks.md that `task=benchmark` does not give.

python scripts/subtype_accuracy.py, with the cohorts in $STRATIFY_SHARED/cohorts.
"""

import os
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import stratify
from stratify.data.cohort import Cohort

LABELLED = ["acc", "esca", "sarc", "thym", "uvm", "brca_jive", "kidney"]
DRAWS = 30


def read(name: str) -> Cohort:
    return stratify.read_cohort(Path(os.environ["STRATIFY_SHARED"], "cohorts", name))


def known_labels(cohort: Cohort) -> pd.Series:
    assert cohort.clinical is not None
    return cohort.clinical["label"].dropna()


def ari(cohort: Cohort, labels: pd.Series) -> float:
    known = known_labels(cohort)
    return adjusted_rand_score(known, labels[known.index])


def known_k(cohort: Cohort) -> int:
    return min(known_labels(cohort).nunique(), 5)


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
