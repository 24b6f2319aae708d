"""What an object declares about itself, so that it can be copied, saved and built again."""

import inspect
from typing import Any, TypeVar

T = TypeVar("T", bound=type)

STORABLE: dict[str, type] = {}


def storable(cls: T) -> T:
    """Let saved models hold instances of this class.

    Its name, its constructor's parameters, its `state_dict` and its results become part of the format.
    """
    known = STORABLE.get(cls.__name__, cls)
    if known.__module__ != cls.__module__:
        raise TypeError(f"{cls.__name__} is already the name of a storable class in {known.__module__}")
    STORABLE[cls.__name__] = cls
    return cls


def constructor_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """A class's named parameters. Where a constructor takes **kwargs, those of its base count too."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                found.setdefault(parameter.name, parameter)
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def argument_attributes(instance: object) -> dict[str, Any]:
    """The constructor's arguments, read from the attributes of the same names, as in scikit-learn."""
    return {name: getattr(instance, name) for name in constructor_parameters(type(instance))}


def fitted_results(instance: object) -> dict[str, Any]:
    """What a fit found: the public attributes whose names end in an underscore, as in scikit-learn."""
    return {name: value for name, value in vars(instance).items() if name.endswith("_") and name[0] != "_"}
