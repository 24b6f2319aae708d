"""The error that users can act on, and the checks of numeric settings that raise it."""

from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Bad data or settings. The message names the file, the cause and the way out."""


def whole_number(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)
