"""Event columns as people code them, turned into 1 for an event and 0 for censored."""

import re

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import LEGEND, column_key, parse_name
from stratify.data.wording import examples
from stratify.errors import InputError

VITAL_WORDS = {"dead": 1, "deceased": 1, "died": 1, "death": 1, "alive": 0, "living": 0}
CLEAR_WORDS = VITAL_WORDS | dict.fromkeys(("censored", "diseasefree", "disease free", "no event"), 0)
CLEAR_WORDS |= dict.fromkeys(("event", "progressed", "progression", "recurred", "recurrence", "relapsed"), 1)
CLEAR_WORDS |= {"recurred/progressed": 1}
# What these mean depends on the column's name.
YES_OR_NO = dict.fromkeys(("1", "true", "yes", "y"), 1) | dict.fromkeys(("0", "false", "no", "n"), 0)
LEGEND_ENTRY = re.compile(r"(\w+) ?[=:] ?(\w+)")


def read_events(column: pd.Series, source: str, event_value: object = None) -> np.ndarray:
    """1, 0 or NaN for each row. `event_value` is the value, or the values, that mark an event."""
    positions, values = pd.factorize(column)
    words = [_spelled(value) for value in values]
    if event_value is not None:
        marks = {_spelled(value) for value in np.atleast_1d(np.array(event_value, dtype=object))}
        if not marks & set(words):
            raise InputError(
                f"{source}: event_value={event_value} is not in {column.name!r}, "
                f"which holds {examples(sorted(words), 6)}."
            )
        known = {word: int(word in marks) for word in words}
    else:
        known = _coding(str(column.name))
    # In cBioPortal's "1:DECEASED" the word decides, where it is a known one.
    codes = [
        next((known[part] for part in (word, *map(str.strip, word.split(":")[::-1])) if part in known), None)
        for word in words
    ]
    if None in codes:
        cause = (
            f"the column {column.name!r} is ambiguous, as 1 means censored in some studies and an event in others"
            if set(words) <= YES_OR_NO.keys()
            else f"the coding of {column.name!r} is ambiguous: it holds {examples(sorted(words), 6)}, "
            "where 1 for an event and 0 for censored, or Dead and Alive, would be clear"
        )
        raise InputError(
            f"{source}: {cause}. Set event_column and event_value (the value that marks an event), "
            "or endpoint=none to ignore survival."
        )
    return np.array([*codes, np.nan], dtype=float)[positions]


def says_dead_or_alive(column: pd.Series) -> bool:
    """Whether the values themselves show that the event is death."""
    return all(_spelled(value).split(":")[-1].strip() in VITAL_WORDS for value in column.dropna().unique())


def _coding(name: str) -> dict[str, int]:
    """The values whose meaning is clear under this name."""
    parsed = parse_name(name)
    # A 1 under "survival" can be a survivor, and under "censor" a death.
    unclear = "cens" in column_key(name) or (
        parsed is not None
        and (parsed.role == "censor" or (parsed.role == "either" and "surv" in name.casefold()))
    )
    words = CLEAR_WORDS if unclear else CLEAR_WORDS | YES_OR_NO
    if not (legend := LEGEND.search(name.casefold())):
        return words
    entries = [sorted(entry) for entry in LEGEND_ENTRY.findall(legend[0])]  # the digit, then the word
    digits = {digit: words[word] for digit, word in entries if word in words}
    if len(entries) == 1 and "1" in digits:
        digits["0"] = 1 - digits["1"]
    return CLEAR_WORDS | digits


def _spelled(value: object) -> str:
    return str(value).casefold().removesuffix(".0").rstrip(".")
