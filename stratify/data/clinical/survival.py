"""Follow-up, in the one form that models and tests take it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.follow_up import one_sided_gaps
from stratify.data.cohort import Cohort
from stratify.data.wording import count
from stratify.errors import InputError
from stratify.storable import storable


@storable
@dataclass(frozen=True)
class Survival:
    """The follow-up of n patients. It is usable where the event is known and the time is positive."""

    patients: pd.Index
    time: Tensor  # (n,) float64, NaN without usable follow-up
    event: Tensor  # (n,) bool, False for the censored and without usable follow-up
    unit: str | None = None
    strata: Tensor | None = None  # (n,) numbers, in a fit that has a baseline hazard for each

    @property
    def usable(self) -> Tensor:
        return ~self.time.isnan()

    @property
    def n_events(self) -> int:
        return int(self.event.sum())

    def select(self, rows: Tensor) -> "Survival":
        """Keep the patients at these positions, or those that a mask marks."""
        patients, rows = self.patients[rows.cpu().numpy()], rows.to(self.time.device)
        strata = None if self.strata is None else self.strata[rows]
        return Survival(patients, self.time[rows], self.event[rows], self.unit, strata)

    def of_patients(self, patients: pd.Index) -> "Survival":
        """Keep these patients, in this order."""
        return self.select(torch.from_numpy(self.patients.get_indexer_for(patients)))

    def to(self, device: torch.device) -> "Survival":
        strata = None if self.strata is None else self.strata.to(device)
        return replace(self, time=self.time.to(device), event=self.event.to(device), strata=strata)

    def to_frame(self) -> pd.DataFrame:
        """The columns time and event, for the patients with usable follow-up."""
        columns = {"time": self.time.cpu().numpy(), "event": self.event.cpu().numpy()}
        return pd.DataFrame(columns, self.patients).dropna()


def has_survival(cohort: Cohort) -> bool:
    """Whether any patient has usable follow-up, and it is not only the dead or only the living who do."""
    return (
        _has_columns(cohort)
        and not one_sided_gaps(*_columns(cohort))
        and bool(_survival(cohort).usable.any())
    )


def survival_of(cohort: Cohort, *, min_events: int = 1) -> Survival:
    """The follow-up of all of a cohort's patients, or an error that says what is lacking."""
    source = cohort.sources["clinical"]
    if cohort.clinical is None:
        raise InputError("Survival is needed: add a clinical table with the columns time and event.")
    if not _has_columns(cohort):
        raise InputError(
            f"{source} has no survival: name two columns time and event, or set time_column and event_column."
        )
    if gaps := one_sided_gaps(*_columns(cohort)):
        raise InputError(f"{source}: survival cannot be analysed, as {gaps}")
    survival = _survival(cohort)
    if survival.n_events < min_events or not survival.usable.any():
        raise InputError(
            f"{source} has {count(survival.n_events, 'event')} among "
            f"{count(int(survival.usable.sum()), 'patient')} with a positive follow-up time, and at least "
            f"{min_events} must be observed. Use more patients or another endpoint."
        )
    return survival


def _has_columns(cohort: Cohort) -> bool:
    return cohort.clinical is not None and "time" in cohort.clinical and "event" in cohort.clinical


def _columns(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    assert cohort.clinical is not None
    return cohort.clinical["time"].to_numpy(float), cohort.clinical["event"].to_numpy(float)


def _survival(cohort: Cohort) -> Survival:
    time, event = _columns(cohort)
    usable = (time > 0) & ~np.isnan(event)
    time, event = np.where(usable, time, np.nan), usable & (event == 1)
    return Survival(cohort.patients, torch.from_numpy(time), torch.from_numpy(event), cohort.time_unit)
