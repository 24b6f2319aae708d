"""Read the NAME=VALUE words of a command line, in Hydra's grammar."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString
from hydra.errors import HydraException

from stratify.errors import InputError

# Taken as typed: Hydra's grammar has no place for parentheses or accents, and reads 1e5 as a number.
PATHS = ("out", "data.path", "model", "labels", "feature_map", "label_files", "split_files")


@dataclass(frozen=True)
class Argument:
    """An option with its values, of which there are several in a sweep."""

    name: str
    values: list[Any]


def parse_argument(word: str, *, sweep: bool) -> Argument:
    name, equals, text = word.partition("=")
    # Hydra marks new keys with a plus; here they need none.
    name = name.lstrip("+")
    if not equals or not name:
        raise InputError(
            f"{word!r} is not an option. Options look like NAME=VALUE, with quotes around a value that "
            "has spaces. See stratify --help."
        )
    if not text:
        raise InputError(f"{word} has no value. Write it right after the equals sign.")
    if name in PATHS and text[0] not in "'\"":
        several = sweep and name != "out" and not Path(text).expanduser().exists()
        return Argument(name, list(text.split(",")) if several else [text])
    values = _parse_values(name, text)
    if len(values) > 1 and not sweep:
        raise InputError(
            f"{word} has several values. For a list, write '{name}=[{text}]'. "
            "For one run with each value, add -m."
        )
    return Argument(name, values)


def _parse_values(name: str, text: str) -> list[Any]:
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
        return _plain(list(override.sweep_iterator()) if override.is_sweep_override() else [override.value()])
    except HydraException:
        if not set(text) & set("[]{},'\""):
            return [text]
        raise InputError(
            f"Cannot read {name}={text}. Close every bracket, and put quotes around an item that holds "
            f"punctuation or accents, as in \"{name}=['a (1)',b]\"."
        ) from None


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
