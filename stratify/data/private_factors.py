"""A generated cohort whose subtypes no single omic's distances show."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort


def make_private_factor_cohort(
    n_patients: int = 200,
    n_subtypes: int = 4,
    *,
    n_features: Sequence[int] = (300, 200, 400),
    separation: float = 1.5,
    n_factors: int = 5,
    strength: float = 3.0,
    seed: int = 0,
) -> Cohort:
    """The first tenth of each omic's features carry the subtypes, and the rest factors private to that omic.

    `separation` and `strength` are the deviations of the subtypes' means and of the factors' loadings, against
    noise of deviation 1. The clinical table has the subtype as `label`.
    """
    rng = np.random.default_rng(seed)
    subtypes = rng.permutation(n_patients) % n_subtypes
    patients = pd.Index([f"P{number:05d}" for number in range(1, n_patients + 1)])
    omics = {}
    for position, width in enumerate(n_features, 1):
        shared = rng.normal(0, separation, (n_subtypes, width // 10))[subtypes]
        loadings = rng.normal(0, strength, (n_factors, width - width // 10))
        private = rng.normal(size=(n_patients, n_factors)) @ loadings
        values = np.hstack([shared, private]) + rng.normal(size=(n_patients, width))
        omics[f"omic{position}"] = pd.DataFrame(values, patients).add_prefix(f"omic{position}_")
    clinical = pd.DataFrame({"label": subtypes + 1}, patients)
    return Cohort(omics, clinical, kinds=dict.fromkeys(omics, "continuous"))
