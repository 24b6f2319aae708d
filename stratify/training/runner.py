"""The one place that makes a Lightning Trainer."""

import gc
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Trainer
from torch import distributed

from stratify.training.global_state import global_state_kept

LOGGERS = ("pytorch_lightning", "lightning_fabric")


@contextmanager
def quiet_trainer(device: torch.device, **options: Any) -> Iterator[Trainer]:
    """A Trainer on `device` that prints and writes nothing unless `options` (Trainer arguments) ask for it.

    Use it inside the `with` block, after which the process's global state is as it was.
    """
    defaults: dict[str, Any] = {
        "accelerator": device.type,
        "devices": 1 if device.index is None or device.type == "cpu" else [device.index],
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    if options.get("strategy", "auto") == "auto" and options.get("devices", 1) == 1:
        # A fit on one device is no rank of the Slurm or MPI job that it happens to run in.
        defaults["plugins"] = [LightningEnvironment()]
    with global_state_kept(device), _quiet(), _own_process_group(), torch.enable_grad():
        try:
            yield Trainer(**(defaults | options))
        except SystemExit as stop:
            # Lightning answers Ctrl-C by leaving the interpreter, which is not a library's choice.
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            raise


@contextmanager
def _own_process_group() -> Iterator[None]:
    """End a process group that starts inside the block."""
    had_group = distributed.is_available() and distributed.is_initialized()
    try:
        yield
    finally:
        if not had_group and distributed.is_available() and distributed.is_initialized():
            distributed.destroy_process_group()
            # DDP's cycles keep the group's threads alive, and one that outlives the interpreter aborts it.
            gc.collect()


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        for logger in map(logging.getLogger, LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield
