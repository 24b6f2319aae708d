"""Fitted state as JSON and tensors, and back, without ever running code that a file names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from stratify.errors import InputError
from stratify.storable import STORABLE

_TORCH_MODULES = {
    f"torch.nn.{name}": cls
    for name, cls in vars(nn).items()
    if isinstance(cls, type) and issubclass(cls, nn.Module)
}
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set}
_MODULE_PLUMBING = set(vars(nn.Module())) - {"_parameters", "_buffers", "_modules", "training"}


def _class_name(cls: type) -> str:
    if STORABLE.get(cls.__name__) is cls:
        return cls.__name__
    known = f"torch.nn.{cls.__name__}"
    return known if _TORCH_MODULES.get(known) is cls else f"custom.{cls.__name__}"


class Encoder:
    """Turns a value into JSON, and collects its arrays in `tensors`."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._objects: dict[int, int] = {}  # an object that is held twice is stored once

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, torch.device):
            return str(value)
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if value is pd.NA:
            return {"missing": None}
        if isinstance(value, nn.Parameter):
            return {"parameter": [self._store(value), value.requires_grad]}
        if isinstance(value, Tensor):
            return {"tensor": self._store(value)}
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OU":
                return {"objects": [self.encode(item) for item in value.tolist()]}
            return {"array": self._store(torch.from_numpy(value.copy()))}
        if isinstance(value, pd.Index):
            return {"index": [self.encode(part) for part in (value.to_numpy(), value.name)]}
        if isinstance(value, pd.Series):
            return {"series": [self.encode(part) for part in (value.to_numpy(), value.index, value.name)]}
        if isinstance(value, pd.DataFrame):
            return self._frame(value)
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, nn.Module) or STORABLE.get(type(value).__name__) is type(value):
            return self._object(value)
        for name, collection in _COLLECTIONS.items():
            if isinstance(value, collection):
                return {name: [self.encode(item) for item in value]}
        raise InputError(
            f"The model holds a {type(value).__name__}, which cannot be saved. A custom stage may hold only "
            "tensors, modules and plain values: use nn.ReLU() rather than a function, for example."
        )

    def _store(self, tensor: Tensor) -> str:
        key = str(len(self.tensors))
        self.tensors[key] = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return key

    def _frame(self, frame: pd.DataFrame) -> Any:
        labels = [self.encode(frame.index), self.encode(frame.columns)]
        if frame.dtypes.nunique() == 1:
            return {"matrix": [self.encode(frame.to_numpy()), *labels]}
        return {"frame": [[self.encode(column.to_numpy()) for _, column in frame.items()], *labels]}

    def _object(self, value: Any) -> Any:
        if id(value) in self._objects:
            return {"same": self._objects[id(value)]}
        self._objects[id(value)] = len(self._objects)
        skipped = _MODULE_PLUMBING if isinstance(value, nn.Module) else ()
        state = {name: self.encode(item) for name, item in vars(value).items() if name not in skipped}
        return {"object": [_class_name(type(value)), state]}


class Decoder:
    """The reverse. Classes come from the project's own list, from torch.nn, or from the caller."""

    def __init__(self, tensors: dict[str, Tensor], custom: list[type], device: torch.device) -> None:
        self._tensors = tensors
        self._device = device
        self._classes = _TORCH_MODULES | STORABLE | {f"custom.{cls.__name__}": cls for cls in custom}
        self._objects: list[Any] = []

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "object":
            return self._object(*content)
        content = self.decode(content)
        match kind:
            case "float":
                return float(content)
            case "missing":
                return pd.NA
            case "parameter":
                return nn.Parameter(self._tensors[content[0]].to(self._device), content[1])
            case "tensor":
                return self._tensors[content].to(self._device)
            case "array":
                return self._tensors[content].numpy()
            case "objects":
                return np.array(content, dtype=object)
            case "index":
                return pd.Index(content[0], name=content[1])
            case "series":
                return pd.Series(content[0], content[1], name=content[2])
            case "matrix":
                return pd.DataFrame(*content)
            case "frame":
                return pd.DataFrame(dict(enumerate(content[0])), content[1]).set_axis(content[2], axis=1)
            case "dict":
                return dict(content)
            case "range":
                return range(*content)
            case "same":
                return self._objects[content]
        return _COLLECTIONS[kind](content)

    def _object(self, name: str, state: dict[str, Any]) -> Any:
        if name not in self._classes and name.startswith("custom."):
            custom = name.removeprefix("custom.")
            raise InputError(
                f"The model uses the custom class {custom}, and loading never imports code. Supply it: "
                f"stratify.load(path, classes=[{custom}]), or classes=[your_module.{custom}] on the command line."
            )
        cls: Any = self._classes[name]
        instance: Any = object.__new__(cls)
        self._objects.append(instance)
        if isinstance(instance, nn.Module):
            nn.Module.__init__(instance)
        vars(instance).update({key: self.decode(item) for key, item in state.items()})
        return instance
