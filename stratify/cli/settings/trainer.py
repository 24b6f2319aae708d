"""From `trainer`, `logger` and `callbacks` to the arguments of Lightning's Trainer."""

import inspect
from pathlib import Path
from typing import Any

import torch

from stratify.cli.settings.schema import Config
from stratify.cli.settings.targets import build_targets, locate
from stratify.cli.settings.validation import schema_of, validate
from stratify.errors import InputError
from stratify.training.global_state import global_state_kept

GROUPS = ("logger", "callbacks")
_LISTS = (*GROUPS, "plugins")


def check_trainer(config: Config, method: str, device: str, *, trains: bool) -> None:
    """Refuse, before any data are read, what the method or Lightning would not take."""
    options = _options(config)
    if not options:
        return
    if not trains and "strategy" in options:
        raise InputError(
            f"trainer=ddp spreads the training of method=learned, and {method} has none to spread. To use "
            "several GPUs, run a sweep: stratify -m hydra/launcher=joblib seed=0,1,2,3 ..."
        )
    if not trains:
        name = next(iter(options))
        option = f"{name}=" if config.get(name) else f"trainer.{name}"
        raise InputError(f"{option} is for method=learned. {method} does not use it.")
    if "strategy" not in options and {"devices", "num_nodes"} & set(options):
        raise InputError("trainer.devices and trainer.num_nodes need trainer=ddp.")
    rank_and_world_size(config, device)


def rank_and_world_size(config: Config, device: str) -> tuple[int, int]:
    """This process's place in the training, from a Trainer that is made and never run."""
    with global_state_kept():
        from stratify.training.runner import quiet_trainer

    arguments = trainer_arguments(config)
    try:
        with quiet_trainer(torch.device(device), **arguments) as trainer:
            return trainer.global_rank, trainer.world_size
    except InputError:
        raise
    except Exception as error:  # Lightning raises several types for a value that it does not accept
        raise InputError(f"Lightning refuses the trainer options {_options(config)}: {error}") from None


def trainer_arguments(config: Config, folder: Path = Path()) -> dict[str, Any]:
    """With new objects at each call. A logger without a `save_dir` writes to `folder`."""
    if not (options := _options(config)):
        return {}
    with global_state_kept():
        from pytorch_lightning import Callback, Trainer
        from pytorch_lightning.loggers import Logger
        from pytorch_lightning.profilers import Profiler

    if "_target_" in options and locate(options.pop("_target_")) is not Trainer:
        raise InputError("trainer._target_ can only be pytorch_lightning.Trainer. Leave it out.")
    schema = schema_of(inspect.signature(Trainer).parameters, hidden=["default_root_dir"])
    options = validate(schema, options, "Lightning's Trainer", "trainer.")
    if isinstance(options.get("logger"), list):
        options["logger"] = [_saving_in(folder, logger) for logger in options["logger"]]
    arguments = {
        name: build_targets(value, name if config.get(name) else f"trainer.{name}")
        for name, value in options.items()
    }
    profilers = [arguments["profiler"]] if isinstance(options.get("profiler"), dict) else []
    for name, base in {"logger": Logger, "callbacks": Callback, "profiler": Profiler}.items():
        built = profilers if name == "profiler" else arguments.get(name)
        for one in built if isinstance(built, list) else ():
            if not isinstance(one, base):
                raise InputError(
                    f"{name}: {one!r} is no {base.__name__} of pytorch_lightning. Name such a class, as in "
                    f"{name if name == 'profiler' else f'{name}.NAME'}._target_=MODULE.CLASS."
                )
    return arguments


def _options(config: Config) -> Config:
    """`trainer` with one list for each of logger, callbacks and plugins, which the groups add to."""
    options = {name: value for name, value in config["trainer"].items() if name != "accelerator"}
    for name in _LISTS:
        added = _entries(config.get(name)) if name in GROUPS else []
        if added or not isinstance(options.get(name), bool | None):
            options[name] = [*_entries(options.get(name)), *added]
    return options


def _entries(value: Any) -> list[Any]:
    """One object's config, a list of them, or a mapping by name in which null leaves one out."""
    if isinstance(value, dict) and "_target_" not in value:
        value = list(value.values())
    return [
        entry
        for entry in (value if isinstance(value, list) else [value])
        if not isinstance(entry, bool | None)
    ]


def _saving_in(folder: Path, logger: Any) -> Any:
    if not isinstance(logger, dict) or "_target_" not in logger or logger.get("save_dir") is not None:
        return logger
    kind = locate(logger["_target_"])
    takes_folder = "save_dir" in logger or (
        callable(kind) and "save_dir" in inspect.signature(kind).parameters
    )
    return logger | {"save_dir": str(folder)} if takes_folder else logger
