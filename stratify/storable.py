"""The list of classes that a saved model may contain."""

from typing import TypeVar

T = TypeVar("T", bound=type)

STORABLE: dict[str, type] = {}


def storable(cls: T) -> T:
    """Let saved models hold instances of this class. Its name and attributes become part of the format."""
    known = STORABLE.get(cls.__name__, cls)
    if known.__module__ != cls.__module__:
        raise TypeError(f"{cls.__name__} is already the name of a storable class in {known.__module__}")
    STORABLE[cls.__name__] = cls
    return cls
