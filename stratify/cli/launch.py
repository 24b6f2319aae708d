"""Spread jobs with one of Hydra's launchers. Sweeps and benchmarks both come through here."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from hydra import compose
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from hydra.utils import get_method
from omegaconf import DictConfig

from stratify.cli.failures import describe_failure, quiet_libraries
from stratify.cli.output import write_json
from stratify.cli.resources import Pool, choose_device, make_pool
from stratify.cli.settings import Settings, check_choice, hydra_session, quoted
from stratify.cli.terminal import Terminal
from stratify.errors import InputError

# From a job's settings and its device to its result. Both dicts are plain JSON.
Work = Callable[[Settings, str], dict[str, Any]]

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class _Board:
    """The folder through which jobs get their settings and hand back results, on any machine."""

    folder: Path

    def path(self, job: int, kind: str) -> Path:
        return self.folder / f"{job}.{kind}"

    def has(self, job: int, kind: str) -> bool:
        return self.path(job, kind).exists()

    def read(self, job: int, kind: str) -> dict[str, Any]:
        return dict(json.loads(self.path(job, kind).read_text(encoding="utf-8")))


def launch(
    work: Work,
    jobs: dict[str, Settings],
    *,
    launcher_options: Sequence[str],
    gpus: list[int] | None,
    folder: Path,
    terminal: Terminal,
) -> dict[str, dict[str, Any]]:
    """Run `work` on every job, and return the results by name. That of a failed job is {"error": message}."""
    if not jobs:
        return {}
    if any("strategy" in job["trainer"] for job in jobs.values()):
        raise InputError("Each job of a sweep or benchmark holds one device, so leave out trainer=ddp.")
    board = _Board(folder.absolute())
    board.folder.mkdir()
    for number, job in enumerate(jobs.values()):
        write_json(board.path(number, "job"), job)
    accelerators = {job["trainer"]["accelerator"] for job in jobs.values()}
    accelerator = "gpu" if "gpu" in accelerators else "auto" if "auto" in accelerators else "cpu"
    launcher = dict(option.split("=", 1) for option in launcher_options).get("hydra/launcher", "basic")
    check_choice("hydra/launcher", launcher)
    with hydra_session():
        try:
            ours = [f"launcher={launcher}", f"hydra.sweep.dir={quoted(str(board.folder))}"]
            config = compose("launch", [*launcher_options, *ours], return_hydra_config=True)
        except HydraException as error:
            raise InputError(f"hydra/launcher={launcher}: {str(error).splitlines()[0]}") from None
        pool = _make_pool(config, launcher, board, accelerator, gpus, len(jobs))
        context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
        plugin = Plugins.instance().instantiate_launcher(context, partial(_run, work, board, pool), config)
        with _announcing(board, list(jobs), terminal):
            _launch_all(plugin, board, len(jobs))
    return {name: board.read(number, "result") for number, name in enumerate(jobs)}


def call_named(name: str, settings: Settings, device: str) -> dict[str, Any]:
    """Work by its dotted name, so that a job that waits for its turn has not yet loaded PyTorch."""
    return dict(get_method(name)(settings, device))


def _make_pool(
    config: DictConfig, launcher: str, board: _Board, accelerator: str, gpus: list[int] | None, n_jobs: int
) -> Pool | None:
    """The places on this machine, or None where a scheduler hands out the devices."""
    if launcher == "joblib":
        asked = config.hydra.launcher.n_jobs
        pool = make_pool(board.folder, accelerator, gpus, asked if asked > 0 else None, n_jobs)
        # With one worker, joblib would run the jobs in this process, and a crash would end them all.
        config.hydra.launcher.n_jobs = max(2, len(pool.devices))
        return pool
    if launcher in ("basic", "submitit_local"):
        return make_pool(board.folder, accelerator, gpus, 1 if launcher == "basic" else None, n_jobs)
    return None


def _launch_all(launcher: Launcher, board: _Board, n_jobs: int) -> None:
    """Launchers give up when a job's process dies. The jobs that were running then get one more try, each
    on its own so that the fault falls on the right one, and the rest are launched again."""
    waiting = list(range(n_jobs))
    while waiting:
        failure = _try_launch(launcher, waiting)
        started = [job for job in waiting if board.has(job, "started")]
        if not started:
            raise InputError(f"The launcher started no job: {failure}")
        for job in started:
            with FileLock(board.path(job, "lock")):
                if board.has(job, "result"):
                    continue
            _try_launch(launcher, [job])
            if not board.has(job, "result"):
                error = "Its process was killed, perhaps for lack of memory or at a time limit."
                write_json(board.path(job, "result"), {"error": error})
        waiting = [job for job in waiting if not board.has(job, "result")]


def _try_launch(launcher: Launcher, jobs: list[int]) -> Exception | None:
    try:
        for outcome in launcher.launch([[f"job={job}"] for job in jobs], initial_job_idx=0):
            _ = outcome.return_value
    except Exception as error:
        return error
    return None


def _run(work: Work, board: _Board, pool: Pool | None, config: DictConfig) -> None:
    with FileLock(board.path(config.job, "lock")):
        if board.has(config.job, "result"):
            return
        board.path(config.job, "started").touch()
        job = board.read(config.job, "job")
        accelerator = job["trainer"]["accelerator"]
        try:
            with quiet_libraries(), pool.use() if pool else nullcontext() as leased:
                result = work(job, leased if leased and accelerator != "cpu" else choose_device(accelerator))
        except Exception as error:
            result = {"error": describe_failure(error)}
        write_json(board.path(config.job, "result"), result)


@contextmanager
def _announcing(board: _Board, names: list[str], terminal: Terminal) -> Iterator[None]:
    """Print a line for each job as its result arrives."""
    seen: set[int] = set()
    over = threading.Event()

    def announce() -> None:
        for job, name in enumerate(names):
            if job not in seen and board.has(job, "result"):
                seen.add(job)
                status = "failed" if board.read(job, "result").get("error") else "done"
                terminal.progress(f"[{len(seen)}/{len(names)}] {name}: {status}")

    def watch() -> None:
        while not over.wait(_POLL_SECONDS):
            announce()

    watcher = threading.Thread(target=watch, daemon=True)
    with terminal.step(f"Running {len(names)} job{'s' * (len(names) > 1)}"):
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
        announce()
