"""The kinds of side: a Python call, a command line, a peer in another interpreter and a published time."""

import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speed_suite.case import Measurement, Settings, Side, Skipped
from speed_suite.environments import peer_command
from speed_suite.timing import median_time

PUBLISHED_GFLOPS = 115.0  # of the core on which the papers' programs were timed


@dataclass(frozen=True)
class Job:
    """A call to time. A slow one warms up on a small input. `scale` takes a sample's time to the whole job's."""

    run: Callable[[], object]
    warm_up: Callable[[], object] | None = None
    scores: Callable[[], dict[str, float]] = dict
    scale: float = 1.0


def call(name: str, make_job: Callable[..., Job], *arguments: Any) -> Side:
    """Time the job that `make_job(device, *arguments)` sets up."""

    def measure(settings: Settings) -> Measurement:
        job = make_job(settings.device, *arguments)

        def run(work: Callable[[], object] = job.run) -> None:
            work()
            if settings.device != "cpu":
                torch.cuda.synchronize()

        run(job.warm_up or job.run)
        timing = median_time(run, settings.budget)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return Measurement(timing["seconds"] * job.scale, int(timing["repeats"]), peak, job.scores())

    return Side(name, measure)


def command(name: str, arguments: Callable[[Settings], list[str]]) -> Side:
    """Time a new Python process. The benchmark's own imports have warmed the file cache."""

    def measure(settings: Settings) -> Measurement:
        found = _launch([sys.executable, *arguments(settings)], 2 * settings.budget, settings.scratch)
        return Measurement(found["seconds"], found["repeats"], found["peak_mb"])

    return Side(name, measure)


def external(
    name: str, peer: str, task: str, make_arrays: Callable[[], dict[str, Any]], scale: float = 1.0
) -> Side:
    """Time a task of a script in peers/. The script times itself, so its start and its reading do not count."""

    def measure(settings: Settings) -> Measurement:
        program = peer_command(peer, settings)
        with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
            for key, values in make_arrays().items():
                array = np.asarray(values, dtype=np.float64)
                with Path(folder, key).open("wb") as file:
                    np.array([array.ndim, *array.shape], dtype=np.float64).tofile(file)
                    array.ravel("F").tofile(file)
            found = _launch([*program, task, folder, str(settings.budget)], 0, settings.scratch)
        own = json.loads(found["output"].splitlines()[-1])
        if "missing" in own:
            raise Skipped(f"{own['missing']} is not installed")
        return Measurement(own["seconds"] * scale, own["repeats"], found["peak_mb"], version=own["version"])

    return Side(name, measure)


def published(name: str, seconds: float) -> Side:
    """A one-thread time from another machine, scaled by the two cores' speed at a matrix product."""
    return Side(name, lambda settings: Measurement(seconds * PUBLISHED_GFLOPS / settings.gflops), True)


def _launch(arguments: list[str], budget: float, folder: Path) -> dict[str, Any]:
    launcher = [sys.executable, "-m", "speed_suite.launch", str(budget)]
    done = subprocess.run([*launcher, *arguments], capture_output=True, text=True, cwd=folder)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return json.loads(done.stdout)
