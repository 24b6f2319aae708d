"""Held-out subtypes and risks of a learned fusion that has seen survival."""

from typing import TYPE_CHECKING

import pandas as pd
import torch
from sklearn.base import clone

from stratify.data.clinical.survival import survival_of
from stratify.data.cohort import Cohort
from stratify.functional.sampling import spread_order
from stratify.methods.estimator import seeded_generator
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


def cross_fit(model: "LearnedFusion", cohort: Cohort) -> pd.DataFrame:
    """Refit `model` without each fold in turn, and give that fold's patients a subtype and a risk."""
    survival = survival_of(cohort, min_events=N_FOLDS)
    rows = canonical_order(model.prepare(cohort)).numpy()
    strata = torch.from_numpy((survival.event.astype(int) + survival.usable)[rows])
    patients = cohort.patients[rows[spread_order(strata, seeded_generator(model.random_state)).numpy()]]
    trainer = {name: value for name, value in (model.trainer or {}).items() if name not in _PLACEMENT}
    # K was chosen without survival, so the folds may share it.
    template = clone(model).set_params(n_clusters=model.n_clusters_, compare=(), trainer=trainer)

    tables = []
    for fold in range(N_FOLDS):
        held_out = patients[fold::N_FOLDS]
        fitted = clone(template).fit(cohort.select(patients.drop(held_out)))
        unseen = cohort.select(held_out)
        # Subtypes are paired by their rank in risk. Pairing them by overlap with the whole model's subtypes
        # would let the held-out patients' outcomes in.
        numbers = dict(zip(fitted.subtypes_by_risk_, model.subtypes_by_risk_, strict=True))
        columns = {"subtype": fitted.predict(unseen).map(numbers), "risk": fitted.predict_risk(unseen)}
        tables.append(pd.DataFrame(columns).assign(fold=fold + 1))
    return pd.concat(tables).loc[cohort.patients]
