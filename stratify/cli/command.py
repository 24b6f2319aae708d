"""Decide what a command line asks for: to print its settings, one run, a sweep, a search or a task made of jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from omegaconf import OmegaConf

from stratify.cli.jobs.resources import own_device
from stratify.cli.jobs.runner import run_batch
from stratify.cli.run import Run, run_task
from stratify.cli.settings.configs import Configs
from stratify.cli.settings.options import Option, parse_word
from stratify.cli.settings.schema import Config, read_settings, resolve, task_module
from stratify.cli.terminal import Terminal
from stratify.errors import InputError

_PARAMS = "hydra.sweeper.params."


@dataclass(frozen=True)
class _Command:
    words: list[str]  # one for each option
    grid: list[list[Option]]  # the values of each
    launcher_options: list[str]
    search: Config | None  # `hydra.sweeper`, if that is Optuna

    @property
    def first_options(self) -> list[Option]:
        return [values[0] for values in self.grid]


def print_config(words: Sequence[str], configs: Configs, *, sweep: bool, resolved: bool) -> None:
    """Of a sweep, this prints the first job."""
    config = configs.compose(_read_command(words, configs, sweep=sweep).first_options)
    if resolved:
        config = read_settings(resolve(config)).as_config()
    Terminal().print(OmegaConf.to_yaml(config).rstrip())


def run_command(words: Sequence[str], configs: Configs, *, sweep: bool) -> None:
    command = _read_command(words, configs, sweep=sweep)
    grid, options, launcher_options = command.grid, command.first_options, command.launcher_options
    settings = read_settings(resolve(configs.compose(options)))
    task, terminal = task_module(settings.task), Terminal()
    terminal.notes(
        f"task={settings.task} has no option {option.name}, so it is only recorded."
        for option in options
        if "+" in option.prefix and option.name in settings.extra
    )
    if command.search is not None:
        from stratify.cli.jobs.search import Search

        run_batch(Search(command.words, command.search, configs), launcher_options, terminal)
    elif hasattr(task, "plan_jobs"):
        if any(len(values) > 1 for values in grid):
            raise InputError(f"A {settings.task} needs no -m. Write its lists in brackets, as in 'k=[2,3]'.")
        run_batch(task.plan_jobs(settings, configs), launcher_options, terminal)
    elif sweep:
        from stratify.cli.jobs.sweep import Sweep

        with terminal.step("Planning the jobs"):
            batch = Sweep(grid, configs)
        run_batch(batch, launcher_options, terminal)
    elif launcher_options or settings.gpus is not None:
        raise InputError(
            "A launcher and gpus= spread the jobs of a sweep (-m) or a benchmark. "
            "To pick the GPU of a single run, set CUDA_VISIBLE_DEVICES."
        )
    else:
        with own_device(settings.trainer) as (device, note):
            terminal.notes([note] if note else [])
            run_task(Run(settings, device, terminal))


def _read_command(words: Sequence[str], configs: Configs, *, sweep: bool) -> _Command:
    own, launcher_options, sweeper_options = _sort_words(words)
    search = None
    if sweep:
        firsts = [parse_word(word, sweep=True, intervals=True)[0] for word in _last_of_each(own)]
        sweeper = configs.compose_sweeper(firsts, sweeper_options)
        if not isinstance(params := sweeper.pop("params", None) or {}, dict):
            raise InputError(f"hydra.sweeper.params={params} lacks a name. Give each option as NAME: VALUES.")
        own = [*_as_words(params), *own]
        if not sweeper.get("_target_", "").endswith("BasicSweeper"):
            search = sweeper
        elif unused := [option.name for option in sweeper_options if option.name.startswith("hydra.")]:
            raise InputError(f"{unused[0]} belongs to a search. Add hydra/sweeper=optuna.")
    elif sweeper_options:
        raise InputError(f"{sweeper_options[0].name} belongs to a search. Add -m.")
    own = _last_of_each(own)
    grid = [parse_word(word, sweep=sweep, intervals=search is not None) for word in own]
    return _Command(own, grid, launcher_options, search)


def _sort_words(words: Sequence[str]) -> tuple[list[str], list[str], list[Option]]:
    """The words for the jobs, those for Hydra's launcher, and the options of the sweeper."""
    own, launcher, sweeper = [], [], []
    for word in words:
        name, has_value, text = word.lstrip("+~").partition("=")
        if has_value and (name == "hydra/launcher" or name.startswith("hydra.launcher.")):
            launcher.append(word)
        elif name.startswith(_PARAMS):
            own.append(name.removeprefix(_PARAMS) + has_value + text.strip("'\""))
        elif has_value and name.startswith(("hydra/sweeper", "hydra.sweeper.")):
            sweeper += parse_word(f"{name}={text}", sweep=False)
        elif name.startswith(("hydra.", "hydra/")):
            raise InputError(
                f"{name} is not used: out= names the output folder. Of Hydra's own options, "
                "hydra/launcher=, hydra.launcher.NAME=, hydra/sweeper= and hydra.sweeper.NAME= apply."
            )
        else:
            own.append(word)
    return own, launcher, sweeper


def _last_of_each(words: Sequence[str]) -> list[str]:
    """A repeated option has its last values."""
    return list(
        {(word.lstrip("+~").partition("=")[0], word.startswith("~")): word for word in words}.values()
    )


def _as_words(params: Config, prefix: str = "") -> Iterator[str]:
    for name, values in params.items():
        if isinstance(values, dict):
            yield from _as_words(values, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}={values}"
