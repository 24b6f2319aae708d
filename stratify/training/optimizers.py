"""The optimiser and the scheduler, from their settings."""

from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from torch import nn, optim

from stratify.errors import InputError

# A class of torch.optim by name, a dict of its "name" and its arguments, or anything that makes one.
Setting = str | Mapping[str, Any] | Callable[..., Any]
MONITORED = "held_out_loss"


def as_plain(setting: Setting | None) -> Setting | None:
    """One of torch's own classes, bare or partial, as a name and arguments, which can be saved."""
    kind, arguments = (setting.func, setting.keywords) if isinstance(setting, partial) else (setting, {})
    if isinstance(kind, type) and kind.__module__.startswith("torch.optim"):
        return {"name": kind.__name__, **arguments}
    return setting


def configure(
    parameters: Mapping[float, list[nn.Parameter]], rate: float, optimizer: Setting, scheduler: Setting | None
) -> dict[str, Any]:
    """What Lightning's `configure_optimizers` returns. The scheduler steps after each epoch."""
    groups = [{"params": values, "lr": rate * multiple} for multiple, values in parameters.items()]
    made = {"optimizer": _make("optimizer", optim, optimizer, groups)}
    if scheduler is not None:
        stepper = _make("scheduler", optim.lr_scheduler, scheduler, made["optimizer"])
        made["lr_scheduler"] = {"scheduler": stepper, "monitor": MONITORED}
    return made


def _make(option: str, package: ModuleType, setting: Setting, first: Any) -> Any:
    plain = as_plain(setting)
    arguments = dict(plain) if isinstance(plain, Mapping) else {"name": plain}
    if "lr" in {**arguments, **getattr(plain, "keywords", {})}:
        raise InputError(f"Leave lr out of {option}, and set learning_rate.")
    kind = arguments.pop("name", None)
    if not callable(kind):
        classes = {name.casefold(): one for name, one in vars(package).items() if isinstance(one, type)}
        if (kind := classes.get(str(kind).casefold())) is None:
            raise InputError(f"{option} must name a class of {package.__name__}, and {setting!r} does not.")
    try:
        return kind(first, **arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {option} {setting!r} cannot be made: {error}") from None
