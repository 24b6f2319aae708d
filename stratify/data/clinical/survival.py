"""The one validator of survival data."""

from dataclasses import dataclass

import numpy as np

from stratify.data.cohort import Cohort
from stratify.data.wording import count
from stratify.errors import InputError


@dataclass(frozen=True)
class Survival:
    """Arrays over a cohort's patients. `usable` marks those with a known event and a positive time."""

    time: np.ndarray
    event: np.ndarray
    usable: np.ndarray
    unit: str | None


def has_survival(cohort: Cohort) -> bool:
    """Whether any patient has usable follow-up."""
    return _has_columns(cohort) and bool(_survival(cohort).usable.any())


def survival_of(cohort: Cohort, *, min_events: int = 1) -> Survival:
    source = cohort.sources["clinical"]
    if cohort.clinical is None:
        raise InputError("Survival is needed: add a clinical table with the columns time and event.")
    if not _has_columns(cohort):
        raise InputError(
            f"{source} has no survival: name two columns time and event, or set time_column and event_column."
        )
    survival = _survival(cohort)
    events = int(survival.event.sum())
    if events < min_events or not survival.usable.any():
        raise InputError(
            f"{source} has {count(events, 'event')} among {count(survival.usable.sum(), 'patient')} with a "
            f"positive follow-up time, and at least {min_events} must be observed. "
            "Use more patients or another endpoint."
        )
    return survival


def _has_columns(cohort: Cohort) -> bool:
    return cohort.clinical is not None and "time" in cohort.clinical and "event" in cohort.clinical


def _survival(cohort: Cohort) -> Survival:
    assert cohort.clinical is not None
    time, event = (cohort.clinical[name].to_numpy(float, copy=True) for name in ("time", "event"))
    usable = (time > 0) & ~np.isnan(event)
    return Survival(time, (event == 1) & usable, usable, cohort.time_unit)
