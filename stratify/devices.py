"""Where a method runs, and in what precision."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from stratify.errors import InputError
from stratify.ranks import listed_devices, local_rank


def resolve_device(name: str | torch.device, trainer: Mapping[str, Any] | None = None) -> torch.device:
    """As `try_device`, with the note as a warning."""
    device, note = try_device(name, trainer)
    if note is not None:
        warnings.warn(note, RuntimeWarning, stacklevel=2)
    return device


def try_device(
    name: str | torch.device, trainer: Mapping[str, Any] | None = None, *, gpu: int | None = None
) -> tuple[torch.device, str | None]:
    """The device that a user named, and a note if "auto" had to pass over a GPU that does not work.

    "gpu" is "cuda". Only this process's own GPU is tried: its rank's among the `trainer`'s devices, or number `gpu`.
    """
    try:
        device = torch.device("cuda" if name in ("auto", "gpu") else name)
    except (RuntimeError, TypeError):
        raise InputError(f"Unknown device {name!r}. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.") from None
    if device.type != "cuda":
        return device, None
    trainer = trainer or {}
    is_rank = trainer.get("devices", 1) != 1 or trainer.get("strategy", "auto") != "auto"
    # PyTorch explains an old driver, or a card that it has no kernels for, in warnings as it starts.
    with warnings.catch_warnings(record=True, action="always") as caught:
        count, failure = torch.cuda.device_count(), []
        if count:
            device = _own_gpu(device.index if gpu is None else gpu, trainer.get("devices"), is_rank, count)
            failure = _try_gpu(device, count)
    if count and not failure:
        return device, None
    reasons = "\n".join([*failure, *(str(warning.message).strip() for warning in caught)])
    # A rank that fell back alone would leave the others waiting.
    if name == "auto" and not (is_rank and count):
        note = f"The GPU cannot be used, so this runs on the CPU. PyTorch says:\n{reasons}"
        return torch.device("cpu"), note if reasons else None
    reasons = reasons or "PyTorch finds no GPU. If there is one, install a CUDA build of PyTorch."
    raise InputError(
        f"{device} cannot be used. Use device='cpu' (trainer.accelerator=cpu in a command). {reasons}"
    )


def _own_gpu(index: int | None, devices: Any, is_rank: bool, count: int) -> torch.device:
    rank, listed = local_rank(), listed_devices(devices)
    if listed is not None and rank < len(listed):
        return torch.device("cuda", listed[rank])
    # A launcher may show each process all of the node's GPUs, or only its own.
    if (is_rank and devices is not None) or (index is None and 0 < rank < count):
        return torch.device("cuda", rank)
    return torch.device("cuda" if index is None else f"cuda:{index}")


def _try_gpu(device: torch.device, count: int) -> list[str]:
    """What goes wrong, if anything. Being visible says nothing about the driver, the kernels or free memory."""
    if (device.index or 0) >= count:
        return [f"PyTorch sees {count} GPU(s), numbered from 0."]
    try:
        with torch.cuda.device(device):
            ones = torch.ones(2, 2, device=device)
            (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return [str(error).strip().partition("\n")[0]]  # the rest is advice on debugging
    return []


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply float32 matrices in float32, whatever the caller has set. Also a decorator.

    Distances come from differences of such products, of which TF32 and bfloat16 leave three digits or fewer.
    """
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    if set(before) <= {"none", "ieee"}:
        yield
        return
    for backend in backends:
        backend.fp32_precision = "ieee"  # or PyTorch may refuse to read its older setting
    older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = "none"  # follows torch.backends.fp32_precision
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision
