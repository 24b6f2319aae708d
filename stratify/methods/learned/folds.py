"""Held-out subtypes and risks of a learned fusion that has seen survival."""

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from stratify.data.cohort import Cohort
from stratify.functional.sampling import dealt_places, seeded_generator
from stratify.methods.cross_fitting import cross_fit, screened
from stratify.methods.subtyping.profiles import canonical_order

if TYPE_CHECKING:
    from stratify.methods.learned.learned_fusion import LearnedFusion

N_FOLDS = 5
# The folds' fits run in this process, and write no logs or checkpoints.
_PLACEMENT = (
    "strategy",
    "devices",
    "num_nodes",
    "default_root_dir",
    "logger",
    "callbacks",
    "enable_checkpointing",
)


def held_out_subtypes(model: "LearnedFusion", data: Any) -> pd.DataFrame:
    """Refit `model` without each fold in turn, and give that fold's patients a subtype and a risk."""
    prepared = model.prepare(data)
    prepared = replace(prepared, cohort=screened(prepared.cohort))
    rows = canonical_order(prepared)
    survival = prepared.survival(N_FOLDS).select(rows)
    strata, groups = survival.event.long() + survival.usable, prepared.replicate_groups()[rows]
    places = dealt_places(strata, groups, seeded_generator(model.random_state))
    folds = pd.Series(places.numpy() % N_FOLDS + 1, survival.patients).iloc[
        places.argsort(stable=True).numpy()
    ]
    trainer = {name: value for name, value in (model.trainer or {}).items() if name not in _PLACEMENT}
    # K was chosen without survival, so the folds may share it.
    template = copy(model).set_params(n_clusters=model.n_clusters_, compare=(), trainer=trainer)

    def predict(fitted: "LearnedFusion", unseen: Cohort) -> pd.DataFrame:
        assert fitted.subtypes_by_risk_ and model.subtypes_by_risk_
        # Subtypes are paired by their rank in risk. Pairing them by overlap with the whole model's subtypes
        # would let the held-out patients' outcomes in.
        numbers = dict(zip(fitted.subtypes_by_risk_, model.subtypes_by_risk_, strict=True))
        patients = fitted.prepare(unseen)
        return pd.DataFrame(
            {"subtype": fitted.predict(patients).map(numbers), "risk": fitted.predict_risk(patients)}
        )

    tables = cross_fit(template, prepared.cohort, folds, predict)
    table = pd.concat(tables.values()).assign(fold=folds).loc[prepared.patients]
    return table.assign(subtype=model.in_order(table["subtype"].map(dict(enumerate(model.subtypes_, 1)))))
