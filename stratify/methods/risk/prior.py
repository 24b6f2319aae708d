"""A score from other patients, and the check that they are others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort
from stratify.data.fingerprints import from_tcga, recognised
from stratify.data.wording import count, examples
from stratify.errors import InputError
from stratify.storable import storable

TCGA = "tcga"


@storable
@dataclass(frozen=True)
class Prior:
    """A linear score from elsewhere, and whom it has seen."""

    name: str
    effects: dict[str, pd.Series]  # by omic and feature: log hazard ratios per standard deviation
    binary: list[str]  # the omics of 0/1 calls
    spreads: dict[str, float]  # by omic, where known: the score's standard deviation where it was fitted
    credibility: float  # how sure it is that the score was more than noise there
    fingerprints: np.ndarray  # of its patients, and of those of its own priors
    saw_tcga: bool  # it rests on the published statistics, whose patients are known only by their barcodes

    @property
    def is_published(self) -> bool:
        return self.name.startswith(TCGA)


def refuse_seen_patients(priors: Sequence[Prior], cohort: Cohort) -> None:
    for prior in priors:
        seen = from_tcga(cohort.patients) & prior.saw_tcga
        if len(prior.fingerprints):
            seen |= recognised(cohort, prior.fingerprints)
        refuse_patients(prior.name, cohort.patients[seen])


def refuse_patients(name: str, seen: pd.Index) -> None:
    if len(seen):
        raise InputError(
            f"{name} has seen {count(len(seen), 'patient')} of this cohort ({examples(seen)}), and would recall "
            "their outcomes instead of predicting them. Leave out that prior or those patients. If they are "
            "other people under the same ids, rename them."
        )
