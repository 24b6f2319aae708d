"""Decide what a command line asks for: one run, a sweep or a benchmark."""

from collections.abc import Sequence
from pathlib import Path

from omegaconf import OmegaConf

from stratify.cli.arguments import parse_argument
from stratify.cli.resources import choose_device
from stratify.cli.run import Run, run_task
from stratify.cli.settings import compose_settings
from stratify.cli.sweep import plan_sweep, run_sweep
from stratify.cli.terminal import Terminal
from stratify.errors import InputError


def run_command(words: Sequence[str], sweep: bool, config_dir: str | None, *, show_config: bool) -> None:
    if config_dir is not None and not Path(config_dir).is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder.")
    launcher_options, arguments = [], {}
    for word in words:
        name = word.lstrip("+").partition("=")[0]
        if "=" in word and (name == "hydra/launcher" or name.startswith("hydra.launcher.")):
            launcher_options.append(word)
        elif name.startswith(("hydra.", "hydra/")):
            raise InputError(
                f"{name} is not used: out= names the output folder. Of Hydra's own options, "
                "hydra/launcher= and hydra.launcher.NAME= apply."
            )
        else:
            argument = parse_argument(word, sweep=sweep)
            arguments[argument.name] = argument.values
    settings = compose_settings({name: values[0] for name, values in arguments.items()}, config_dir)
    terminal = Terminal()
    if show_config:
        terminal.say(OmegaConf.to_yaml(settings).rstrip())
    elif settings["task"] == "benchmark":
        if any(len(values) > 1 for values in arguments.values()):
            raise InputError("A benchmark needs no -m. Write its lists in brackets, as in 'k=[2,3]'.")
        from stratify.cli.tasks.benchmark import run_benchmark

        run_benchmark(settings, launcher_options, config_dir, terminal)
    elif sweep:
        run_sweep(plan_sweep(arguments, config_dir), launcher_options, terminal)
    elif launcher_options or settings["gpus"] is not None:
        raise InputError(
            "A launcher and gpus= spread the jobs of a sweep (-m) or a benchmark. "
            "To pick the GPU of a single run, set CUDA_VISIBLE_DEVICES."
        )
    else:
        run_task(Run(settings, choose_device(settings["trainer"]["accelerator"]), terminal))
