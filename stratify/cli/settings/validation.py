"""Validate options against a dataclass, as OmegaConf's structured configs."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import MISSING, field, fields, make_dataclass
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from stratify.errors import InputError

# The options whose keys are the user's own names, and how an entry is written.
MAPPINGS = {
    "data.where": "COLUMN=VALUE",
    "data.kinds": "OMIC=KIND",
    "data.orientation": "OMIC=ORIENTATION",
    "data.features": "OMIC=FILE",
    "data.top": "OMIC=N",
    "method.omic_weights": "OMIC=WEIGHT",
    "names": "SUBTYPE=NAME",
    "label_names": "TOOL=NAME",
}
_SCALARS = {bool: "true or false", int: "a whole number", float: "a number", str: "a word"}


def validate(schema: type, values: Mapping[str, Any], owner: str, prefix: str = "") -> dict[str, Any]:
    """The values, converted to the types of the schema's fields. One item stands for a list of one.

    Messages put `prefix` before each name, and say that `owner` lacks or needs an option.
    """
    types, config = get_type_hints(schema), OmegaConf.structured(schema)
    for name, value in values.items():
        if name not in types:
            raise unknown_option(f"{prefix}{name}", [prefix + known for known in types], owner)
        try:
            config[name] = _as_list(value, types[name])
        except OmegaConfBaseException:
            raise _wrong_type(prefix + name, value, types[name]) from None
    for option in fields(schema):
        if option.name not in values and option.default is option.default_factory is MISSING:
            raise InputError(f"{owner} needs {prefix}{option.name}=VALUE.")
    converted: Any = OmegaConf.to_container(config)
    return {name: converted[name] for name in values}


def schema_of(parameters: Mapping[str, Parameter], hidden: Collection[str] = ()) -> type:
    """A dataclass with a field for each parameter of a function or a class, but for the `hidden` ones."""
    options = []
    for name, parameter in parameters.items():
        if name not in hidden and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            kind = _config_type(parameter.annotation)
            if kind is not Any and parameter.default is None:
                kind |= None
            # ??? is OmegaConf's mark for a value that is not set. The function keeps its own default.
            default = field() if parameter.default is parameter.empty else field(default="???")
            options.append((name, kind, default))
    return make_dataclass("Parameters", options, kw_only=True)


def unknown_option(name: str, known: Iterable[str], owner: str) -> InputError:
    names = sorted(known)
    last = name.rpartition(".")[2]
    close = [other for other in names if other.rpartition(".")[2] == last]
    close = close or difflib.get_close_matches(name, names, n=1, cutoff=0.75)
    advice = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(names) or 'none'}."
    return InputError(f"{owner} has no option {name}. {advice}")


def _config_type(annotation: Any) -> Any:
    """An annotation as OmegaConf can express it. Any lets every value pass."""
    kind, *others = dict.fromkeys(str if member is Path else member for member in _alternatives(annotation))
    origin, items = get_origin(kind), get_args(kind)
    if others:
        return Any
    if origin in (list, Sequence) and items and items[0] in _SCALARS:
        kind = list[items[0]]  # type: ignore[valid-type]
    elif origin in (dict, Mapping):
        kind = dict[Any, Any]
    elif kind not in tuple(_SCALARS):
        return Any
    return kind | None if NoneType in get_args(annotation) else kind


def _alternatives(kind: Any) -> list[Any]:
    """The members of a union, without None."""
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    return [member for member in members if member is not NoneType]


def _as_list(value: Any, kind: Any) -> Any:
    if get_origin(_alternatives(kind)[0]) is not list or isinstance(value, list):
        return value
    if value is None:
        return None if NoneType in get_args(kind) else []
    return [value]


def _wrong_type(name: str, value: Any, kind: Any) -> InputError:
    if name in MAPPINGS:
        return InputError(f"{name}={value} lacks a name. Write {name}.{MAPPINGS[name]}.")
    return InputError(f"{name}={value}: write {_in_words(kind)}.")


def _in_words(kind: Any) -> str:
    kinds = _alternatives(kind)
    if get_origin(kinds[0]) is list:
        return f"a list in which each item is {_in_words(get_args(kinds[0])[0])}"
    return " or ".join(_SCALARS.get(member, "its options as {NAME:VALUE}") for member in kinds)
