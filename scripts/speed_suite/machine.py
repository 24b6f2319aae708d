"""The hardware and the versions behind a run."""

import os
import platform
import re
import timeit
from importlib import metadata
from pathlib import Path

import psutil
import torch

from speed_suite.case import Measurement, Settings, Side

PACKAGES = "stratify torch pytorch-lightning numpy scipy pandas pyarrow scikit-learn lifelines pycox"
MATRIX_SIZE = 2000


def _probe(settings: Settings) -> Measurement:
    torch.set_num_threads(1)  # as for the published times
    a, b = torch.randn(2, MATRIX_SIZE, MATRIX_SIZE)
    # The best time, since a core that seems slow would flatter every estimate.
    seconds = min(timeit.repeat(lambda: a @ b, number=1, repeat=6))
    gpu = "" if settings.device == "cpu" else torch.cuda.get_device_name()
    return Measurement(seconds, scores={"gflops": 2 * MATRIX_SIZE**3 / seconds / 1e9}, version=gpu)


PROBE = Side("matrix product", _probe)


def describe(probe: Measurement, threads: int) -> dict[str, str]:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    versions = [f"{name} {metadata.version(name)}" for name in PACKAGES.split()]
    return {
        "Machine": f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB",
        "Matrix product": f"{probe.scores['gflops']:.0f} GFLOP/s in float32 on one thread",
        "Device": probe.version or "CPU",
        "Threads": str(threads),
        "Versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }
