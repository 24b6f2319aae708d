"""The columns `time` and `event`, made from a table's survival columns, with notes on how."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import DAYS, bare_key, check_unit, column_key, hints_at_survival
from stratify.data.clinical.events import read_events
from stratify.data.clinical.pairs import STANDARD_PAIR, Pair, SurvivalColumns
from stratify.data.clinical.times import Times, refuse_impossible
from stratify.data.wording import count, examples
from stratify.errors import InputError


@dataclass(frozen=True)
class FollowUp:
    times: Times
    events: np.ndarray  # (n,) 1, 0 or NaN

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.times.values + self.events)

    def filled_from(self, other: "FollowUp") -> "FollowUp":
        """Fill gaps, if the two agree wherever both are known. Without shared rows, both need a stated unit."""
        shared = self.known & other.known
        if (self.events != other.events)[shared].any():
            return self
        for unit, other_unit in self._possible_units(other, shared.any()):
            own, others = Times(self.times.values, unit), Times(other.times.values, other_unit)
            matches = own.matches(others)
            if matches[shared].all():
                gaps = other.known & (others.values > 0) & ~self.known & (matches | np.isnan(own.values))
                gaps &= (self.events == other.events) | np.isnan(self.events)
                values = np.where(gaps & np.isnan(own.values), others.to(unit), own.values)
                return FollowUp(Times(values, self.times.unit), np.where(gaps, other.events, self.events))
        return self

    def _possible_units(self, other: "FollowUp", can_compare: bool) -> list[tuple[str, str]]:
        unstated = list(DAYS) if can_compare else []
        own, others = ([times.unit] if times.unit else unstated for times in (self.times, other.times))
        return sorted(((a, b) for a in own for b in others), key=lambda units: units[0] != units[1])


def is_tidy(table: pd.DataFrame) -> bool:
    """Whether a table has been through `add_survival`."""
    return "time_unit" in table.attrs


def add_survival(
    table: pd.DataFrame,
    source: str,
    *,
    endpoint: str | None = "OS",
    time_unit: str | None = None,
    time_column: str | None = None,
    event_column: str | None = None,
    event_value: object = None,
) -> pd.DataFrame:
    """Put `time` and `event` (1 or 0) first, if the table has the endpoint's columns."""
    unit, notes = check_unit(time_unit), list(table.attrs.get("notes", ()))
    if column_key(endpoint) == "none" or table.attrs.get("survival_ignored"):
        table = table.drop(columns=["time", "event"], errors="ignore")
        table.attrs |= {"survival_ignored": True, "time_unit": None}
        return table

    # The other columns of a tidy table may be another endpoint's, and have had their notes.
    settled = is_tidy(table) and {"time", "event"} <= set(table) and not (time_column or event_column)
    settled = settled and column_key(endpoint) == "os"
    columns = SurvivalColumns(table[["time", "event"]] if settled else table, source, str(endpoint))
    pairs = columns.pairs(_stated(table, time_column, source), _stated(table, event_column, source))
    if not pairs:
        if columns.endpoint != "os" or time_column or event_column:
            raise InputError(
                f"{source} has no pair of time and event columns for the endpoint {endpoint!r}. "
                f"It has {examples(table.columns, 20)}. Set endpoint, or time_column and event_column."
            )
        if not is_tidy(table) and (unused := _unused(columns, [])):
            notes.append(
                f"{source}: survival is not used, as there is no time and event of overall survival among "
                f"{unused}. Set endpoint, or time_column and event_column."
            )
        table.attrs |= {"time_unit": unit, "notes": notes}
        return table

    best = pairs[0]
    if not (time_column or event_column):
        columns.refuse_rivals(best)
    follow_up = _read(columns, best, event_value, unit or (table.attrs["time_unit"] if settled else None))
    if unit and follow_up.times.unit != unit:
        raise InputError(
            f"{source} gives survival in {follow_up.times.unit}, not {unit}. Leave time_unit unset."
        )
    follow_up, filled = _fill_gaps(follow_up, columns, pairs, event_value)
    if not settled:
        notes += _notes(follow_up, columns, best, filled)

    replaced = [name for name in (*best.times, best.event) if name.lower() in ("time", "event")]
    if best.times[0] in replaced and (units := columns.unit_column(best.times[0])):
        replaced.append(units)  # it would no longer describe `time`
    others = table.drop(columns=["time", "event", *replaced], errors="ignore")
    events = follow_up.events if np.isnan(follow_up.events).any() else follow_up.events.astype(np.int64)
    result = pd.DataFrame(
        {"time": follow_up.times.values, "event": events, **{c: others[c].array for c in others}}
    )
    result.index = table.index
    named = columns.endpoint_of(best) or table.attrs.get("endpoint")
    result.attrs = {"time_unit": follow_up.times.unit, "endpoint": named, "notes": notes}
    return result


