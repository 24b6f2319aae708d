"""A model as JSON and tensors, in the current format. docs/saved-models.md describes it."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.extensions import ExtensionArray
from torch import Tensor, nn

from stratify.errors import InputError
from stratify.persistence.classes import ACTIVATIONS, COLLECTIONS, NULLABLE_DTYPES, class_name, is_ours
from stratify.persistence.modules import attributes_of, declares_arguments, holds_loose_tensors, own_state
from stratify.storable import STORABLE, argument_attributes, fitted_results

_NUMBERS = tuple(map(np.dtype, (bool, np.int64, np.float32, np.float64)))


class Writer:
    """Turns values into JSON, and collects their arrays in `tensors`.

    JSON's own scalars stand for themselves. Anything else is an object with one key, which names its kind.
    """

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        # What is held twice is stored once. Each value is kept alive, so that its id is not used again.
        self._tensor_keys: dict[int, tuple[str, Tensor]] = {}
        self._object_numbers: dict[int, tuple[int, Any]] = {}
        self._classes: dict[str, type] = {}

    def estimator(self, model: Any) -> dict[str, Any]:
        arguments = model.constructor_arguments()
        results = fitted_results(model)
        if not is_ours(type(model)):
            # An outside method loses nothing for lack of an underscore. Its constructor sets its functions again.
            results |= {
                name: value
                for name, value in vars(model).items()
                if name[0] != "_"
                and name not in arguments
                and (isinstance(value, nn.Module) or not callable(value))
            }
        name = self._class_name(model)
        return {"class": name, "arguments": self._named(arguments), "results": self._named(results)}

    def value(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, torch.device | PathLike):
            return fspath(value) if isinstance(value, PathLike) else str(value)
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if value is pd.NA:
            return {"missing": None}
        if isinstance(value, torch.dtype):
            return {"dtype": str(value)}
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, np.ndarray | ExtensionArray | pd.Index | pd.Series | pd.DataFrame):
            return self._table(value)
        if isinstance(value, (nn.Module, *STORABLE.values())):
            return self._object(value)
        if isinstance(value, Mapping):
            return {"dict": [[self.value(key), self.value(item)] for key, item in value.items()]}
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return {
                "named_tuple": [
                    type(value).__name__,
                    self.value(dict(zip(value._fields, value, strict=True))),
                ]
            }
        for name, collection in COLLECTIONS.items():
            if isinstance(value, collection):
                return {name: [self.value(item) for item in value]}
        for name, function in ACTIVATIONS.items():
            if value is function:
                return {"activation": name}
        raise _UnsavableError(type(value).__name__)

    def _class_name(self, instance: object) -> str:
        name = class_name(type(instance))
        if self._classes.setdefault(name, type(instance)) is not type(instance):
            raise InputError(
                f"The model holds two classes named {type(instance).__name__}. Rename one to save it."
            )
        return name

    def _named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        written = {}
        for name, value in values.items():
            try:
                written[name] = self.value(value)
            except _UnsavableError as error:
                raise _UnsavableError(error.kind, name, *error.path) from None
        return written

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        if nn.parameter.is_lazy(tensor):
            return {"unsized": isinstance(tensor, nn.Parameter)}
        key, _ = self._tensor_keys.setdefault(id(tensor), (str(len(self.tensors)), tensor))
        if key not in self.tensors:
            self.tensors[key] = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return (
            {"parameter": [key, tensor.requires_grad]}
            if isinstance(tensor, nn.Parameter)
            else {"tensor": key}
        )

    def _table(self, table: Any) -> dict[str, Any]:
        if isinstance(table, pd.MultiIndex):
            return {"multi_index": self.value(table.to_frame(index=False))}
        if isinstance(table, pd.Index):
            return {"index": [self.value(part) for part in (table.values, table.name)]}
        if isinstance(table, pd.Series):
            return {"series": [self.value(part) for part in (table.values, table.index, table.name)]}
        if isinstance(table, pd.DataFrame):
            labels = [self.value(table.index), self.value(table.columns)]
            if table.dtypes.nunique() == 1 and table.dtypes.iloc[0] in _NUMBERS:
                return {"matrix": [self.value(table.to_numpy()), *labels, self.value(table.attrs)]}
            columns = [self.value(column.values) for _, column in table.items()]
            return {"frame": [columns, *labels, self.value(table.attrs)]}
        if isinstance(table, pd.Categorical):
            return {"categorical": [self.value(table.codes), self.value(table.categories), table.ordered]}
        if str(table.dtype) in NULLABLE_DTYPES:
            return {"nullable": [self.value(table.to_numpy(object)), str(table.dtype)]}
        table = np.asarray(table)
        if table.dtype.kind in "biufc":
            return {"array": self._tensor(torch.from_numpy(table.copy()))["tensor"]}
        if table.dtype.kind not in "OU":
            raise _UnsavableError(f"{table.dtype} array")
        return {"objects": [self.value(item) for item in table.tolist()]}

    def _object(self, value: Any) -> dict[str, Any]:
        if id(value) in self._object_numbers:
            return {"same": self._object_numbers[id(value)][0]}
        self._object_numbers[id(value)] = len(self._object_numbers), value
        name = self._class_name(value)
        if not isinstance(value, nn.Module):
            arguments, results = self._named(argument_attributes(value)), self._named(fitted_results(value))
            return {"object": {"class": name, "arguments": arguments, "results": results}}
        if (fresh := _rebuilt(value)) is None:
            if nn.utils.parametrize.is_parametrized(value):
                raise InputError(
                    f"A {type(value).__name__} can be saved only as part of a stage that declares its arguments. "
                    "Make the module that holds it a subclass of stratify.nn.Stage."
                )
            parts = {
                part: self._named(held) if isinstance(held, dict) else held
                for part, held in attributes_of(value).items()
            }
            return {"undeclared_module": {"class": name, "training": value.training, **parts}}
        arguments = self._named(value.constructor_arguments())  # type: ignore[operator]
        # The submodules that the fresh one shares came with the arguments, and are stored there.
        state = self._named(own_state(value, set(map(id, fresh.modules()))))
        return {
            "module": {"class": name, "training": value.training, "arguments": arguments, "state_dict": state}
        }


class _UnsavableError(InputError):
    def __init__(self, kind: str, *path: str) -> None:
        self.kind, self.path = kind, path
        super().__init__(
            f"The model holds a {kind} in {'.'.join(path)}, which cannot be saved. Arguments and results may be "
            "tensors, modules, tables and plain values: use nn.ReLU() rather than a function, for example."
        )


def _rebuilt(module: Any) -> nn.Module | None:
    """A fresh module from this one's arguments, if it declares them and the result takes its `state_dict`."""
    if not declares_arguments(module):
        return None
    try:
        with torch.random.fork_rng(devices=[]):
            fresh = type(module)(**module.constructor_arguments())
    except (AttributeError, TypeError):
        return None
    if fresh.state_dict().keys() != module.state_dict().keys():
        return None
    shared = set(map(id, module.modules())) & set(map(id, fresh.modules()))
    return (
        None
        if any(holds_loose_tensors(part) for part in fresh.modules() if id(part) not in shared)
        else fresh
    )
