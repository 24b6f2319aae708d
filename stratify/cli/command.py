"""Decide what a command line asks for: to print its settings, one run, a sweep or a task made of jobs."""

from collections.abc import Sequence

from omegaconf import OmegaConf

from stratify.cli.jobs.resources import choose_device
from stratify.cli.jobs.runner import run_batch
from stratify.cli.run import Run, run_task
from stratify.cli.settings.configs import Configs
from stratify.cli.settings.options import Option, parse_word
from stratify.cli.settings.schema import read_settings, resolve, task_module
from stratify.cli.terminal import Terminal
from stratify.errors import InputError


def print_config(words: Sequence[str], configs: Configs, *, sweep: bool, resolved: bool) -> None:
    """Of a sweep, this prints the first job."""
    grid, _ = _read_words(words, sweep=sweep)
    config = configs.compose([values[0] for values in grid])
    if resolved:
        config = read_settings(resolve(config)).as_config()
    Terminal().print(OmegaConf.to_yaml(config).rstrip())


def run_command(words: Sequence[str], configs: Configs, *, sweep: bool) -> None:
    grid, launcher_options = _read_words(words, sweep=sweep)
    options = [values[0] for values in grid]
    settings = read_settings(resolve(configs.compose(options)))
    task, terminal = task_module(settings.task), Terminal()
    terminal.notes(
        f"task={settings.task} has no option {option.name}, so it is only recorded."
        for option in options
        if "+" in option.prefix and option.name in settings.extra
    )
    if hasattr(task, "plan_jobs"):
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
        run_task(Run(settings, choose_device(settings.trainer["accelerator"]), terminal))


def _read_words(words: Sequence[str], *, sweep: bool) -> tuple[list[list[Option]], list[str]]:
    """The values of each option, and the words for Hydra's launcher. A repeated option has its last values."""
    grid, launcher_options = {}, []
    for word in words:
        name = word.lstrip("+~").partition("=")[0]
        if "=" in word and (name == "hydra/launcher" or name.startswith("hydra.launcher.")):
            launcher_options.append(word)
        elif name.startswith(("hydra.", "hydra/")):
            raise InputError(
                f"{name} is not used: out= names the output folder. Of Hydra's own options, "
                "hydra/launcher= and hydra.launcher.NAME= apply."
            )
        else:
            grid[name, word.startswith("~")] = parse_word(word, sweep=sweep)
    return list(grid.values()), launcher_options
