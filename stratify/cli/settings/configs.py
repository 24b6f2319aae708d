"""Find the configs of a command, and let Hydra compose them with the user's options."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from stratify.cli.settings.options import PATHS, Option, quoted
from stratify.cli.settings.schema import COMMON_DATA_OPTIONS, Config, resolve
from stratify.cli.settings.session import SHIPPED, compose_config, first_line, hydra_session, not_yaml
from stratify.cli.settings.validation import MAPPINGS, unknown_option
from stratify.errors import InputError

GROUPS = ("task", "method", "data", "trainer", "experiment")
_OPTIONAL_GROUPS = ("logger", "callbacks")  # of task=fit; each takes one name or a list
_HYDRA_KEY = re.compile(r"[\w.@/-]+", flags=re.ASCII)
_GROUP_NAME = re.compile(r"\w+(/\w+)*")  # such as method, or method/kernel
_EARLIER_RUN = "_earlier_run_"  # its name in Hydra's config store


class Configs:
    """The folders that Hydra searches, and the config that it starts from. The arguments are Hydra's flags."""

    def __init__(
        self, config_path: str | None = None, config_name: str = "config", config_dir: str | None = None
    ) -> None:
        own = [_folder("--config-dir", config_dir)] if config_dir is not None else []
        own += [Path("configs").resolve()] if Path("configs").is_dir() else []
        self._folders = [SHIPPED, *own]
        self._name = config_name.removesuffix(".yaml")
        places = self._folders if config_path is None else [_folder("--config-path", config_path)]
        folder, primary = _find_primary(places, self._name)
        # Only a config with a defaults list has groups beside it. One without is the record of a run.
        self._earlier_run = None if "defaults" in primary else primary
        if self._earlier_run is None:
            self._folders.insert(0, folder)
        self._composed = cache(self._compose)

    def compose(self, options: Sequence[Option]) -> Config:
        """The config of one run, with its interpolations not yet resolved."""
        groups = self._group_choices(options)
        values = [option for option in options if not self._is_group_choice(option)]
        declared = self._with_groups(groups)
        for option in values:
            is_undeclared = not option.prefix and option.section not in declared
            if is_undeclared or not (_HYDRA_KEY.fullmatch(option.name) or _literal_keys(option)):
                raise unknown_option(option.name, _option_names(declared), f"task={declared.get('task')}")
        overrides = [option for option in values if not _literal_keys(option)]
        # Composing takes 0.1 s, so the jobs of a sweep share it, and each then sets its own values. Hydra gets
        # every option of a section in which a key is added or removed, because there their order matters.
        sections = {option.section for option in values if option.prefix}
        shared = self._composed(groups, tuple(o for o in overrides if o.section in sections))
        config = _with_values(shared, [(o.name, o.value) for o in overrides if o.section not in sections])
        for option in filter(_literal_keys, values):
            _apply_literally(config, option)
        return config

    def compose_method(self, choice: str, parameters: Config) -> Config:
        """The resolved section that `method=choice method.NAME=VALUE ...` would give in a run of task=fit."""
        with hydra_session(self._folders[0]):
            config = compose_config("config", [self._search_path(), "task=fit", f"method={quoted(choice)}"])
        values = [(f"method.{name}", value) for name, value in parameters.items()]
        return cast(Config, resolve(_with_values(config, values))["method"])

    def compose_sweeper(self, options: Sequence[Option], sweeper: Sequence[Option]) -> Config:
        """`hydra.sweeper`, from the configs that `options` choose and from the `sweeper`'s own options."""
        choices = [option for option in sweeper if option.name.startswith("hydra/")]
        config = self._compose((*self._group_choices(options), *choices), with_hydra=True)
        values = [(option.name, option.value) for option in sweeper if option not in choices]
        return cast(Config, _with_values({"hydra": config["hydra"]}, values)["hydra"]["sweeper"])

    def _is_group_choice(self, option: Option) -> bool:
        if option.name in PATHS or not _GROUP_NAME.fullmatch(option.name) or isinstance(option.value, dict):
            return False
        return any((folder / option.name).is_dir() for folder in self._folders)

    def _group_choices(self, options: Sequence[Option]) -> tuple[Option, ...]:
        groups = tuple(_single_choice(option) for option in options if self._is_group_choice(option))
        names = {option.name for option in options if option.prefix != "~"}
        may_be_folder = "data.path" in names and not names & {"data", "experiment"}
        if may_be_folder and "path" not in self._with_groups(groups).get("data", {}):
            return (*groups, Option("data", "folder"))
        return groups

    def _with_groups(self, groups: tuple[Option, ...]) -> Config:
        try:
            return self._composed(groups, ())
        except InputError:
            others = [group for group in groups if group.name not in _OPTIONAL_GROUPS]
            if len(others) < len(groups) and "method" not in self._with_groups(tuple(others)):
                raise InputError("logger= and callbacks= belong to task=fit, with method=learned.") from None
            others = [group for group in groups if group.name.partition("/")[0] != "method"]
            if len(others) < len(groups) and "method" not in self._compose(others):
                raise InputError(
                    "method= belongs to task=fit. A benchmark takes 'methods=[A,B]', task=predict uses the "
                    "method of its model, and task=evaluate fits nothing."
                ) from None
            raise

    def _compose(
        self, groups: Sequence[Option], values: Sequence[Option] = (), *, with_hydra: bool = False
    ) -> Config:
        name = self._name
        if self._earlier_run is not None:
            name = _EARLIER_RUN
            ConfigStore.instance().store(name, _to_repeat(self._earlier_run, groups))
        # Parameters of a method or a loader are in no config, so ++ adds them. They are validated later.
        overrides = [*groups, *(replace(option, prefix=option.prefix or "++") for option in values)]
        with hydra_session(self._folders[0]):
            config = compose_config(name, [self._search_path(), *map(str, overrides)], with_hydra=with_hydra)
        return cast(Config, OmegaConf.to_container(config))

    def _search_path(self) -> str:
        others = [folder for folder in dict.fromkeys(self._folders) if folder != self._folders[0]]
        return f"hydra.searchpath=[{','.join(quoted(f'file://{folder}') for folder in others)}]"


