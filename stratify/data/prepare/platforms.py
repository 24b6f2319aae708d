"""Values from another platform: telling them by their distribution, and moving each patient by rank."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, TypeAlias

import numpy as np

from stratify.errors import InputError

Standardize: TypeAlias = bool | Literal["patient"]

BY_PATIENT = 'standardize="patient" (standardize=patient on the command line)'
MIN_TO_RANK, MIN_TO_COMPARE = 10, 50  # features
# Shares of the variance that lie between features. Expression has over 0.6, and z-scores have none.
WITH_LEVELS, CENTRED = 0.5, 0.2
# In standard deviations of all of a patient's values. Another cancer on the same platform stays under 0.17 in
# shape and 0.9 in shift, and arrays differ from sequencing by over 0.3 in shape.
MAX_SHAPE, MAX_SHIFT = 0.22, 1.0
_NORMAL_SCORES = np.array([NormalDist().inv_cdf((i + 0.5) / 8) for i in range(8)])


def checked_standardize(option: object) -> Standardize:
    if option not in (False, True, "patient"):
        raise InputError(f"standardize={option} is not known. Choose from false, patient and true.")
    return "patient" if option == "patient" else bool(option)


@dataclass(frozen=True)
class Reference:
    """The values of a typical training patient, as a mixture of one normal distribution for each feature."""

    mean: np.ndarray  # (p,) after any logarithm
    spread: np.ndarray
    low: float
    high: float

    def to_training_scale(self, values: np.ndarray) -> np.ndarray:
        """Quantile normalisation of each of the (n, p) patients alone, over the features that it has."""
        draws = self.mean[:, None] + self.spread[:, None] * (_NORMAL_SCORES / _NORMAL_SCORES.std())
        order = draws.argsort(axis=None)
        pooled, features = draws.ravel()[order].clip(self.low, self.high), order // draws.shape[1]
        moved = np.full_like(values, np.nan)
        for row, result in zip(values, moved, strict=True):
            known = ~np.isnan(row)
            by_rank = pooled[known[features]].reshape(-1, draws.shape[1]).mean(axis=1)
            _, ranks, ties = np.unique(row[known], return_inverse=True, return_counts=True)
            result[known] = (np.add.reduceat(by_rank, ties.cumsum() - ties) / ties)[ranks]
        return moved

    def level_share(self, features: np.ndarray) -> float:
        """The share of the variance that lies between the marked features."""
        between = self.mean[features].var()
        return float(between / (between + np.mean(self.spread[features] ** 2)))

    def is_another_platform(self, values: np.ndarray) -> bool:
        """Whether most of these patients' values are distributed unlike those of any tumour on the platform.

        A tumour changes which features are high, and a platform changes the range of them all.
        """
        features = ~np.isnan(values).all(axis=0)
        if self.high <= 1:  # fractions are on one scale on every platform
            return False
        if features.sum() < MIN_TO_COMPARE or self.level_share(features) < WITH_LEVELS:
            return False
        moved = self.to_training_scale(values)
        change, unit = values - moved, np.maximum(np.nanstd(moved, axis=1), 1e-12)
        excess = np.maximum(
            np.nanstd(change, axis=1) / MAX_SHAPE, np.abs(np.nanmean(change, axis=1)) / MAX_SHIFT
        )
        # A few patients may be extreme ones, and a few features may move together.
        allowance = 1 + 2.5 / len(values) + MIN_TO_COMPARE / features.sum()
        return bool(np.median(excess / unit) > allowance)

    def why_not_ranks(self, values: np.ndarray) -> str | None:
        """Ranks in a patient mostly tell which features are abundant: both sides must be centred, or neither."""
        features = ~np.isnan(values).all(axis=0)
        trained = self.level_share(features)
        if trained > WITH_LEVELS and np.mean(self.mean[features] < 0) < 0.1:
            negative = np.count_nonzero(values < 0) / np.count_nonzero(~np.isnan(values))
            if 0.3 < negative < 0.7 and _level_share(values[:, features]) < WITH_LEVELS:
                return "its features are centred, as z-scores are, and the training features were not"
        if trained < CENTRED and _level_share(self.to_training_scale(values)[:, features]) > WITH_LEVELS:
            return "the training features were centred, as z-scores are, and its features are not"
        return None


def _level_share(values: np.ndarray) -> float:
    """The share of the variance that lies between the columns; 0 where too few patients can show it."""
    within = np.nanvar(values, axis=0).mean() * len(values) / max(len(values) - 1, 1)
    return float(1 - within / max(np.nanvar(values), 1e-12)) if len(values) >= 5 else 0.0
