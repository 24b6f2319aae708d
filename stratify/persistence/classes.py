"""The classes and functions that a saved model may name. They are looked up, and never imported."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
import torch
from torch import nn

from stratify.errors import InputError
from stratify.storable import STORABLE

_TORCH_MODULES = {
    f"torch.nn.{name}": cls
    for name, cls in vars(nn).items()
    if isinstance(cls, type) and issubclass(cls, nn.Module)
}
# MultiheadAttention holds one of these, which torch.nn does not export.
_PROJECTION = type(nn.MultiheadAttention(1, 1, device="meta").out_proj)
_TORCH_MODULES.setdefault(f"torch.nn.{_PROJECTION.__name__}", _PROJECTION)

# Stock layers, such as TransformerEncoderLayer, hold their activation as a function.
ACTIVATIONS: dict[str, Callable[..., Any]] = {
    name: getattr(nn.functional, name)
    for name in ("relu", "gelu", "silu", "elu", "leaky_relu", "mish", "softplus", "sigmoid", "tanh")
}
ACTIVATIONS |= {f"torch.{name}": getattr(torch, name) for name in ("relu", "sigmoid", "tanh")}
COLLECTIONS = {"list": list, "tuple": tuple, "set": set}
NULLABLE_DTYPES = {
    name: pd.api.types.pandas_dtype(name) for name in ("Int64", "Float64", "boolean", "string")
}


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("stratify.")


def class_name(cls: type) -> str:
    if is_ours(cls):
        return cls.__name__
    stock = f"torch.nn.{cls.__name__}"
    return stock if _TORCH_MODULES.get(stock) is cls else f"custom.{cls.__name__}"


def find_class(name: str, custom: Iterable[type]) -> type:
    """The class of this name among stratify's, torch.nn's and those that the caller supplies."""
    known = _TORCH_MODULES | STORABLE | {f"custom.{cls.__name__}": cls for cls in custom}
    if name not in known and name.startswith("custom."):
        own = name.removeprefix("custom.")
        raise InputError(
            f"The model uses the custom class {own}, and loading never imports code. Supply it: "
            f"stratify.load(path, classes=[{own}]), or classes=[your_module.{own}] on the command line."
        )
    return known[name]
