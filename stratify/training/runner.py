"""The one place that makes a Lightning Trainer."""

import gc
import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from subprocess import Popen
from typing import Any, NoReturn

import torch
from lightning_fabric.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelSummary, ProgressBar
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch import distributed

from stratify.errors import InputError
from stratify.ranks import current_launch, listed_devices
from stratify.training.global_state import global_state_kept

LOG_LEVELS = {
    "pytorch_lightning": logging.WARNING,
    "lightning_fabric": logging.WARNING,
    # These speak only if they were asked for.
    "pytorch_lightning.profilers": logging.INFO,
    "pytorch_lightning.callbacks.model_summary": logging.INFO,
}
_SWITCHES = {
    "enable_checkpointing": Checkpoint,
    "enable_progress_bar": ProgressBar,
    "enable_model_summary": ModelSummary,
}


@contextmanager
def quiet_trainer(device: torch.device, **options: Any) -> Iterator[Trainer]:
    """A Trainer on `device` that prints and writes nothing unless `options` (Trainer arguments) ask for it.

    Use it inside the `with` block, after which the process's global state is as it was.
    """
    callbacks = _as_list(options.get("callbacks"))
    defaults: dict[str, Any] = {
        "accelerator": device.type,
        "logger": False,
        "num_sanity_val_steps": 0,
        **{name: any(isinstance(one, kind) for one in callbacks) for name, kind in _SWITCHES.items()},
    }
    # A Trainer keeps its state in the strategy and in the list of callbacks, and the next fit needs them unused.
    options |= {"callbacks": callbacks, "strategy": copy(options.get("strategy", "auto"))}
    with _stopped_by_signals(), global_state_kept(device), _quiet(), _own_rank(), torch.enable_grad():
        trainer = Trainer(**(defaults | options | _processes(device, options)))
        # Lightning's handler would put SIGTERM off, lose it in the last steps, and call a collective from
        # wherever a rank happens to be. It also calls the handler that was there before, which is enough.
        trainer._signal_connector._sigterm_notifier_fn = lambda *_: None  # type: ignore[method-assign]
        if getattr(trainer.strategy, "_start_method", "popen") != "popen":
            raise InputError(
                "A strategy that spawns or forks trains copies, and their results would be lost. "
                "Use strategy='ddp' (trainer=ddp), from a script or a command."
            )
        if options.get("profiler") and options.get("default_root_dir") is not None:
            profiler = trainer.profiler  # type: ignore[attr-defined]
            profiler.filename = profiler.filename or "profile"
        try:
            yield trainer
        except BaseException:
            _end_children(getattr(trainer.strategy.launcher, "procs", []))
            raise


def _end_children(ranks: list[Popen]) -> None:
    """They leave the list first: Lightning watches it, and kills this process too if one of them has failed."""
    while ranks:
        rank = ranks.pop()
        rank.kill()
        rank.wait()


def _processes(device: torch.device, options: dict[str, Any]) -> dict[str, Any]:
    """The Trainer arguments that say which processes train.

    Lightning takes every Slurm job for one that srun started, so it is not left to guess.
    """
    strategy, plugins = options["strategy"], _as_list(options.get("plugins"))
    devices, n_nodes = options.get("devices", 1), options.get("num_nodes", 1)
    if devices == 1 and device.type != "cpu" and device.index is not None:
        devices = [device.index]
    environments = [*plugins, getattr(strategy, "cluster_environment", None)]
    if any(isinstance(one, ClusterEnvironment) for one in environments):
        return {"devices": devices}
    arguments = {"devices": devices, "plugins": [*plugins, LightningEnvironment()]}
    if strategy == "auto" and _count(devices) == n_nodes == 1:
        # A fit on one device is no rank of the job that it happens to run in.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        return arguments
    launch = current_launch()
    if launch is None:
        if n_nodes != 1 and "MASTER_ADDR" not in os.environ:
            raise InputError(
                f"num_nodes={n_nodes}, but nothing starts the other nodes. Put srun or torchrun before the command."
            )
        return arguments
    per_node, n_nodes = _count(options.get("devices", "auto")), options.get("num_nodes", launch.n_nodes)
    if per_node not in (None, launch.per_node) or n_nodes != launch.n_nodes:
        raise InputError(
            f"{launch.launcher} started {launch.per_node} process(es) on each of {launch.n_nodes} node(s), but the "
            f"trainer has devices={devices} and num_nodes={n_nodes}. Leave those two out, or make them match."
        )
    os.environ.update(launch.variables)
    return arguments | {"devices": devices if per_node else launch.per_node, "num_nodes": n_nodes}


def _count(devices: Any) -> int | None:
    """The number that Lightning's `devices` stands for, or None for "all"."""
    if (listed := listed_devices(devices)) is not None:
        return len(listed)
    return int(devices) if str(devices).isdigit() else None


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


@contextmanager
def _stopped_by_signals() -> Iterator[None]:
    """Ctrl-C and SIGTERM do what they do outside a fit, once Lightning has closed its logs."""
    is_main = threading.current_thread() is threading.main_thread()
    would_kill = is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    try:
        with ExitStack() as undo:
            if would_kill:
                undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _unwind))
            yield
    except SIGTERMException:
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None  # a container's first process survives the signal
    except SystemExit as stop:
        # Lightning answers Ctrl-C by leaving the interpreter, which is not a library's choice.
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise


def _unwind(*_: object) -> NoReturn:
    raise SIGTERMException(128 + signal.SIGTERM)


@contextmanager
def _own_rank() -> Iterator[None]:
    """End a process group that starts inside the block, and forget the rank in it."""
    had_group = distributed.is_available() and distributed.is_initialized()
    rank = getattr(rank_zero_only, "rank", 0)
    try:
        yield
    finally:
        rank_zero_only.rank = rank  # type: ignore[attr-defined]
        if not had_group and distributed.is_available() and distributed.is_initialized():
            distributed.destroy_process_group()
            # DDP's cycles keep the group's threads alive, and one that outlives the interpreter aborts it.
            gc.collect()


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        for name, level in LOG_LEVELS.items():
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield
