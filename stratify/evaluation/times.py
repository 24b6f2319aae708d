"""The times at which predicted survival is judged, in any unit of follow-up."""

import math
import re
from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import DAYS, unit_named
from stratify.errors import InputError
from stratify.evaluation.text import join

DEFAULT_TIMES = ("1y", "3y", "5y")
# A default time needs this many events by then, and this many patients followed to it.
MIN_EVENTS, MIN_FOLLOWED = 5, 10
DAYS_ASSUMED = (
    "Time has no stated unit, and is taken to be in days: it is too long for months. Set time_unit."
)
_WRITTEN = re.compile(r"\s*(\d*\.?\d+)\s*([a-zA-Z]*)\s*")


def parse_time(given: object) -> tuple[float, str | None]:
    """A time and any unit, from a number or from text such as "3y" or "18 months"."""
    value, unit = math.nan, None
    if isinstance(given, Real) and not isinstance(given, bool):
        value = float(given)
    elif (written := _WRITTEN.fullmatch(str(given))) and ((unit := unit_named(written[2])) or not written[2]):
        value = float(written[1])
    if not 0 < value < math.inf:
        raise InputError(
            f"times holds {given!r}. Give positive numbers in the unit of the follow-up, or with a unit of "
            "their own, such as 90d, 18m or 3y."
        )
    return value, unit


def convert_times(times: Sequence[object], unit: str | None) -> pd.Series:
    """The times in `unit`, rising, indexed by how they read in a sentence."""
    converted = {}
    for given in times:
        value, own = parse_time(given)
        if own and not unit:
            raise InputError(
                f"times holds {given!r}, but the unit of the follow-up is not known. Set time_unit, or give "
                "plain numbers."
            )
        converted[time_label(value, own or unit)] = value * DAYS[own] / DAYS[unit] if own and unit else value
    # Rounding keeps 36 months at 36, where events may tie with it.
    return pd.Series(converted, dtype=float, name="time").round(9).drop_duplicates().sort_values()


def choose_times(
    stated: Sequence[object] | None, outcome: pd.DataFrame, horizon: float, unit: str | None, notes: list[str]
) -> pd.Series:
    """Those of the times that the outcome's follow-up and the model's `horizon` allow.

    By default they are 1, 3 and 5 years or, failing those, the rounded quartiles of the events' times.
    """
    time, event_times = outcome["time"], outcome["time"][outcome["event"]]
    events, followed = (MIN_EVENTS, MIN_FOLLOWED) if stated is None else (1, 1)

    def allowed(times: pd.Series) -> pd.Series:
        is_free = [(time > t) | ((time == t) & ~outcome["event"]) for t in times]
        enough = [
            t <= horizon and (event_times <= t).sum() >= events and free.sum() >= followed
            for t, free in zip(times, is_free, strict=True)
        ]
        return times[np.array(enough, bool)]

    wanted = convert_times((DEFAULT_TIMES if unit else ()) if stated is None else stated, unit)
    chosen = allowed(wanted)
    if len(chosen) < len(wanted):
        notes.append(
            f"Not judged at {join(wanted.index.difference(chosen.index, sort=False), last='or')}: too few events "
            f"by then, or too little follow-up. The events run from {time_label(event_times.min(), unit)} "
            f"to {time_label(event_times.max(), unit)}, and the model's curves to {time_label(horizon, unit)}."
        )
    if stated is None and chosen.empty:
        quartiles = event_times.quantile([0.25, 0.5, 0.75])
        chosen = allowed(convert_times([float(f"{t:.2g}") for t in quartiles], unit))
        if not unit:
            notes.append(
                "Time has no stated unit. Set time_unit to have the model judged at 1, 3 and 5 years."
            )
    return chosen


def time_label(value: float, unit: str | None) -> str:
    """'3 years', or 'time 40' without a unit."""
    if unit is None:
        return f"time {value:g}"
    return f"{value:g} {unit.removesuffix('s') if value == 1 else unit}"


def metric_name(score: str, label: str) -> str:
    """The key of a score at a time, such as auc_3_years."""
    return re.sub(r"\W", "_", f"{score} {label}")
