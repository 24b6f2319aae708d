"""Devices and threads: what one run uses, and how the jobs on one machine share them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from stratify.cli.settings.schema import Config
from stratify.errors import InputError

_POLL_SECONDS = 0.1


@contextmanager
def own_device(trainer: Config, leased: str | None = None) -> Iterator[tuple[str, str | None]]:
    """A run's device, which is current inside the block, and the note if its GPU did not work."""
    import torch

    from stratify.devices import full_precision, try_device

    name = "cpu" if leased == "cpu" else trainer["accelerator"]
    device, note = try_device(name, trainer, gpu=torch.device(leased or "cpu").index)
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), full_precision():
        yield str(device), note


@dataclass(frozen=True)
class DevicePool:
    """The slots in which jobs run on this machine: one for each of `devices`, held by a file lock.

    The system frees a lock when its holder dies, so a crashed job gives its GPU back.
    """

    locks: Path
    devices: tuple[str, ...]
    threads: int  # for each job
    visible_gpus: str | None = None  # CUDA_VISIBLE_DEVICES as the command saw it

    @contextmanager
    def lease(self) -> Iterator[str]:
        """Wait for a free slot, and yield its device."""
        while True:
            for slot, device in enumerate(self.devices):
                lock = FileLock(self.locks / f"slot-{slot}.lock", timeout=0)
                try:
                    lock.acquire()
                except Timeout:
                    continue
                try:
                    yield device
                finally:
                    lock.release()
                return
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def use(self) -> Iterator[str]:
        """Lease a slot, and confine this process to its share of the threads."""
        with self.lease() as device:
            # submitit's local mode hides all GPUs from a job. They are shown again before torch looks.
            if self.visible_gpus is not None:
                os.environ["CUDA_VISIBLE_DEVICES"] = self.visible_gpus
            import torch
            from threadpoolctl import threadpool_limits

            before = torch.get_num_threads()
            torch.set_num_threads(self.threads)
            try:
                with threadpool_limits(self.threads):
                    yield device
            finally:
                torch.set_num_threads(before)
                torch.cuda.empty_cache()


def make_pool(
    locks: Path, accelerator: str, gpus: list[int] | None, at_once: int | None, n_jobs: int
) -> DevicePool:
    """Slots for `at_once` jobs at a time; by default one for each GPU, or without GPUs one for each core."""
    import torch
    from joblib import cpu_count

    if gpus is not None and accelerator == "cpu":
        raise InputError("gpus= and trainer=cpu contradict each other. Leave one of them out.")
    count = torch.cuda.device_count()
    if gpus is not None and not (gpus and all(gpu in range(count) for gpu in gpus)):
        raise InputError(f"gpus={gpus}, but PyTorch finds {count} GPUs. They are numbered from 0.")
    if accelerator == "gpu" and not count:
        raise InputError(
            "trainer=gpu, but PyTorch finds no GPU. Use trainer=cpu, or install a CUDA build of PyTorch."
        )
    if accelerator == "cpu" or not count:  # each job tries its own GPU, and this process none
        devices, visible = ["cpu"] * (at_once or cpu_count()), None
    else:
        devices = [f"cuda:{gpu}" for gpu in gpus or range(count)][:at_once]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    devices = devices[:n_jobs]
    threads = min(torch.get_num_threads(), max(1, cpu_count() // len(devices)))
    return DevicePool(locks, tuple(devices), threads, visible)