def one_sided_gaps(time: np.ndarray, event: np.ndarray) -> str | None:
    """The cause and the way out if nearly all of the living, or of the dead, lack a time that the others have."""
    for code, who, wanted in (
        (0, "censored (living) patients", "time to last follow-up"),
        (1, "patients with an event (death)", "time to the event"),
    ):
        own, others = time[event == code] > 0, time[event == 1 - code] > 0
        if (~own).sum() >= 3 and others.any() and own.mean() <= 0.1 * others.mean():
            share = f"{(~own).sum():,} of the" if own.any() else "all"
            return (
                f"{share} {len(own):,} {who} lack a time, which would bias every result. Add their {wanted}."
            )
    return None


def _stated(table: pd.DataFrame, name: str | None, source: str) -> str | None:
    if name is None or name in table:
        return name
    if found := [
        str(column) for key in (column_key, bare_key) for column in table if key(column) == key(name)
    ]:
        return found[0]
    raise InputError(f"{source} has no column {name!r}. It has {examples(table.columns, 20)}.")


def _read(columns: SurvivalColumns, pair: Pair, event_value: object, unit: str | None = None) -> FollowUp:
    events = read_events(columns.table[pair.event], columns.source, event_value)
    times = columns.times(pair, events)
    times = replace(times, unit=times.unit or unit)
    refuse_impossible(times, columns.table.index, examples(pair.times), columns.source)
    return FollowUp(times, events)


def _fill_gaps(
    follow_up: FollowUp, columns: SurvivalColumns, pairs: list[Pair], event_value: object
) -> tuple[FollowUp, dict[Pair, int]]:
    """Fill the gaps of the first pair from the others, and count the rows that each gave."""
    filled = {}
    for pair in pairs[1:]:
        if follow_up.known.all():
            break
        try:
            other = _read(columns, pair, event_value if pair.event == pairs[0].event else None)
        except InputError:
            continue  # the note on unused columns names it
        before = follow_up.known.sum()
        follow_up = follow_up.filled_from(other)
        if columns.is_follow_up(pair):
            follow_up = follow_up.filled_from(replace(other, events=np.where(other.events == 0, 0, np.nan)))
        if gained := follow_up.known.sum() - before:
            filled[pair] = int(gained)
    return follow_up, filled


def _notes(follow_up: FollowUp, columns: SurvivalColumns, best: Pair, filled: dict[Pair, int]) -> list[str]:
    notes = []
    if best != STANDARD_PAIR:
        unknown = int((~follow_up.known).sum())
        notes.append(
            f"survival is read from {best}." + bool(unknown) * f" It is unknown in {count(unknown, 'row')}."
        )
    units = columns.unit_column(best.times[0])
    if units and len(written := columns.table[units].dropna().unique()) > 1:
        notes.append(f"the times in {examples(written, 6)} are converted to {follow_up.times.unit}.")
    notes += [f"survival is filled in from {pair} in {count(rows, 'row')}." for pair, rows in filled.items()]
    if gaps := one_sided_gaps(follow_up.times.values, follow_up.events):
        notes.append(f"survival is not analysed, as {gaps}")
    else:
        timed = [follow_up.times.values[follow_up.events == code] > 0 for code in (0, 1)]
        if min(map(len, timed)) >= 5 and abs(timed[0].mean() - timed[1].mean()) > 0.3:
            notes.append(
                f"{timed[0].mean():.0%} of the censored patients have a time, and {timed[1].mean():.0%} of those "
                "with an event. Leaving out the others can bias survival."
            )
    if unused := _unused(columns, [best, *filled]):
        notes.append(
            f"not used for survival: {unused}. Set endpoint, or time_column and event_column, to use them."
        )
    return [f"{columns.source}: {note}" for note in notes]


def _unused(columns: SurvivalColumns, used: list[Pair]) -> str:
    taken = {name for pair in used for name in (*pair.times, pair.event)}
    taken |= {name for name, meaning in columns.names.items() if meaning.role == "unit"}
    names = [n for n in columns.table if n not in taken and (n in columns.names or hints_at_survival(n))]
    return examples(names, len(names))
