"""Pieces of messages."""

from collections.abc import Iterable


def examples(values: Iterable[object], limit: int = 3) -> str:
    """Quote the first few values: 'a', 'b', 'c' and 4 more."""
    values = list(values)
    quoted = ", ".join(repr(str(value)[:60]) for value in values[:limit])
    return quoted + (f" and {len(values) - limit:,} more" if len(values) > limit else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
