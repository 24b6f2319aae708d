"""A clinical column that a model was trained on counts only in the patients whom it has not seen."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stratify.data.clinical.groups import as_groups, as_levels
from stratify.data.cohort import Cohort
from stratify.data.prepare.outcomes import SURVIVAL, column_or_empty, spelled_as
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics.association import agreement
from stratify.evaluation.statistics.classification import balanced_accuracy, confusion
from stratify.methods.subtype_model import SubtypeModel

LABEL = "label"


def trained_columns(cohort: Cohort, model: SubtypeModel | None) -> dict[str, pd.Series]:
    """This cohort's columns that the model was trained on, by the model's name for them.

    `label` counts among them if there are any, since it is often a copy of another column.
    """
    names = (
        []
        if model is None
        else [name for name in (*model.trained_on_, *model.pretrained_on_) if name != SURVIVAL]
    )
    columns = {name: column_or_empty(cohort, name) for name in ([*names, LABEL] if names else ())}
    return {name: column for name, column in columns.items() if len(column)}


def hiding_trained(cohort: Cohort, model: SubtypeModel | None) -> Cohort:
    """The cohort without the clinical values that the model is known to have learned from."""
    columns = trained_columns(cohort, model).values()
    if not columns or model is None or (seen := model.has_learned(cohort.patients, survival=False)) is None:
        return cohort
    assert cohort.clinical is not None
    hidden, names = copy(cohort), list({str(column.name) for column in columns})
    is_seen = cohort.clinical.index.isin(cohort.patients[seen])
    hidden.clinical = cohort.clinical.assign(**{name: cohort.clinical[name].mask(is_seen) for name in names})
    hidden.clinical = hidden.clinical.drop(
        columns=[name for name in names if hidden.clinical[name].isna().all()]
    )
    return hidden


def within(cohort: Cohort, options: EvidenceOptions) -> EvidenceOptions:
    """The options without the columns that `hiding_trained` has removed."""
    lists: dict[str, Any] = {
        option: [name for name in getattr(options, option) if len(column_or_empty(cohort, name))]
        for option in ("batch", "crosstabs", "kaplan_meier")
    }
    return replace(options, **lists)


def prediction_scores(column: pd.Series, predicted: pd.Series, *, cross_validated: bool) -> dict[str, Any]:
    """How well a head's calls or numbers match a column. Empty if too few patients have both."""
    predicted = predicted.dropna()
    if pd.api.types.is_float_dtype(predicted):
        known = pd.to_numeric(column, errors="coerce").reindex(predicted.index).dropna()
        if known.nunique() < 2:
            return {}
        errors = np.square(known - predicted[known.index]).mean()
        return {"patients": len(known), "r_squared": float(1 - errors / known.var(ddof=0))}
    counts = confusion_of(column, predicted)
    if (present := int(counts.any(axis=1).sum())) < 2:
        return {}
    names = ("balanced_accuracy", "balanced_accuracy_lower", "balanced_accuracy_upper")
    scores = dict(zip(names, balanced_accuracy(counts, cross_validated=cross_validated), strict=True))
    return {"patients": int(counts.to_numpy().sum()), **scores, "chance": 1 / present}


def confusion_of(column: pd.Series, calls: pd.Series) -> pd.DataFrame:
    """Patients by known class and call. A class that the model has not learned counts as missed."""
    column = column.reindex(calls.index)
    known = as_levels(column).astype(object)
    known.update(spelled_as(pd.Index(calls.unique()), column))
    classes = pd.Index(as_groups(pd.concat([known, calls.astype(object)]).infer_objects()).cat.categories)
    return confusion(known, calls[known.index], classes)


def held_out_agreement(column: pd.Series, table: pd.DataFrame) -> dict[str, float]:
    """ARI, NMI and Fowlkes-Mallows of a cross-fitted `subtype` with a column of classes."""
    known = as_levels(column.reindex(table.index))
    if known.nunique() < 2:
        return {}
    return agreement(
        known.cat.codes.to_numpy(), as_groups(table["subtype"][known.index]).cat.codes.to_numpy()
    )
