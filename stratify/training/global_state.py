"""Keep Lightning's side effects, from importing as well as from training, out of the caller's process."""

import os
import random
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def global_state_kept(device: torch.device | None = None) -> Iterator[None]:
    """Restore warning filters, the environment, random state, Ctrl-C and torch's flags after the block."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with warnings.catch_warnings(), torch.random.fork_rng(gpus), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(_set_environment, dict(os.environ))
        on_interrupt = signal.getsignal(signal.SIGINT)
        if on_interrupt is not None and threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGINT, on_interrupt)
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        undo.callback(_set_determinism, _determinism())
        yield


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _determinism() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


def _set_determinism(flags: tuple[bool, bool]) -> None:
    if flags != _determinism():  # setting them imports torch's compiler
        torch.use_deterministic_algorithms(flags[0], warn_only=flags[1])
