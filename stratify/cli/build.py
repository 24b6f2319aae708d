"""Make the cohort, the estimator and the users' own classes that settings describe."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from stratify.cli.run import Run, data_name
from stratify.cli.settings import Settings, conform, unknown_option
from stratify.data.cohort import Cohort
from stratify.data.io.read import read_cohort
from stratify.data.prepare.preprocessor import usable_patients
from stratify.errors import InputError
from stratify.methods.estimator import Estimator

# Parameters that every estimator has, and the options that set them.
_COMMON = {"n_clusters": "k", "random_state": "seed", "adjust": "data.adjust", "device": "trainer"}
_FOR_REPORT = {"compare": [2, 3, 4, 5], "track_silhouette": True}
_REQUIRED = {"path": "DIR, a folder with one table for each omic", "cohort": "NAME, such as ACC"}
_TABLES = {"where": "COLUMN=VALUE", "kinds": "OMIC=KIND"}


def read_data(run: Run) -> Cohort:
    with run.terminal.step(f"Reading {data_name(run.settings['data'])}"):
        return load_cohort(run.settings["data"])


def load_cohort(data: Settings) -> Cohort:
    """The chosen patients, without those whom no method could use."""
    cohort = load_all_patients(data)
    return cohort.keep_usable(usable_patients(cohort))


def load_all_patients(data: Settings, known_features: Sequence[str] = ()) -> Cohort:
    """A model's `known_features` show which way round a folder's tables lie."""
    arguments = {key: value for key, value in data.items() if key not in ("name", "adjust", "where", "omics")}
    loader = locate(arguments.pop("_target_"))
    for option, meaning in _REQUIRED.items():
        if arguments.get(option, "") is None:
            raise InputError(f"data={data['name']} needs data.{option}={meaning}.")
    for option, form in _TABLES.items():
        if not isinstance(data.get(option), dict | None):
            raise InputError(f"data.{option}={data[option]} lacks a name. Write data.{option}.{form}.")
    omics = data["omics"]
    if loader is read_cohort:
        cohort = read_cohort(**arguments, omics=omics, known_features=known_features)
    else:
        cohort = loader(**arguments)
        cohort = cohort if omics is None else cohort.select_omics(omics)
    return cohort.where(data["where"] or {})


def build_estimator(settings: Settings, device: str, *, for_report: bool = False) -> Estimator:
    """`for_report` turns on the extra work that only a report shows."""
    name = f"method={settings['method']['name']}"
    own = {key: value for key, value in settings["method"].items() if key not in ("name", "_target_")}
    kind = locate(settings["method"]["_target_"])
    parameters = inspect.signature(kind).parameters
    for parameter, option in {**_COMMON, "trainer": "trainer.NAME"}.items():
        if parameter in own:
            raise InputError(f"method.{parameter} is set by {option}=. Use that instead.")
    arguments = checked_arguments(kind, own, "method", name, hidden=[*_COMMON, "trainer"])
    arguments = {key: _with_objects(value, f"method.{key}") for key, value in arguments.items()}
    arguments |= {"random_state": settings["seed"], "device": device}
    arguments["adjust"] = settings["data"]["adjust"]
    if for_report:
        arguments = {key: value for key, value in _FOR_REPORT.items() if key in parameters} | arguments
    if "n_clusters" in parameters:
        arguments["n_clusters"] = settings["k"]
    elif settings["k"] != "auto":
        raise InputError(f"{name} predicts risk and has no subtypes. Leave out k={settings['k']}.")
    if trainer := _trainer_arguments(settings["trainer"], name, device, trains="trainer" in parameters):
        arguments["trainer"] = trainer
    return kind(**arguments)


def with_defaults(settings: Settings, model: Estimator) -> Settings:
    """The settings with every parameter of the method spelled out, for the record."""
    parameters = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in model.get_params(deep=False).items()
        if name not in (*_COMMON, "trainer", *settings["method"])
        and isinstance(value, int | float | str | list | tuple | None)
    }
    return {**settings, "method": settings["method"] | parameters}


def checked_arguments(
    target: Callable[..., Any],
    values: Mapping[str, Any],
    prefix: str,
    owner: str,
    hidden: Collection[str] = (),
) -> dict[str, Any]:
    """The options under `prefix`, once each is known to be a parameter of `target` and of the right type."""
    defaults = {n: p.default for n, p in inspect.signature(target).parameters.items() if n not in hidden}
    for name in values:
        if name not in defaults:
            raise unknown_option(f"{prefix}.{name}", [f"{prefix}.{other}" for other in defaults], owner)
    return {name: conform(f"{prefix}.{name}", value, defaults[name]) for name, value in values.items()}


def locate(name: str) -> Any:
    """What a dotted name on the command line stands for. Modules in the working directory count."""
    if not str(name).startswith("stratify.") and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return get_object(str(name))
    except (ImportError, ValueError) as error:
        raise InputError(
            f"Cannot import {name}: {error.__cause__ or error}. Write MODULE.CLASS, for a module that is "
            "installed or lies in the working directory."
        ) from None


def _with_objects(value: Any, option: str) -> Any:
    """Build whatever has a `_target_`."""
    if isinstance(value, list):
        return [_with_objects(item, option) for item in value]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return {key: _with_objects(item, f"{option}.{key}") for key, item in value.items()}
    locate(value["_target_"])
    try:
        return instantiate(value, _convert_="all")
    except InstantiationException as error:
        raise InputError(f"{option}: cannot make a {value['_target_']}: {error.__cause__ or error}") from None


def _trainer_arguments(trainer: Settings, method: str, device: str, *, trains: bool) -> dict[str, Any]:
    arguments = {name: value for name, value in trainer.items() if name != "accelerator"}
    if not arguments:
        return {}
    if not trains and "strategy" in arguments:
        raise InputError(
            f"trainer=ddp spreads the training of method=learned, and {method} has none to spread. To use "
            "several GPUs, run a sweep: stratify -m hydra/launcher=joblib seed=0,1,2,3 ..."
        )
    if not trains:
        raise InputError(f"trainer.{next(iter(arguments))} is for method=learned. {method} does not use it.")
    if "strategy" not in arguments and {"devices", "num_nodes"} & set(arguments):
        raise InputError("trainer.devices and trainer.num_nodes need trainer=ddp.")
    import torch
    from pytorch_lightning import Trainer

    from stratify.training.runner import quiet_trainer

    arguments = checked_arguments(Trainer, arguments, "trainer", "Lightning's Trainer", ["default_root_dir"])
    try:
        with quiet_trainer(torch.device(device), **arguments):
            return arguments
    except Exception as error:  # Lightning raises several types for a value that it does not accept
        raise InputError(f"Lightning refuses the trainer options {arguments}: {error}") from None
