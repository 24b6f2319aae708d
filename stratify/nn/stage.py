"""The base of stratify's modules."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from stratify.storable import argument_attributes


class Stage(nn.Module):
    """A module that is whole in its constructor's arguments and its `state_dict`.

    Each argument is kept as an attribute of the same name. Each attribute that the class annotates as
    `Tensor` is a buffer, empty until it is fitted. Loading a `state_dict` sizes the buffers and the empty
    parameters, so that a fitted stage's state loads into a fresh one.
    """

    def __init__(self) -> None:
        super().__init__()
        for name in _annotated_tensors(type(self)):
            self.register_buffer(name, torch.empty(0, device="cpu"))

    def constructor_arguments(self) -> dict[str, Any]:
        """What builds this stage again. Override it if an argument is not kept under its own name."""
        return argument_attributes(self)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        empty = [(name, values) for name, values in self._parameters.items() if _is_empty(values)]
        for name, current in (*self._buffers.items(), *empty):
            saved = state_dict.get(prefix + name)
            if current is None or not isinstance(saved, Tensor):
                continue
            if current.shape != saved.shape or _is_empty(current):
                sized = torch.empty_like(saved, device=current.device)
                is_parameter = isinstance(current, nn.Parameter)
                setattr(self, name, nn.Parameter(sized, current.requires_grad) if is_parameter else sized)
        super()._load_from_state_dict(state_dict, prefix, *args)


def accepts(stage: nn.Module, keyword: str) -> bool:
    """Whether a stage's `forward` names a keyword that only saves work, and that a replacement may lack."""
    return keyword in inspect.signature(stage.forward).parameters


def _annotated_tensors(kind: type) -> list[str]:
    annotations = [item for base in kind.__mro__ for item in inspect.get_annotations(base).items()]
    return [name for name, annotation in annotations if annotation in (Tensor, "Tensor", "torch.Tensor")]


def _is_empty(values: Tensor | None) -> bool:
    return values is not None and not nn.parameter.is_lazy(values) and not values.numel()
