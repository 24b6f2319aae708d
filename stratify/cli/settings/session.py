"""Start Hydra on the shipped configs, and turn its failures into one line."""

from collections.abc import Sequence
from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig
from yaml import YAMLError

import stratify
from stratify.errors import InputError

_PACKAGE = Path(stratify.__file__).resolve().parent
# The wheel has the configs inside the package. A checkout, and so an editable install, has them beside it.
SHIPPED = (_PACKAGE if (_PACKAGE / "configs/config.yaml").exists() else _PACKAGE.parent) / "configs"


def hydra_session(folder: Path = SHIPPED) -> initialize_config_dir:
    return initialize_config_dir(str(folder), job_name="stratify", version_base="1.3")


def compose_config(name: str, overrides: Sequence[str], *, with_hydra: bool = False) -> DictConfig:
    """Call this inside a `hydra_session`."""
    try:
        return compose(name, list(overrides), return_hydra_config=with_hydra)
    except MissingConfigException as error:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        if not error.options:
            raise InputError(f"There is no config {error.missing_cfg_file}.") from None
        raise InputError(f"There is no {group}={choice}. Choose from: {', '.join(error.options)}.") from None
    except YAMLError as error:
        raise not_yaml(error) from None
    except (HydraException, ValueError) as error:
        raise InputError(
            f"Cannot compose the settings: {first_line(str(error) or error.__cause__)}"
        ) from None


def not_yaml(error: YAMLError) -> InputError:
    return InputError(f"A config is not valid YAML: {' '.join(str(error).split())}.")


def first_line(error: object) -> str:
    """Hydra and OmegaConf follow a message with lines about their own state."""
    return str(error).partition("\n")[0].rstrip(".") + "."
