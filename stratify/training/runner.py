"""The one place that makes a Lightning Trainer."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Trainer
from pytorch_lightning.utilities.seed import isolate_rng

LOGGERS = ("pytorch_lightning", "lightning_fabric")
VARIABLES_SET_BY_LIGHTNING = ("CUDA_DEVICE_ORDER", "CUBLAS_WORKSPACE_CONFIG")


@contextmanager
def quiet_trainer(device: torch.device, **options: Any) -> Iterator[Trainer]:
    """A Trainer on `device` that prints and writes nothing unless `options` (Trainer arguments) ask for it.

    Use it inside the `with` block. Random state, logging, warning filters and torch's flags are then restored.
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
    with _quiet(), _restored(device), torch.enable_grad():
        try:
            yield Trainer(**(defaults | options))
        except SystemExit as stop:
            # Lightning answers Ctrl-C by leaving the interpreter, which is not a library's choice.
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            raise


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", module="pytorch_lightning.utilities._pytree")
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        for logger in map(logging.getLogger, LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield


@contextmanager
def _restored(device: torch.device) -> Iterator[None]:
    with isolate_rng(include_cuda=device.type == "cuda"), ExitStack() as undo:
        for name in VARIABLES_SET_BY_LIGHTNING:
            if name in os.environ:
                undo.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                undo.callback(os.environ.pop, name, None)
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT):
            undo.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        deterministic = torch.are_deterministic_algorithms_enabled()
        warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        try:
            yield
        finally:
            if torch.are_deterministic_algorithms_enabled() != deterministic:
                torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
