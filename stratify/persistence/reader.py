"""A model from the JSON and tensors of the current format. No code that a file names is ever run."""

from collections import namedtuple
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from stratify.persistence.classes import ACTIVATIONS, COLLECTIONS, NULLABLE_DTYPES, find_class
from stratify.persistence.modules import load_own_state, restore_attributes

_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}


class Reader:
    """The reverse of `Writer`. Tensors go to `device`, and `custom` holds the classes that the caller supplies."""

    def __init__(self, tensors: dict[str, Tensor], custom: Sequence[type], device: torch.device) -> None:
        self.tensors, self.custom, self.device = tensors, custom, device
        self.objects: list[Any] = []  # in the order in which they begin, for references to them
        self._parameters: dict[str, nn.Parameter] = {}
        self._finished: set[int] = set()  # the ids of the modules that have their state

    def estimator(self, cls: type, node: dict[str, Any]) -> Any:
        return self.build(cls, self.named(node["arguments"]), self.named(node["results"]))

    def build(self, cls: type, arguments: dict[str, Any], results: dict[str, Any]) -> Any:
        instance = cls(**arguments)
        vars(instance).update(results)
        return instance

    def build_module(
        self, name: str, arguments: dict[str, Any], state: dict[str, Any], training: bool = False
    ) -> nn.Module:
        module = self._module_class(name)(**arguments)
        load_own_state(module, state, self._finished)
        self._set_mode(module, training)
        self._finished.update(map(id, module.modules()))
        return module.to(self.device)

    def blank_module(self, name: str) -> nn.Module:
        """A module that declares no arguments, ready for `fill_module`. What it holds may refer back to it."""
        self.objects.append(object.__new__(self._module_class(name)))
        return self.objects[-1]

    def fill_module(self, module: nn.Module, training: bool, **parts: Any) -> nn.Module:
        restore_attributes(module, **parts)
        module.training = training
        self._finished.update(map(id, module.modules()))
        return module

    def named(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(node) for name, node in nodes.items()}

    def value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind in ("object", "module", "undeclared_module"):
            return self.object(kind, content)
        content = self.value(content)
        match kind:
            case "float":
                return float(content)
            case "missing":
                return pd.NA
            case "dtype":
                return _DTYPES[content]
            case "activation":
                return ACTIVATIONS[content]
            case "tensor":
                return self.tensors[content].to(self.device)
            case "parameter":
                key, trained = content
                return self._parameters.setdefault(
                    key, nn.Parameter(self.tensors[key].to(self.device), trained)
                )
            case "unsized":
                return nn.UninitializedParameter() if content else nn.UninitializedBuffer()
            case "array":
                return self.tensors[content].numpy()
            case "dict":
                return dict(content)
            case "range":
                return range(*content)
            case "named_tuple":
                name, fields = content
                return namedtuple(name, fields)(**fields)
            case "same":
                return self.objects[content]
        return COLLECTIONS[kind](content) if kind in COLLECTIONS else _table(kind, content)

    def object(self, kind: str, node: Any) -> Any:
        name = node["class"]
        if kind == "undeclared_module":
            module = self.blank_module(name)
            parts = {
                part: self.named(node[part]) for part in ("parameters", "buffers", "modules", "attributes")
            }
            return self.fill_module(
                module, node["training"], transient_buffers=node["transient_buffers"], **parts
            )
        number = len(self.objects)
        self.objects.append(None)
        arguments = self.named(node["arguments"])
        if kind == "module":
            self.objects[number] = self.build_module(
                name, arguments, self.named(node["state_dict"]), node["training"]
            )
        else:
            self.objects[number] = self.build(
                find_class(name, self.custom), arguments, self.named(node["results"])
            )
        return self.objects[number]

    def _module_class(self, name: str) -> type[nn.Module]:
        cls = find_class(name, self.custom)
        if not issubclass(cls, nn.Module):
            raise TypeError(f"{name} is not a module")
        return cls

    def _set_mode(self, module: nn.Module, training: bool) -> None:
        """The modules that were arguments keep their own mode."""
        module.training = training
        for child in module.children():
            if id(child) not in self._finished:
                self._set_mode(child, training)


def _table(kind: str, content: Any) -> Any:
    match kind:
        case "objects":
            return np.array(content, dtype=object)
        case "categorical":
            return pd.Categorical.from_codes(*content)
        case "nullable":
            return pd.array(content[0], NULLABLE_DTYPES[content[1]])
        case "index":
            return pd.Index(content[0], name=content[1])
        case "multi_index":
            return pd.MultiIndex.from_frame(content)
        case "series":
            return pd.Series(content[0], content[1], name=content[2])
        case "matrix":
            frame = pd.DataFrame(*content[:3])
        case "frame":
            frame = pd.DataFrame(dict(enumerate(content[0])), content[1]).set_axis(content[2], axis=1)
        case _:
            raise ValueError(f"it holds a value of the unknown kind {kind!r}")
    frame.attrs = dict(*content[3:])
    return frame
