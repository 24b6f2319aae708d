"""Survival columns as portals name and code them, turned into `time` and `event`."""

import re
from functools import cache

import numpy as np
import pandas as pd

from stratify.data.wording import count, examples
from stratify.errors import InputError

UNITS = ("days", "weeks", "months", "years")
EVENT_WORDS = {"1", "true", "yes", "y", "event", "dead", "deceased", "died", "death"}
EVENT_WORDS |= {"progressed", "progression", "recurred", "recurrence", "relapsed", "recurred/progressed"}
CENSORED_WORDS = {"0", "false", "no", "n", "censored", "alive", "living", "diseasefree", "disease free"}
DEATH_DAYS = ("daystodeath", "deathdaysto")
FOLLOW_UP_DAYS = ("daystolastfollowup", "lastcontactdaysto", "dayslastfollowup")
KNOWN_ALIVE_DAYS = ("daystolastknownalive",)
OPTIONS = (
    "Set event_column and event_value (the value that marks an event), or endpoint=none to ignore survival."
)


def column_key(name: object) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def check_unit(unit: str | None) -> str | None:
    if unit is None:
        return None
    plural = str(unit).lower().removesuffix("s") + "s"
    if plural not in UNITS:
        raise InputError(f"time_unit={unit!r} is not known. Choose from {', '.join(UNITS)}.")
    return plural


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
    wanted = column_key(endpoint)
    if wanted == "none" or table.attrs.get("survival_ignored"):
        table = table.drop(columns=["time", "event"], errors="ignore")
        table.attrs["survival_ignored"] = True
        return table

    time_keys, event_keys = _candidate_keys(wanted)
    time_name = _stated(table, time_column, source) or _first(table, time_keys)
    if time_name and column_key(time_name).startswith(wanted):
        event_keys.sort(
            key=lambda key: not key.startswith(wanted)
        )  # OS.time goes with OS, whatever else is there
    event_name = _stated(table, event_column, source) or _first(table, event_keys, other_than=time_name)
    if not time_name and event_name and column_key(event_name) != wanted:
        time_name = _first(table, [wanted])  # Xena's _OS beside _OS_IND
    from_day_columns = not time_name and wanted == "os" and _first(table, [*DEATH_DAYS, *FOLLOW_UP_DAYS])
    if from_day_columns and not event_column:
        event_name = _first(table, ["vitalstatus"]) or event_name

    if time_name and not event_name and (censored := [c for c in table if column_key(c).startswith("cens")]):
        raise InputError(
            f"{source}: the column {censored[0]!r} is ambiguous, as 1 means censored in some studies "
            f"and an event in others. {OPTIONS}"
        )
    if not event_name or not (time_name or from_day_columns):
        if wanted != "os" or time_column or event_column:
            raise InputError(
                f"{source} has no pair of time and event columns for the endpoint {endpoint!r}. "
                f"It has {examples(table.columns, 20)}. Set endpoint, or time_column and event_column."
            )
        if (time_name or event_name) and not notes:
            notes.append(
                f"{source}: survival is not used, as {time_name or event_name!r} has no matching "
                f"{'event' if time_name else 'time'} column. Set time_column and event_column."
            )
        table.attrs |= {"time_unit": unit, "notes": notes}
        return table

    event = _events(table[event_name], source, event_value)
    if time_name:
        time = _times(table[time_name], source)
        stated_unit = _unit_of(table, time)
    else:
        time, stated_unit = _days_to_death_or_follow_up(table, event, source), "days"
    if unit and stated_unit and unit != stated_unit:
        raise InputError(f"{source} gives survival in {stated_unit}, not {unit}. Leave time_unit unset.")
    if (time_name, event_name) != ("time", "event"):
        used = repr(time_name) if time_name else "the days to death or last follow-up"
        notes.append(f"{source}: survival is read from {used} and {event_name!r}.")
        if unknown := (time.isna() | event.isna()).sum():
            notes[-1] += f" It is unknown in {count(unknown, 'row')}."
    respelled = [name for name in (time_name, event_name) if name and name.lower() in ("time", "event")]
    others = table.drop(columns=["time", "event", *respelled], errors="ignore")
    result = pd.DataFrame({"time": time.array, "event": event.array, **{c: others[c].array for c in others}})
    result.index = table.index
    result.attrs = {"time_unit": unit or stated_unit or table.attrs.get("time_unit"), "notes": notes}
    return result


def is_survival_column(name: str) -> bool:
    """Whether a clinical column tells of the outcome, and so is no baseline variable."""
    return column_key(name) in _survival_keys()


