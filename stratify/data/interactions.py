"""Generated cohorts whose subtypes and risk no linear model finds."""

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort


def make_interaction_cohort(
    n_patients: int = 800, *, n_features: tuple[int, ...] = (60, 40), noise: float = 0.5, seed: int = 0
) -> Cohort:
    """Three pathways are each on or off, and shape a fifth of every omic's features; the other features are noise.

    The label says whether the first two pathways agree. The log hazard is 3 higher when they do, and 1.5 higher
    when the last two do. So no feature, and no sum of features, tells of either.
    """
    rng = np.random.default_rng(seed)
    patients = pd.Index([f"P{number:05d}" for number in range(n_patients)])
    active = rng.choice([-1.0, 1.0], (n_patients, 3))
    omics = {}
    for number, width in enumerate(n_features, 1):
        values = rng.normal(size=(n_patients, width))
        shaped = 3 * (width // 5)
        values[:, :shaped] = noise * values[:, :shaped] + active[:, np.arange(shaped) % 3] * rng.normal(
            size=shaped
        )
        omics[f"omic{number}"] = pd.DataFrame(values, patients).add_prefix(f"omic{number}_")
    agree = active[:, 0] == active[:, 1]
    log_hazard = 3.0 * agree + 1.5 * (active[:, 1] == active[:, 2])
    death, censoring = rng.exponential(4000 * np.exp(-log_hazard)), rng.uniform(0, 6000, n_patients)
    clinical = {
        "label": np.where(agree, "concordant", "discordant"),
        "time": np.minimum(death, censoring),
        "event": death < censoring,
    }
    return Cohort(omics, pd.DataFrame(clinical, patients))
