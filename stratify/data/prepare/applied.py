"""The record of preparing new patients."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Applied:
    """What was done to one table of a new cohort."""

    measured: np.ndarray  # (p,) marks the kept features that it has
    transform: str
    n_patients: int
    n_features_read: int
    n_filled: int = 0
    n_capped: int = 0
    empty: np.ndarray | None = None  # (p,) marks the kept features that none of its patients has a value for
    # With standardize=True: (p,) how far the cohort's mean lay from the training mean.
    offset: np.ndarray | None = None
