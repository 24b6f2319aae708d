"""Read the words of a command line, in Hydra's override grammar."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, Quote, QuotedString, Transformer
from hydra.errors import HydraException

from stratify.errors import InputError

INPUT_PATHS = ("data.path", "model", "labels", "feature_map", "label_files", "split_files")
# Taken as typed: Hydra's grammar has no place for parentheses or accents, and reads 1e5 as a number.
PATHS = ("out", *INPUT_PATHS)

_WORD = re.compile(r"(~|\+{0,2})([^=]*)(?:=(.*))?", flags=re.DOTALL)
_PARSER = OverridesParser.create()


@dataclass(frozen=True)
class Option:
    """One override with one value."""

    name: str
    text: str | None  # the value in Hydra's grammar; None in ~NAME
    prefix: str = ""  # Hydra's +, ++ or ~

    @cached_property
    def value(self) -> Any:
        return None if self.text is None else _parse(self.text).value()

    @property
    def section(self) -> str:
        """The top-level key, such as method in method.alpha."""
        return self.name.partition(".")[0]

    def __str__(self) -> str:
        return self.prefix + self.name + ("" if self.text is None else f"={self.text}")


def parse_word(word: str, *, sweep: bool, intervals: bool = False) -> list[Option]:
    """An option for each of a word's values, of which only a sweep has several. An interval has its two ends."""
    match = _WORD.fullmatch(word)
    assert match is not None
    prefix, name, text = match.groups()
    if not name or (text is None and prefix != "~"):
        raise InputError(
            f"{word!r} is not an option. Options look like NAME=VALUE, with quotes around a value that "
            "has spaces. See stratify --help."
        )
    if text is None:
        return [Option(name, None, prefix)]
    if not text:
        raise InputError(f"{word} has no value. Write it right after the equals sign.")
    if isinstance(interval := sweep_of(word), IntervalSweep):
        if not intervals:
            raise InputError(
                f"{word} is a range for a search. Add -m hydra/sweeper=optuna, or list the values."
            )
        values = [repr(interval.start), repr(interval.end)]
    elif _is_bare_path(name, text):
        several = sweep and name != "out" and not Path(text).expanduser().exists()
        values = [quoted(path) for path in (text.split(",") if several else [text])]
    else:
        values = _split_values(name, text)
    if len(values) > 1 and not sweep:
        raise InputError(
            f"{word} has several values. For a list, write '{name}=[{text}]'. "
            "For one run with each value, add -m."
        )
    if not values:
        raise InputError(f"{word} has no values to sweep over.")
    return [Option(name, value, prefix) for value in values]


def sweep_of(word: str) -> object:
    """Hydra's description of a word's several values, such as an `IntervalSweep`, or None."""
    try:
        override = _parse(word.partition("=")[2])
    except HydraException:
        return None
    return override.value() if override.is_sweep_override() else None


def quoted(text: str) -> str:
    """Text as one value in Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def _is_bare_path(name: str, text: str) -> bool:
    if name in ("data.features", "evidence.gene_sets") or name.startswith(
        "data.features."
    ):  # a file or a list
        return text[0] not in "'\"[{" and "null" not in text.split(",")
    return name in PATHS and text[0] not in "'\""


def _split_values(name: str, text: str) -> list[str]:
    try:
        override = _parse(text)
        if override.is_sweep_override():
            return [Transformer.str(value) for value in override.sweep_iterator()]
    except HydraException:
        if not set(text) & set("[]{},'\""):
            return [quoted(text)]
        raise InputError(
            f"Cannot read {name}={text}. Close every bracket, and put quotes around an item that holds "
            f"punctuation or accents, as in \"{name}=['a (1)',b]\"."
        ) from None
    return [text]


def _parse(text: str) -> Override:
    return _PARSER.parse_override(f"value={text}")
