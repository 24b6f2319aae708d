"""A hash of what a training starts from, which is the same in every process."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType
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
        case FunctionType():
            return [value.__code__, value.__defaults__]
    if callable(value) and not isinstance(value, nn.Module):
        return [getattr(value, "__qualname__", None)]
    if id(value) in seen:
        return []
    seen.add(id(value))
    # Hooks are numbered as they are added, so their keys differ between runs.
    attributes = {name: held for name, held in getattr(value, "__dict__", {}).items() if "_hook" not in name}
    return [attributes, [held for held in vars(type(value)).values() if isinstance(held, FunctionType)]]
