"""Which columns of a table give the time and the event of an endpoint."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import DAYS, ENDPOINTS, SurvivalName, column_key, parse_name, unit_named
from stratify.data.clinical.events import says_dead_or_alive
from stratify.data.clinical.times import WRITTEN_DATE, Times, read_times
from stratify.errors import InputError

PARTIAL_TIMES = ("death", "follow_up", "known_alive")
EVENTS = ("event", "censor")


@dataclass(frozen=True)
class Pair:
    times: tuple[str, ...]  # one column, or those of the dead and of the living
    event: str

    def __str__(self) -> str:
        return f"{', '.join(map(repr, self.times))} and {self.event!r}"


STANDARD_PAIR = Pair(("time",), "event")


class SurvivalColumns:
    """The survival columns of a table, by the meaning of their names."""

    def __init__(self, table: pd.DataFrame, source: str, endpoint: str) -> None:
        self.table, self.source = table, source
        known = parse_name(endpoint)
        self.endpoint = known.endpoint if known and known.endpoint else column_key(endpoint)
        parsed = {name: parse_name(name) or self._parse_own_endpoint(name) for name in table}
        self.names = {name: meaning for name, meaning in parsed.items() if meaning}
        for name, meaning in self.names.items():
            if meaning.role == "either":
                self.names[name] = meaning._replace(role="time" if self._holds_times(name) else "event")

    def pairs(self, time: str | None, event: str | None) -> list[Pair]:
        """Each time of the endpoint with its event, best first. A stated column brings its own endpoint."""
        stated = (self.names[name].endpoint for name in (time, event) if name in self.names)
        endpoint = next(filter(None, stated), self.endpoint)
        allowed = (endpoint, None) if endpoint == "os" else (endpoint,)
        names = {name: meaning for name, meaning in self.names.items() if meaning.endpoint in allowed}
        events = [event] if event else [n for n in names if names[n].role in EVENTS and n != time]
        if not events:
            return []
        times = [(time,)] if time else self._times({n: names[n] for n in names if n != event})
        pairs = [Pair(columns, self._event_of(columns, events)) for columns in times]
        if ("time",) in times and "event" in events:
            return [STANDARD_PAIR, *(pair for pair in pairs if pair.times != ("time",))]
        return sorted(pairs, key=lambda pair: not self._n_complete(pair.times, pair.event))

    def endpoint_of(self, pair: Pair) -> str | None:
        """What a pair's event is, such as "dss". None if neither its names nor the user say."""
        asked = self.endpoint if self.endpoint != "os" else None
        event, time = (
            name in self.names and self.names[name].endpoint for name in (pair.event, pair.times[0])
        )
        return event or asked or time or None

    def refuse_rivals(self, pair: Pair) -> None:
        """A bare `status` or `time` may belong to another endpoint that lacks its own."""
        time, event = self.names[pair.times[0]], self.names[pair.event]
        if (time.endpoint is None) == (event.endpoint is None):
            return
        if time.endpoint and says_dead_or_alive(self.table[pair.event]):
            return
        bare = pair.event if time.endpoint else pair.times[0]
        has, lacks = (("time",), EVENTS) if time.endpoint else (EVENTS, ("time",))
        complete = {None, "os"} | {other.endpoint for other in self.names.values() if other.role in lacks}
        if not time.endpoint:
            complete.add("relapse")  # tables often say who relapsed, and not when
        for name, other in self.names.items():
            if other.role in has and other.endpoint not in complete:
                raise InputError(
                    f"{self.source}: {bare!r} may go with {pair.times[0] if time.endpoint else pair.event!r} "
                    f"or with {name!r}. Set time_column and event_column, or endpoint=none to ignore survival."
                )

    def times(self, pair: Pair, events: np.ndarray) -> Times:
        """The pair's times. The dead and the living take each other's column if they have none."""
        columns = {name: self._read(name) for name in pair.times}
        if len(columns) == 1:
            return columns[pair.times[0]]
        units = {times.unit for times in columns.values()}
        unit = units.pop() if len(units) == 1 else "days"

        def latest(role: str) -> np.ndarray:
            values = [times.to(unit) for name, times in columns.items() if self.names[name].role == role]
            return np.fmax.reduce([np.full(len(events), np.nan), *values])

        death, follow_up, known_alive = map(latest, PARTIAL_TIMES)
        follow_up = np.where(np.isnan(follow_up), known_alive, follow_up)
        if np.isnan(death).all() or np.isnan(follow_up).all():
            return Times(np.fmax(death, follow_up), unit)
        return Times(np.where(events == 1, death, follow_up), unit)

    def is_follow_up(self, pair: Pair) -> bool:
        """Whether the pair knows only when patients were last seen, which can be long before a death."""
        return all(self.names[name].role in ("follow_up", "known_alive") for name in pair.times)

    def unit_column(self, time: str) -> str | None:
        """The column that holds the unit of each time: the one named with it, or else a general one."""
        meaning = self.names.get(time, SurvivalName(None, "time"))
        units = {other.stem: name for name, other in reversed(self.names.items()) if other.role == "unit"}
        keys = {column_key(name): name for name in self.table}
        own = keys.get(column_key(time) + "unit") or (units.get(meaning.stem) if not meaning.unit else None)
        if own or meaning.unit:
            return own
        general = units.get("") or keys.get("unit") or keys.get("units")
        return general if general and any(map(unit_named, self.table[general].dropna().unique())) else None

    def _read(self, name: str) -> Times:
        unit = self.names[name].unit if name in self.names else None
        unit = unit or next((unit for unit in DAYS if column_key(name).endswith(unit)), None)
        units = self.unit_column(name)
        return read_times(self.table[name], self.source, unit, self.table[units] if units else None)

    def _times(self, names: dict[str, SurvivalName]) -> list[tuple[str, ...]]:
        """The endpoint's own times, finest unit first; then times to death or follow-up; then bare ones."""
        order = [*DAYS, None]
        whole = sorted(
            (n for n in names if names[n].role == "time"), key=lambda n: order.index(names[n].unit)
        )
        partial = [name for name in names if names[name].role in PARTIAL_TIMES]
        groups = [tuple(n for n in partial if bool(names[n].unit) == stated) for stated in (True, False)]
        return [
            *((name,) for name in whole if names[name].endpoint),
            *filter(None, groups),
            *((name,) for name in whole if not names[name].endpoint),
        ]

    def _event_of(self, times: tuple[str, ...], events: list[str]) -> str:
        time = self.names.get(times[0], SurvivalName(None, "time"))

        def rank(name: str) -> tuple[int, ...]:
            event, n_complete = self.names[name], self._n_complete(times, name)
            is_bare = event.endpoint is None and event.stem != time.stem
            return n_complete == 0, is_bare, event.role == "censor", event.stem != time.stem, -n_complete

        return events[0] if len(events) == 1 else min(events, key=rank)

    def _n_complete(self, times: tuple[str, ...], event: str) -> int:
        has_time = np.any([self.table[name].notna() for name in times], axis=0)
        return int((has_time & self.table[event].notna().to_numpy()).sum())

    def _holds_times(self, name: str) -> bool:
        """Whether a bare OS has more than the few codes of an event."""
        values = self.table[name].dropna().astype(object)
        if len(values) and WRITTEN_DATE.match(str(values.iloc[0])):
            return True
        numbers = pd.to_numeric(values, errors="coerce").dropna()
        stem = self.names[name].stem
        has_time = any(other.role == "time" and other.stem == stem for other in self.names.values())
        return numbers.nunique() > 3 or not (has_time or numbers.isin((-1, 0, 1, 2)).all())

    def _parse_own_endpoint(self, name: str) -> SurvivalName | None:
        """With endpoint=TTF, read TTF_months as OS_months would be read."""
        key = column_key(name)
        if self.endpoint in ENDPOINTS or not key.startswith(self.endpoint):
            return None
        meaning = parse_name("os " + key.removeprefix(self.endpoint))
        return meaning and meaning._replace(endpoint=self.endpoint, stem=self.endpoint)