def _with_values(config: Config | DictConfig, values: Iterable[tuple[str, Any]]) -> Config:
    """A copy of the config, with each dotted name set as Hydra's ++NAME=VALUE sets it."""
    copy = OmegaConf.create(config)
    for name, value in values:
        try:
            OmegaConf.update(copy, name, value, force_add=True)
        except (OmegaConfBaseException, TypeError, ValueError) as error:
            raise InputError(f"Cannot set {name}={value}: {first_line(error)}") from None
    return cast(Config, OmegaConf.to_container(copy))


def _single_choice(option: Option) -> Option:
    """Our groups take one name, and no +: they are in the defaults list, where Hydra would refuse that."""
    if option.name not in (*GROUPS, *_OPTIONAL_GROUPS) or option.prefix == "~":
        return option
    if option.name in _OPTIONAL_GROUPS and isinstance(option.value, list | None):
        return Option(option.name, option.text if option.value else "[]")
    return Option(option.name, option.text if isinstance(option.value, str) else quoted(str(option.text)))


def _folder(flag: str, path: str) -> Path:
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"{flag} {path} is not a folder.")
    return folder


def _find_primary(folders: Sequence[Path], name: str) -> tuple[Path, Config]:
    for folder in folders:
        if (file := folder / f"{name}.yaml").is_file():
            try:
                config = OmegaConf.to_container(OmegaConf.load(file))
            except YAMLError as error:
                raise not_yaml(error) from None
            if not isinstance(config, dict) or not config.keys() & {"defaults", "task"}:
                raise InputError(
                    f"{file} is not the config.yaml of a run. A config of your own starts with "
                    "'defaults: [config, _self_]', and has another name than config."
                )
            return folder, cast(Config, config)
    raise InputError(
        f"There is no {name}.yaml in {' or '.join(map(str, folders))}. To repeat a run, give --config-path "
        "the output folder of a single run, a benchmark, or one job of a sweep."
    )


def _to_repeat(run: Config, groups: Sequence[Option]) -> Config:
    """A run's record as a primary config, in which each chosen group replaces its section."""
    # Permission to replace results was given for that run, and does not carry over.
    config: Config = {**run, "overwrite": False, "defaults": ["_self_"]}
    for group in (group for group in groups if not group.name.startswith("hydra/")):
        is_optional = group.name in _OPTIONAL_GROUPS and run.get("task") == "fit"
        if not (is_optional or isinstance(run.get(group.name), dict)):
            raise InputError(
                f"A repeated run of task={run.get('task')} cannot take {group}. Leave out --config-path to "
                "start a new one."
            )
        kept = COMMON_DATA_OPTIONS if group.name == "data" else ()
        config[group.name] = {name: run[group.name][name] for name in kept if name in run[group.name]}
        config["defaults"].append({group.name: None})
    return config


def _option_names(config: Config) -> set[str]:
    data = {f"data.{name}" for name in config.get("data", {}) if name not in ("name", "_target_")}
    return {*config, *data}


def _literal_keys(option: Option) -> list[str]:
    """The keys that lead to an option which Hydra could misread, or none.

    A key of a mapping is the user's own name, which may hold spaces or dots. `model=PATH` would choose a config
    if the user's configs had a folder named model.
    """
    for mapping in MAPPINGS:
        if option.name.startswith(f"{mapping}."):
            return [*mapping.split("."), option.name.removeprefix(f"{mapping}.")]
    return option.name.split(".") if option.name in PATHS and not option.prefix else []


def _apply_literally(config: Config, option: Option) -> None:
    *parents, key = _literal_keys(option)
    node: dict[str, Any] = config
    for parent in parents:
        if not isinstance(node.get(parent), dict):
            node[parent] = {}
        node = node[parent]
    if option.prefix != "~":
        node[key] = option.value
    elif node.pop(key, None) is None:
        raise InputError(f"Cannot remove {option.name}, which is not set.")
