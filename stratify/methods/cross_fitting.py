"""Results for each patient from a fit that has not seen them."""

from collections.abc import Callable
from typing import TypeVar

import pandas as pd
from sklearn.base import clone

from stratify.data.cohort import Cohort
from stratify.data.leaks import refuse_outcome_values
from stratify.data.replicates import with_replicates
from stratify.errors import InputError
from stratify.methods.estimator import Estimator

Model = TypeVar("Model", bound=Estimator)
Result = TypeVar("Result")


def screened(cohort: Cohort) -> Cohort:
    """The cohort, ready to be split: it has no outcome among its features, and knows its replicates.

    Fits on its selections repeat neither search.
    """
    refuse_outcome_values(cohort)
    cohort = with_replicates(cohort)
    cohort.outcomes_checked = True
    return cohort


def cross_fit(
    model: Model,
    cohort: Cohort,
    folds: pd.Series,
    predict: Callable[[Model, Cohort], Result],
    progress: Callable[[str], None] | None = None,
) -> dict[int, Result]:
    """Refit `model`, preparation included, without each fold, and `predict` that fold's patients with it.

    `folds` gives each patient's fold, from 1. The results are keyed by fold.
    """
    results, n_folds = {}, folds.nunique()
    for fold in sorted(folds.unique().tolist()):
        if progress:
            progress(f"Refitting for fold {fold} of {n_folds}")
        try:
            fitted = clone(model).fit(cohort.select(folds.index[folds != fold]))
            results[fold] = predict(fitted, cohort.select(folds.index[folds == fold]))
        except InputError as error:
            raise InputError(f"Without the patients of fold {fold} of {n_folds}: {error}") from error
    if progress:
        progress("Scoring the held-out patients")
    return results
