"""Build the estimator that the settings describe."""

from stratify.cli.settings.schema import Config
from stratify.cli.settings.targets import build_targets, locate, split_target
from stratify.cli.settings.trainer import check_trainer, trainer_arguments
from stratify.cli.settings.validation import schema_of, validate
from stratify.devices import resolve_device
from stratify.errors import InputError
from stratify.functional.sampling import seeded_generator
from stratify.methods.classifier import SubtypeClassifier
from stratify.methods.risk.risk_model import RiskModel
from stratify.methods.subtyping.subtyper import Subtyper
from stratify.persistence.folder import load
from stratify.storable import constructor_parameters
from stratify.training.global_state import seeded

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
    """The estimator of a config's `method`, `k`, `seed`, `data.adjust`, `trainer`, `logger` and `callbacks`.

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
    check_trainer(config, method, device, trains="trainer" in parameters)
    if trainer := trainer_arguments(config):
        common["trainer"] = trainer

    if isinstance(options.get("start_from"), str):
        classes = [locate(name) for name in config.get("classes", ())]
        common["start_from"] = load(options.pop("start_from"), classes=classes, device=device)

    arguments = {name: value for name, value in common.items() if name in parameters}
    with seeded(seeded_generator(config["seed"]).initial_seed()):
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
