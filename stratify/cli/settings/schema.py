"""The typed settings that every task has. Their defaults are in the configs."""

import gc
import inspect
import sys
from dataclasses import asdict, dataclass, field, fields
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from stratify.cli.settings.session import first_line
from stratify.cli.settings.targets import split_target
from stratify.cli.settings.validation import schema_of, validate
from stratify.errors import InputError

# Settings as plain dicts and lists, as they are in config.yaml.
Config = dict[str, Any]


@dataclass(kw_only=True)
class Settings:
    """A task adds its own options in a subclass."""

    spare_other_tasks: ClassVar[bool] = (
        False  # whether overwrite=true leaves the results of other tasks alone
    )

    task: str
    data: dict[str, Any]  # a loader's name, _target_ and arguments, and the options of `CommonData`
    trainer: dict[str, Any]  # accelerator, and arguments of Lightning's Trainer
    out: str | None = None
    overwrite: bool = False
    pdf: bool = False
    gpus: list[int] | None = None
    # Keys that the task does not use: those added by +NAME=VALUE or by the user's configs.
    extra: dict[str, Any] = field(default_factory=dict)

    def as_config(self) -> Config:
        config = asdict(self)
        extra = config.pop("extra")
        return config | extra

    def run_name(self) -> str:
        """The start of the default folder's name."""
        return self.task

    def required_path(self, name: str, meaning: str) -> Path:
        if getattr(self, name) is None:
            raise InputError(f"task={self.task} needs {name}=PATH: {meaning}.")
        return Path(getattr(self, name)).expanduser()


@dataclass
class CommonData:
    """The options of every cohort, whichever loader reads it."""

    omics: list[str] | None = None
    where: dict[Any, Any] | None = None
    adjust: list[str] = field(default_factory=list)
    features: Any = None  # `Cohort.choose_features` checks these two
    top: Any = None


COMMON_DATA_OPTIONS = tuple(option.name for option in fields(CommonData))
# What a loader cannot do without. A config leaves it null, for the user or for a benchmark to fill in.
REQUIRED_DATA_OPTIONS = {"path": "DIR, a folder with one table for each omic", "cohort": "NAME, such as ACC"}


def task_module(name: object) -> ModuleType:
    module = f"stratify.cli.tasks.{name}"
    if not str(name).isidentifier() or find_spec(module) is None:
        raise InputError(f"The config has task: {name}, and there is no such task. See stratify --help.")
    return sys.modules.get(module) or _import_without_collecting(module)


def _import_without_collecting(module: str) -> ModuleType:
    """A task loads the libraries, whose objects all last. Searching them for garbage would find none."""
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.unfreeze()  # which leaves them in the oldest generation
        gc.enable()


def read_settings(config: Config) -> Settings:
    """A resolved config as the settings of its task."""
    schema = task_module(config.get("task")).TaskSettings
    names = {option.name for option in fields(schema)} - {"extra"}
    values = validate(schema, {n: v for n, v in config.items() if n in names}, f"task={config['task']}")
    values["data"] = _validate_data(values["data"])
    values["trainer"] = {"accelerator": "auto"} | values["trainer"]
    if (accelerator := values["trainer"]["accelerator"]) not in ("auto", "cpu", "gpu"):
        raise InputError(f"trainer.accelerator={accelerator}: choose auto, cpu or gpu.")
    return schema(**values, extra={name: value for name, value in config.items() if name not in names})


def resolve(config: Config) -> Config:
    """Replace each ${NAME} by the value that it stands for."""
    try:
        return cast(Config, OmegaConf.to_container(OmegaConf.create(config), resolve=True))
    except OmegaConfBaseException as error:
        raise InputError(
            f"Cannot resolve {error.full_key}: {first_line(error)} "
            "${NAME} stands for the value of another option."
        ) from None


def _validate_data(data: Config) -> Config:
    owner, loader, options = split_target("data", data)
    if not callable(loader):
        raise InputError(f"{owner}: {data['_target_']} must be a function that returns a stratify.Cohort.")
    common = {name: options.pop(name) for name in COMMON_DATA_OPTIONS if name in options}
    common = asdict(CommonData(**validate(CommonData, common, owner, "data.")))
    parameters = dict(inspect.signature(loader).parameters)
    for name in REQUIRED_DATA_OPTIONS:
        if name in parameters and parameters[name].default is inspect.Parameter.empty:
            parameters[name] = parameters[name].replace(default=None)
            options.setdefault(name, None)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        schema = schema_of(parameters | dict(inspect.signature(CommonData).parameters), ["known_features"])
        options = validate(schema, options, owner, "data.")
    return data | options | common
