"""Values from another platform: telling them by their distribution, and moving each patient by rank."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, TypeAlias

import numpy as np

from stratify.errors import InputError

Standardize: TypeAlias = bool | Literal["patient"]

BY_PATIENT = 'standardize="patient" (standardize=patient on the command line)'
MIN_TO_RANK, FEW_TO_RANK, MIN_TO_COMPARE = 10, 30, 50  # features
# Shares of the variance that lie between features. Expression has over 0.6, and z-scores have none.
WITH_LEVELS, CENTRED = 0.5, 0.2
MIN_NEGATIVE = 0.3  # of centred values. One subtype of a centred cohort has levels too, but of either sign
# In standard deviations of all of a patient's values. Another cancer on the same platform stays under 0.17 in
# shape and 0.9 in shift, and arrays differ from sequencing by over 0.3 in shape.
MAX_SHAPE, MAX_SHIFT = 0.22, 1.0
# The offsets of real platforms, as a share of the variance of all values. A patient beyond it stays unusual.
MAX_NOISE = 0.8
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
    is_logged_here: bool  # the unit of such values has been checked already

    def to_training_scale(self, values: np.ndarray) -> np.ndarray:
        """Move each of the (n, p) patients alone by rank, and give each feature its training spread.

        A platform adds an offset to every feature, which would swamp the steady ones. How much farther the patient
        lies from the training mean than training patients do gives the variance of those offsets.
        """
        moved = self._by_rank(values)
        for row in moved:
            known = ~np.isnan(row)
            mean, variance = self.mean[known], self.spread[known] ** 2
            excess = np.mean((row[known] - mean) ** 2) - variance.mean()
            noise = np.clip(excess, 1e-30, MAX_NOISE * (mean.var() + variance.mean()))
            row[known] = mean + (row[known] - mean) * np.sqrt(variance / (variance + noise))
        return moved

    def _by_rank(self, values: np.ndarray) -> np.ndarray:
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

    @property
    def is_centred(self) -> bool:
        return _level_share(self.mean, self.spread) < CENTRED

    def check_platform(self, values: np.ndarray, source: str, notes: list[str]) -> None:
        """Refuse patients whose values are distributed unlike those of any tumour on the training platform.

        A tumour changes which features are high, and a platform changes the range of them all.
        """
        shared = ~np.isnan(values).all(axis=0)
        if (
            shared.sum() < MIN_TO_COMPARE
            or _level_share(self.mean[shared], self.spread[shared]) < WITH_LEVELS
        ):
            return
        moved = self._by_rank(values)
        change, unit = values - moved, np.maximum(np.nanstd(moved, axis=1), 1e-12)
        shape, shift = np.nanstd(change, axis=1) / unit, np.abs(np.nanmean(change, axis=1)) / unit
        shift *= not self.is_logged_here
        # A few features may move together, and a few patients may be extreme ones.
        excess = np.median(np.maximum(shape / MAX_SHAPE, shift / MAX_SHIFT)) - MIN_TO_COMPARE / shared.sum()
        unlike = f"{source}: within each patient, the values are distributed unlike those of training."
        if excess > 1 + 2.5 / len(values):
            raise InputError(
                f"{unlike} They seem to come from another platform, and the results would be wrong. "
                f"Set {BY_PATIENT}, which moves each patient onto the training scale."
            )
        if excess > 1:
            notes.append(f"{unlike} If they come from another platform, set {BY_PATIENT}.")

    def check_ranks(self, values: np.ndarray, source: str, notes: list[str]) -> None:
        """Ranks in a patient mostly tell which features are abundant: both sides must be centred, or neither."""
        shared = ~np.isnan(values).all(axis=0)
        trained = _level_share(self.mean[shared], self.spread[shared])
        negative = np.count_nonzero(values < 0) / np.count_nonzero(~np.isnan(values))
        moved = self._by_rank(values)[:, shared]
        given = _level_share(np.nanmean(moved, 0), np.nanstd(moved, 0)) if len(values) >= 10 else 0
        if shared.sum() < MIN_TO_RANK:
            reason = f"ranks need {MIN_TO_RANK} of the model's features, and it has {shared.sum()}"
        elif trained < CENTRED and given > WITH_LEVELS and negative < MIN_NEGATIVE:
            reason = "the training features were centred, as z-scores are, and its features are not"
        elif (
            trained > WITH_LEVELS > given
            and MIN_NEGATIVE < negative < 1 - MIN_NEGATIVE
            and np.mean(self.mean[shared] < 0) < 0.1
        ):
            reason = "its features are centred, as z-scores are, and the training features were not"
        else:
            if shared.sum() < FEW_TO_RANK:
                notes.append(
                    f"Ranks over {shared.sum()} features cannot undo a platform's shift of each, which can move many "
                    f"patients of {source} into one subtype. For a whole cohort, prefer standardize=True."
                )
            if trained < CENTRED and len(values) < 10:
                notes.append(f"The training features were centred, so ranks apply only if {source} is too.")
            return
        raise InputError(
            f"{source} cannot be standardized patient by patient: {reason}. For a whole cohort with a mix of "
            "subtypes like that of training, set standardize=True."
        )

    def offset(self, mean: np.ndarray, spread: np.ndarray) -> np.ndarray | None:
        """How far a cohort with these moments lies from the training mean, in training units, up to a constant.

        None if that cannot be told: centred training data say nothing of where its features should lie.
        """
        varies = spread > 0
        if not varies.any():
            return None
        has_levels = _level_share(mean[varies], spread[varies]) > WITH_LEVELS
        if self.is_centred and has_levels and np.mean(mean[varies] < 0) < MIN_NEGATIVE:
            return None
        unit = np.median(self.spread[varies] / spread[varies])
        return (mean - mean[varies].mean()) * unit - (self.mean - self.mean[varies].mean())


def _level_share(mean: np.ndarray, spread: np.ndarray) -> float:
    """The share of the variance that lies between features with these moments."""
    return float(mean.var() / max(mean.var() + np.mean(spread**2), 1e-30))
