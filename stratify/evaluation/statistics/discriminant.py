"""Linear discriminants of subtypes, judged on patients whom they have not seen."""

import numpy as np

FOLDS = 5
SHRINKAGE = 0.01  # of the mean variance, for calls that are the same throughout a subtype


def stratified_folds(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(FOLDS, n) masks that share out each subtype evenly."""
    return np.lexsort((rng.random(len(codes)), codes)).argsort() % FOLDS == np.arange(FOLDS)[:, None]


def held_out_likelihoods(
    points: np.ndarray, codes: np.ndarray, k: int, rng: np.random.Generator
) -> np.ndarray:
    """The (n, k) log-likelihood of each subtype for centred (n, d) points, up to a constant for each patient."""
    likelihoods = np.zeros((len(points), k))
    if len(points) < FOLDS or not points.size:
        return likelihoods
    ridge = SHRINKAGE * points.var(0).mean() * np.eye(points.shape[1])
    for held_out in stratified_folds(codes, rng):
        members = np.eye(k)[codes[~held_out]]
        centres = members.T @ points[~held_out] / members.sum(0).clip(1)[:, None]
        residuals = points[~held_out] - members @ centres
        weights = np.linalg.solve(residuals.T @ residuals / len(residuals) + ridge, centres.T)
        likelihoods[held_out] = points[held_out] @ weights - (centres.T * weights).sum(0) / 2
    return likelihoods
