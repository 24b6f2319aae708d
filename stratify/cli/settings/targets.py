"""Import and build what a `_target_` names."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from stratify.errors import InputError

# Targets in the config.yaml of a run of version 0.1.0, and where they are now.
_MOVED = {"stratify.data.read.read_cohort": "stratify.read_cohort"}


def locate(name: str) -> Any:
    """What a dotted name stands for. Modules in the working directory count."""
    if not str(name).startswith("stratify.") and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return get_object(_MOVED.get(str(name), str(name)))
    except (ImportError, ValueError) as error:
        raise InputError(
            f"Cannot import {name}: {error.__cause__ or error}. Write MODULE.CLASS, for a module that is "
            "installed or lies in the working directory."
        ) from None


def split_target(group: str, section: Mapping[str, Any]) -> tuple[str, Any, dict[str, Any]]:
    """The `method` or `data` section as its name in messages (method=snf), its target and its other keys."""
    for key in ("name", "_target_"):
        if not section.get(key):
            raise InputError(
                f"The {group} config lacks {key}. It needs name: NAME and _target_: MODULE.CLASS."
            )
    options = dict(section)
    return f"{group}={options.pop('name')}", locate(options.pop("_target_")), options


def build_targets(value: Any, option: str) -> Any:
    """The value of an option, with an object in place of each mapping that has a `_target_`."""
    if isinstance(value, list):
        return [build_targets(item, option) for item in value]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return {key: build_targets(item, f"{option}.{key}") for key, item in value.items()}
    try:
        return instantiate(_located(value), _convert_="all")
    except InstantiationException as error:
        raise InputError(f"{option}: cannot make a {value['_target_']}: {error.__cause__ or error}") from None


def _located(value: Any) -> Any:
    """The value, once each `_target_` in it is found. An optimiser or a scheduler is always made later, by the fit."""
    if isinstance(value, list):
        return [_located(item) for item in value]
    if not isinstance(value, dict):
        return value
    from torch.optim import Optimizer, lr_scheduler

    kind = locate(value["_target_"]) if "_target_" in value else None
    is_partial = isinstance(kind, type) and issubclass(kind, Optimizer | lr_scheduler.LRScheduler)
    return {key: _located(item) for key, item in value.items()} | ({"_partial_": True} if is_partial else {})
