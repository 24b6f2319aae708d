"""The list of classes that a saved model may contain."""

from typing import TypeVar

T = TypeVar("T", bound=type)

STORABLE: dict[str, type] = {}


def storable(cls: T) -> T:
    """Let saved models hold instances of this class. Its name and attributes become part of the format."""
    STORABLE[cls.__name__] = cls
    return cls
