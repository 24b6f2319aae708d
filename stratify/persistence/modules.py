"""Taking a torch module apart for saving, and putting it together again."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils.hooks import RemovableHandle

from stratify.nn.stage import Stage
from stratify.storable import constructor_parameters

_TORCH_BOOKKEEPING = set(vars(nn.Module()))


def declares_arguments(module: nn.Module) -> bool:
    """Whether the class that wrote the module's constructor also says which arguments build it again."""
    for base in type(module).__mro__:
        if base is Stage or "constructor_arguments" in vars(base):
            return True
        if "__init__" in vars(base):
            return Stage in base.__bases__
    return False


def holds_loose_tensors(module: nn.Module) -> bool:
    """Whether it has arrays outside its `state_dict`, which its constructor might draw differently."""
    arguments = constructor_parameters(type(module))
    attributes = (value for name, value in vars(module).items() if name not in arguments)
    return bool(module._non_persistent_buffers_set) or any(
        isinstance(value, torch.Tensor | np.ndarray) for value in attributes
    )


def own_state(module: nn.Module, given: Container[int]) -> dict[str, Any]:
    """The `state_dict`, without unsized lazy weights and without the submodules whose ids are `given`."""
    children = module.named_modules(remove_duplicate=False)
    elsewhere = tuple(f"{name}." for name, child in children if name and id(child) in given)
    state = module.state_dict(keep_vars=True).items()
    return {
        key: value for key, value in state if not (key.startswith(elsewhere) or nn.parameter.is_lazy(value))
    }


def load_own_state(module: nn.Module, state: dict[str, Any], given: Container[int]) -> None:
    """Give a freshly built module its saved tensors, with their dtypes and whether they are trained."""
    trained = {key: value.requires_grad for key, value in state.items() if isinstance(value, nn.Parameter)}
    missing = own_state(module, given).keys() - state.keys()
    try:
        unexpected = module.load_state_dict(state, strict=False, assign=True).unexpected_keys
    except RuntimeError as error:  # a shape differs
        raise ValueError(" ".join(str(error).split())) from None
    if missing or unexpected:
        raise ValueError(f"{type(module).__name__} differs from it in {', '.join([*missing, *unexpected])}")
    for key, flag in trained.items():
        module.get_parameter(key).requires_grad_(flag)


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """What a module holds, under its own names and without torch's bookkeeping. Hooks are not part of it."""
    plain = {
        name: value
        for name, value in module.__getstate__().items()
        if name not in _TORCH_BOOKKEEPING and not isinstance(value, RemovableHandle)
    }
    return {
        "parameters": dict(module._parameters),
        "buffers": dict(module._buffers),
        "transient_buffers": sorted(module._non_persistent_buffers_set),
        "modules": dict(module._modules),
        "attributes": plain,
    }


def restore_attributes(
    module: nn.Module,
    parameters: dict[str, nn.Parameter | None],
    buffers: dict[str, torch.Tensor | None],
    modules: dict[str, nn.Module | None],
    attributes: dict[str, Any],
    transient_buffers: Iterable[str] = (),
) -> None:
    """Fill an instance whose constructor has not run."""
    nn.Module.__init__(module)
    for name, parameter in parameters.items():
        module.register_parameter(name, parameter)
    for name, buffer in buffers.items():
        module.register_buffer(name, buffer, persistent=name not in transient_buffers)
    for name, child in modules.items():
        module.add_module(name, child)
    # This is where torch's layers supply the attributes that later versions of torch have added.
    module.__setstate__(vars(module) | attributes)
    lazy: Any = module
    if isinstance(module, LazyModuleMixin) and lazy.has_uninitialized_params():
        # Its constructor would have added the hooks that size it.
        lazy._load_hook = lazy._register_load_state_dict_pre_hook(lazy._lazy_load_hook)
        lazy._initialize_hook = lazy.register_forward_pre_hook(lazy._infer_parameters, with_kwargs=True)
