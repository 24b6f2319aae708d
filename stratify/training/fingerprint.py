"""A hash of what a training starts from, which is the same in every process."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def fingerprint(*values: Any) -> str:
    """Covers tensors, plain values, and the weights, attributes and code of modules."""
    digest = hashlib.sha256()
    for part in _parts(values, set()):
        digest.update(part.encode() + b"\0" if isinstance(part, str) else part)
    return digest.hexdigest()


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    yield type(value).__name__
    if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
        yield f"{value.shape} {value.dtype} {value.requires_grad}"
        yield value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
    elif isinstance(value, np.ndarray | np.generic):
        yield repr(value.tolist())
    elif isinstance(value, str | bytes | int | float | torch.dtype | None):
        yield repr(value)
    elif not isinstance(value, Tensor):
        for part in _contents(value, seen):
            yield from _parts(part, seen)


def _contents(value: Any, seen: set[int]) -> list[Any]:
    match value:
        case Mapping():
            return list(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case partial():
            return [value.func, value.args, value.keywords]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case MethodType():
            return [value.__func__, value.__self__]
        case type() | BuiltinFunctionType() | ModuleType():
            return [value.__name__]
    if id(value) in seen:
        return []
    seen.add(id(value))
    if isinstance(value, FunctionType):
        return _of_function(value)
    # Hooks are numbered as they are added, so their keys differ between runs.
    attributes = {name: held for name, held in getattr(value, "__dict__", {}).items() if "_hook" not in name}
    bases = [
        base for base in type(value).__mro__ if base.__module__.partition(".")[0] not in ("torch", "builtins")
    ]
    return [
        attributes,
        *(
            {name: held for name, held in vars(base).items() if name != "__module__" and _is_setting(held)}
            for base in bases
        ),
    ]


def _of_function(function: FunctionType) -> list[Any]:
    """Its code, and the values that it takes from around it."""
    if function.__module__.startswith("torch"):
        return [function.__qualname__]
    around = inspect.getclosurevars(function)
    settings = {name: held for name, held in around.globals.items() if _is_setting(held)}
    return [function.__code__, function.__defaults__, around.nonlocals, sorted(settings.items())]


def _is_setting(value: Any) -> bool:
    """Lists and the like are left out, since they are more often a record of what has happened."""
    return isinstance(value, FunctionType | str | int | float | tuple | Tensor)
