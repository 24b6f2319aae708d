"""Columns of survival times: their unit, and values that cannot be a length of follow-up."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import DAYS, unit_named
from stratify.data.wording import examples
from stratify.errors import InputError

MAX_YEARS = 100
WRITTEN_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[a-z]{3,9})\1\d{1,4}\b|\d{4}-\d\d$", flags=re.IGNORECASE)


@dataclass(frozen=True)
class Times:
    values: np.ndarray  # (n,) float, NaN where unknown
    unit: str | None

    def to(self, unit: str | None) -> np.ndarray:
        """The values in another unit. Where either unit is unknown, they stay as they are."""
        return self.values * (DAYS[self.unit] / DAYS[unit] if self.unit and unit else 1)

    def matches(self, other: "Times") -> np.ndarray:
        """Which rows are equal but for rounding, and for months of 30 days."""
        slack = self._rounding().to(self.unit) + other._rounding().to(self.unit)
        return np.abs(self.values - other.to(self.unit)) <= slack + 0.02 * np.abs(self.values)

    def _rounding(self) -> "Times":
        whole = not (self.values % 1 > 0).any()
        return Times(np.array(1.0 if whole else 0.05), self.unit)


def read_times(column: pd.Series, source: str, unit: str | None, units: pd.Series | None = None) -> Times:
    """A column's times in one unit. `units` holds each row's own, and overrides `unit`."""
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)
    bad = column[column.notna().to_numpy() & ~np.isfinite(values)]
    if len(dates := bad[[bool(WRITTEN_DATE.match(str(cell))) for cell in bad]]) or len(
        dates := column[_numbers_that_are_dates(values)]
    ):
        raise InputError(
            f"{source}: the survival times in {column.name!r} are dates, such as "
            f"{str(dates.iloc[0]).removesuffix('.0')!r}. Give the time since diagnosis instead, "
            "or set endpoint=none to ignore survival."
        )
    if len(bad):
        raise InputError(
            f"{source}: the survival time {column.name!r} of {str(bad.index[0])!r} is {examples(bad[:1])}. "
            "Give a finite number with no unit, or leave the cell empty."
        )
    if units is not None and units.notna().any():
        return _in_one_unit(values, units, source)
    # Xena and the TCGA Clinical Data Resource count days, but users also convert OS.time under its own name.
    if not unit and str(column.name).endswith(".time") and (values > 1000).any():
        unit = "days"
    return Times(values, unit)


def working_unit(unit: str | None, longest: float) -> str | None:
    """The stated unit; without one, days if the `longest` follow-up is too long to be in months."""
    return unit or ("days" if longest > 12 * MAX_YEARS else None)


def refuse_impossible(times: Times, ids: pd.Index, columns: str, source: str) -> None:
    # Whole numbers are days at the finest. Fractions without a unit may be on any scale.
    unit = times.unit or (None if (times.values % 1 > 0).any() else "days")
    if unit and (too_long := Times(times.values, unit).to("years") > MAX_YEARS).any():
        row = too_long.argmax()
        raise InputError(
            f"{source}: the survival time of {str(ids[row])!r} in {columns} is {times.values[row]:g} "
            f"{unit}, which is over {MAX_YEARS} years. Give all times in one unit, under its name, "
            "and leave unknown ones empty."
        )


def _in_one_unit(values: np.ndarray, units: pd.Series, source: str) -> Times:
    written = units.dropna().unique()
    named = {word: unit_named(word) for word in written}
    if len(set(named.values())) == 1 and (len(written) == 1 or None not in named.values()):
        return Times(values, named[written[0]])
    days = units.astype(object).map(named).map(DAYS).to_numpy(float)
    if (unclear := np.isnan(days) & ~np.isnan(values)).any():
        raise InputError(
            f"{source}: {units.name!r} holds the units {examples(written, 6)}, and "
            f"{str(units.index[unclear][0])!r} has none of {', '.join(DAYS)}. Give each time one of those."
        )
    return Times(values * days, "days")


def _numbers_that_are_dates(values: np.ndarray) -> np.ndarray:
    """Mark dates written as 20160406, as a spreadsheet's 42466, as R's 16897, or as the year 2016."""
    known = values[np.isfinite(values)]
    # Spreadsheets count days from 1900, which sets their dates far apart from any follow-up.
    serial = (values > 25_000) & (values < 55_000)
    if serial.any() and known.max() < 55_000 and not ((known > 12_000) & (known <= 25_000)).any():
        return serial
    # R and Stata count days from 1970 and 1960.
    if len(known) >= 8 and any(
        low <= known.min() and known.max() <= high for low, high in ((1950, 2050), (9000, 25_000))
    ):
        return np.isfinite(values)
    return (values > 1900_00_00) & (values < 2100_00_00) & (np.nan_to_num(values) % 1 == 0)
