"""Compose the settings of one run from the shipped configs and the user's options."""

import copy
import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from stratify.cli.arguments import PATHS
from stratify.errors import InputError

Settings = dict[str, Any]

GROUPS = ("task", "method", "data", "trainer", "experiment")
# Their keys are the user's own names, which may hold dots.
_TABLES = ("data.where", "data.kinds", "data.orientation", "label_names")
# Their keys are checked later, against the parameters of what they configure.
_OPEN = ("method", "trainer", "evidence")
_NAME_LISTS = ("data.omics", "data.adjust", "cohorts")


def hydra_session() -> initialize_config_module:
    return initialize_config_module("stratify.configs", job_name="stratify", version_base="1.3")


def compose_settings(options: Mapping[str, Any], config_dir: str | None = None) -> Settings:
    """Hydra composes the chosen groups; the other options are then checked and set one by one."""
    groups = {name: str(options[name]) for name in GROUPS if name in options}
    if "data.path" in options and "experiment" not in groups:
        groups.setdefault("data", "folder")
    settings = copy.deepcopy(_compose_groups(tuple(groups.items()), config_dir))
    for name, value in options.items():
        if name not in GROUPS:
            _set_option(settings, name, value)
    try:
        resolved = OmegaConf.to_container(OmegaConf.create(settings), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(
            f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}. "
            "${NAME} stands for the value of another option."
        ) from None
    return cast(Settings, resolved)


def check_choice(group: str, choice: str, config_dir: str | None = None) -> None:
    choices = group_choices(group, config_dir)
    if choice not in choices:
        raise InputError(f"There is no {group}={choice}. Choose from: {', '.join(choices)}.")


def group_choices(group: str, config_dir: str | None = None) -> list[str]:
    with hydra_session():
        shipped = GlobalHydra.instance().config_loader().get_group_options(group)
    own = [path.stem for path in Path(config_dir, group).glob("*.yaml")] if config_dir else []
    return sorted({*shipped, *own})


def conform(name: str, value: Any, default: Any) -> Any:
    """The value in the form of its default. Without this check, `overwrite=no` would count as true."""
    if isinstance(default, list | tuple) or name in (*_NAME_LISTS, "gpus"):
        if value is None:
            return default
        items = value if isinstance(value, list) else [value]
        return [str(item) for item in items] if name in _NAME_LISTS else items
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise InputError(f"{name}={value}: write true or false.")
    elif isinstance(default, int) and type(value) is not int:
        raise InputError(f"{name}={value}: write a whole number.")
    elif isinstance(default, float) and type(value) not in (int, float):
        raise InputError(f"{name}={value}: write a number.")
    return value


def unknown_option(name: str, known: Iterable[str], owner: str) -> InputError:
    names = sorted(known)
    last = name.rpartition(".")[2]
    close = [other for other in names if other.rpartition(".")[2] == last]
    close = close or difflib.get_close_matches(name, names, n=1, cutoff=0.75)
    advice = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(names)}."
    return InputError(f"{owner} has no option {name}. {advice}")


def required_path(settings: Settings, name: str, what: str) -> Path:
    if settings[name] is None:
        raise InputError(f"task={settings['task']} needs {name}=PATH: {what}.")
    return Path(settings[name]).expanduser()


@cache
def _compose_groups(groups: Sequence[tuple[str, str]], config_dir: str | None) -> Settings:
    for group, choice in groups:
        check_choice(group, choice, config_dir)
    overrides = [f"{group}={choice}" for group, choice in groups]
    if config_dir:
        overrides.append(f"hydra.searchpath=[{quoted(f'file://{Path(config_dir).resolve()}')}]")
    try:
        with hydra_session():
            config: DictConfig = compose("config", overrides)
    except (HydraException, YAMLError) as error:
        if "Could not override 'method'" in str(error):
            raise InputError(
                "method= belongs to task=fit. A benchmark takes 'methods=[A,B]', task=predict uses the "
                "method of its model, and task=evaluate fits nothing."
            ) from None
        raise InputError(f"Cannot compose {' '.join(overrides)}: {error}") from None
    return cast(Settings, OmegaConf.to_container(config))


def quoted(text: str) -> str:
    """Text as one value in Hydra's grammar."""
    return "'" + text.replace("'", "\\'") + "'"


def _set_option(settings: Settings, name: str, value: Any) -> None:
    known = dict(_options(settings))
    table = next((table for table in _TABLES if table in known and name.startswith(f"{table}.")), None)
    if table:
        keys = [*table.split("."), name.removeprefix(f"{table}.")]
    else:
        keys = name.split(".")
        if not (keys[0] in _OPEN and keys[0] in settings):
            if name not in known:
                raise unknown_option(name, {*known, *set(GROUPS) & set(settings)}, _describe(settings, name))
            value = value if name in PATHS else conform(name, value, known[name])
    node = settings
    for key in keys[:-1]:
        if not isinstance(node.get(key), dict):
            node[key] = {}
        node = node[key]
    node[keys[-1]] = value


def _options(settings: Settings) -> Iterator[tuple[str, Any]]:
    """The options that the configs declare, with their values."""
    yield from ((name, value) for name, value in settings.items() if name not in GROUPS)
    for name, value in settings["data"].items():
        if name not in ("name", "_target_"):
            yield f"data.{name}", value


def _describe(settings: Settings, name: str) -> str:
    return f"data={settings['data']['name']}" if name.startswith("data.") else f"task={settings['task']}"
