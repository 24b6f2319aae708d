"""Held-out subtypes and predictions of a learned fusion that has heads."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
from sklearn.base import clone

from stratify.data.cohort import Cohort
from stratify.data.prepare.outcomes import strata_of
from stratify.functional.sampling import dealt_places, seeded_generator
from stratify.methods.cross_fitting import cross_fit, screened
from stratify.methods.subtyping.profiles import canonical_order
from stratify.training.options import without_placement

if TYPE_CHECKING:
    from stratify.methods.learned.learned_fusion import LearnedFusion

N_FOLDS = 5


def held_out_subtypes(model: "LearnedFusion", data: Any) -> pd.DataFrame:
    """Refit `model` without each fold in turn, and give that fold's patients a subtype and each head's prediction."""
    prepared = model.prepare(data)
    prepared = replace(prepared, cohort=screened(prepared.cohort))
    if model.saw_survival_:
        prepared.survival(N_FOLDS)
    rows = canonical_order(prepared)
    strata, groups = strata_of(model.outcomes_, prepared)[rows], prepared.replicate_groups()[rows]
    places = dealt_places(strata, groups, seeded_generator(model.random_state))
    folds = pd.Series(places.numpy() % N_FOLDS + 1, prepared.patients[rows.numpy()])
    folds = folds.iloc[places.argsort(stable=True).numpy()]
    # K was chosen without the outcomes, so the folds may share it. They run here, and write nothing.
    k = "auto" if model.learned_column_ else model.n_clusters_
    template = clone(model).set_params(
        n_clusters=k, compare=(), trainer=without_placement(model.trainer or {})
    )
    whole, whole_order = (
        pd.Series(model.subtypes_, range(1, model.n_clusters_ + 1)),
        model.subtypes_by_output_,
    )

    def predict(fitted: "LearnedFusion", unseen: Cohort) -> pd.DataFrame:
        patients = fitted.prepare(unseen)
        subtypes = fitted.predict(patients).astype(object)
        if model.learned_column_:
            classes = next(
                outcome.classes_ for outcome in model.outcomes_ if outcome.name_ == model.learned_column_
            )
            numbers = dict(zip(classes, whole.index, strict=True))
        else:
            # Subtypes are paired by their rank in a head's output. Pairing them by overlap with the whole model's
            # subtypes would let the held-out patients' outcomes in.
            assert fitted.subtypes_by_output_ and whole_order
            by_number = dict(zip(fitted.subtypes_by_output_, whole_order, strict=True))
            numbers = {name: by_number[number] for number, name in enumerate(fitted.subtypes_, 1)}
        return subtypes.map(numbers).to_frame().join(fitted.predict_heads(patients))

    tables = cross_fit(template, prepared.cohort, folds, predict)
    table = pd.concat(tables.values()).assign(fold=folds).loc[prepared.patients]
    return table.assign(subtype=model.in_order(table["subtype"].map(whole)))