@cache
def _survival_keys() -> set[str]:
    pairs = map(_candidate_keys, ("os", "dss", "pfi", "pfs", "dfi", "dfs", "rfs", "efs"))
    named = {key for times, events in pairs for key in (*times, *events)}
    return named | {*DEATH_DAYS, *FOLLOW_UP_DAYS, *KNOWN_ALIVE_DAYS}


def _candidate_keys(endpoint: str) -> tuple[list[str], list[str]]:
    """Names for the time and for the event, best first."""
    stems = [endpoint, "overallsurvival", "survival", "surv"] if endpoint == "os" else [endpoint]
    times = [f"{stem}time" for stem in stems]
    events = [stem + end for stem in stems for end in ("status", "event", "ind")] + [endpoint]
    if endpoint == "os":
        times = ["time", *times, "futime", "followuptime", "timetoevent"]
        events = ["event", *events, "vitalstatus", "status", "fustat", "death", "dead", "deceased"]
    with_units = [name + unit for name in (*times, *stems, "followup" * (endpoint == "os")) for unit in UNITS]
    with_units = [key for key in with_units if key not in UNITS]
    return [times[0], *with_units, *times[1:], *stems[1:]], events


def _first(table: pd.DataFrame, keys: list[str], other_than: str | None = None) -> str | None:
    names = {column_key(name): name for name in reversed(table.columns) if name != other_than}
    names |= {name: name for name in ("time", "event") if name in table and name != other_than}
    return next((names[key] for key in keys if key in names), None)


def _stated(table: pd.DataFrame, name: str | None, source: str) -> str | None:
    if name is None or name in table:
        return name
    if found := _first(table, [column_key(name)]):
        return found
    raise InputError(f"{source} has no column {name!r}. It has {examples(table.columns, 20)}.")


def _times(column: pd.Series, source: str) -> pd.Series:
    times = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    if len(bad := column[column.notna() & ~np.isfinite(times)]):
        raise InputError(
            f"{source}: the survival time {column.name!r} of {str(bad.index[0])!r} is {examples(bad[:1])}. "
            "Give a finite number with no unit, or leave the cell empty."
        )
    return times


def _events(column: pd.Series, source: str, event_value: object) -> pd.Series:
    def spelled(value: object) -> str:
        return str(value).casefold().removesuffix(".0").rstrip(".")

    words = column.astype(object).map(spelled, na_action="ignore")
    levels = sorted(words.dropna().unique())
    if event_value is not None:
        marks = {spelled(value) for value in np.atleast_1d(np.array(event_value, dtype=object))}
        if not marks & set(levels):
            raise InputError(
                f"{source}: event_value={event_value} is not in {column.name!r}, "
                f"which holds {examples(levels, 6)}."
            )
        codes = {level: int(level in marks) for level in levels}
    else:
        known = dict.fromkeys(EVENT_WORDS, 1) | dict.fromkeys(CENSORED_WORDS, 0)
        codes = {}
        for level in levels:
            # In cBioPortal's "1:DECEASED" the word decides, where it is a known one.
            number, _, word = level.partition(":")
            code = known.get(word.strip(), known.get(number.strip()))
            if code is None or (level != "censored" and "cens" in column_key(column.name)):
                raise InputError(
                    f"{source}: the coding of {column.name!r} is ambiguous: it holds {examples(levels, 6)}, "
                    f"where 1 for an event and 0 for censored, or Dead and Alive, would be clear. {OPTIONS}"
                )
            codes[level] = code
    return pd.to_numeric(words.map(codes))


def _unit_of(table: pd.DataFrame, time: pd.Series) -> str | None:
    name = str(time.name)
    key = column_key(name)
    if unit_column := _first(table, [key.removesuffix("time") + "unit", key + "unit"]):
        units = table[unit_column].dropna().astype(str).str.lower().unique()
        key = units[0] if len(units) == 1 else key
    # Xena and the TCGA Clinical Data Resource count days, but users also convert OS.time under its own name.
    in_days = name.startswith("_") or (name.endswith(".time") and time.max() > 1000)
    return next((unit for unit in UNITS if key.endswith(unit)), "days" if in_days else None)


def _days_to_death_or_follow_up(table: pd.DataFrame, event: pd.Series, source: str) -> pd.Series:
    def latest(keys: tuple[str, ...]) -> np.ndarray:
        columns = [_times(table[name], source).to_numpy() for name in table if column_key(name) in keys]
        return np.fmax.reduce([np.full(len(table), np.nan), *columns])

    follow_up = latest(FOLLOW_UP_DAYS)
    follow_up = np.where(np.isnan(follow_up), latest(KNOWN_ALIVE_DAYS), follow_up)
    return pd.Series(np.where(event == 1, latest(DEATH_DAYS), follow_up), index=table.index)
