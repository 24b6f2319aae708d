"""Build the estimator that the settings describe."""

import inspect
from typing import Any

import torch

from stratify.cli.settings.schema import Config
from stratify.cli.settings.targets import build_targets, split_target
from stratify.cli.settings.validation import schema_of, validate
from stratify.devices import resolve_device
from stratify.errors import InputError
from stratify.methods.classifier import SubtypeClassifier
from stratify.methods.risk.risk_model import RiskModel
from stratify.methods.subtyping.subtyper import Subtyper
from stratify.storable import constructor_parameters

# The parameters that are not set by method.NAME, and the options that set them.
_SET_ELSEWHERE = {
    "n_clusters": "k",
    "random_state": "seed",
    "adjust": "data.adjust",
    "device": "trainer",
    "trainer": "trainer.NAME",
}
# A method that lacks one of these parameters can run as long as the option keeps this value.
_NOT_ASKED_FOR = {"n_clusters": "auto", "random_state": 0, "adjust": []}
_FOR_REPORT = {"compare": [2, 3, 4, 5], "track_silhouette": True}

Model = Subtyper | SubtypeClassifier | RiskModel


def build_estimator(config: Config, device: str, *, for_report: bool = False) -> Model:
    """The estimator of a config's `method`, `k`, `seed`, `data.adjust` and `trainer`.

    `for_report` turns on the extra work that only a report shows.
    """
    method, kind, options = split_target("method", config["method"])
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        target = config["method"]["_target_"]
        raise InputError(
            f"{method}: {target} must be a subclass of stratify.Subtyper or stratify.RiskModel, or of "
            "stratify.SubtypeClassifier."
        )
    parameters = constructor_parameters(kind)
    for parameter, option in _SET_ELSEWHERE.items():
        if parameter in options:
            raise InputError(f"method.{parameter} is set by {option}=. Use that instead.")
    options = validate(schema_of(parameters, hidden=_SET_ELSEWHERE), options, method, "method.")

    common = {"n_clusters": config["k"], "random_state": config["seed"], "adjust": config["data"]["adjust"]}
    if not issubclass(kind, Subtyper) and config["k"] != "auto":
        job = "predicts risk and has no subtypes" if issubclass(kind, RiskModel) else "learns known subtypes"
        raise InputError(f"{method} {job}. Leave out k={config['k']}.")
    for name, value in common.items():
        if name not in parameters and value != _NOT_ASKED_FOR[name]:
            raise _lacks_parameter(method, name, f"{_SET_ELSEWHERE[name]}={value}")
    common |= {"device": device, **(_FOR_REPORT if for_report else {})}
    if trainer := _trainer_arguments(config["trainer"], method, device, trains="trainer" in parameters):
        common["trainer"] = trainer

    arguments = {name: value for name, value in common.items() if name in parameters}
    model = kind(**arguments | build_targets(options, "method"))
    # A class without the parameter chooses its own device, which is fine if that is the one asked for.
    accelerator = config["trainer"]["accelerator"]
    own_choice = "cpu" if resolve_device(model.device).type == "cpu" else "gpu"
    if "device" not in parameters and accelerator not in ("auto", own_choice):
        raise _lacks_parameter(method, "device", f"trainer={accelerator}")
    return model


def with_all_parameters(method: Config, model: Model) -> Config:
    """The `method` settings with every parameter that YAML can hold spelled out, for config.yaml."""
    return method | {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in model.get_params(deep=False).items()
        if name not in (*_SET_ELSEWHERE, *method) and _is_plain(value)
    }


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(item is None or type(item) in (bool, int, float, str) for item in items)


def _lacks_parameter(method: str, parameter: str, option: str) -> InputError:
    return InputError(
        f"{method} cannot take {option}, because its class has no parameter {parameter}. "
        "Leave the option out, or add the parameter to the class."
    )


def _trainer_arguments(trainer: Config, method: str, device: str, *, trains: bool) -> dict[str, Any]:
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
    from pytorch_lightning import Trainer

    from stratify.training.runner import quiet_trainer

    schema = schema_of(inspect.signature(Trainer).parameters, hidden=["default_root_dir"])
    arguments = validate(schema, arguments, "Lightning's Trainer", "trainer.")
    try:
        with quiet_trainer(torch.device(device), **arguments):
            return arguments
    except Exception as error:  # Lightning raises several types for a value that it does not accept
        raise InputError(f"Lightning refuses the trainer options {arguments}: {error}") from None
