"""Keep Lightning's side effects, from importing as well as from training, out of the caller's process."""

import os
import random
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1")]


@contextmanager
def global_state_kept(device: torch.device | None = None) -> Iterator[None]:
    """Restore warning filters, the environment, random state, signal handlers and torch's settings."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with warnings.catch_warnings(), torch.random.fork_rng(gpus), ExitStack() as undo:
        for gpu in gpus:  # Lightning makes its GPU the current one
            undo.enter_context(torch.cuda.device(gpu))
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        undo.callback(_set_environment, dict(os.environ))
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if (handler := signal.getsignal(number)) is not None:
                undo.callback(signal.signal, number, handler)
        undo.callback(torch.set_num_threads, torch.get_num_threads())  # DDP divides the cores among its ranks
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        undo.callback(_set_determinism, _determinism())
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global CPU generators, for code that takes no generator, such as a layer's constructor."""
    with global_state_kept():
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        random.seed(seed)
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
