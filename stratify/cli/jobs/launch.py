"""Spread jobs with one of Hydra's launchers, and survive the death of their processes."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from filelock import FileLock
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from stratify.cli.failures import describe_failure, quiet_libraries
from stratify.cli.jobs.resources import DevicePool, make_pool, own_device
from stratify.cli.output import write_json
from stratify.cli.settings.options import quoted
from stratify.cli.settings.schema import Config
from stratify.cli.settings.session import compose_config, hydra_session
from stratify.cli.terminal import Terminal
from stratify.errors import InputError

# Does a job, given its config (plain JSON) and its device. It fails by raising, or by returning a message.
Work = Callable[[Config, str], str | None]

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class _JobFiles:
    """The files through which jobs on any machine get their config and report back.

    Job N has N.config from the start, N.lock while it runs, N.started once it has begun and N.ended at its end.
    N.note says why it could not use its GPU.
    """

    folder: Path

    def path(self, job: int, suffix: str) -> Path:
        return self.folder / f"{job}.{suffix}"

    def has(self, job: int, suffix: str) -> bool:
        return self.path(job, suffix).exists()

    def read(self, job: int, suffix: str) -> Any:
        return json.loads(self.path(job, suffix).read_text(encoding="utf-8"))


def launch(
    work: Work,
    jobs: dict[str, Config],
    *,
    launcher_options: Sequence[str],
    gpus: list[int] | None,
    folder: Path,
    terminal: Terminal,
) -> dict[str, str | None]:
    """Run `work` on every job, and return each job's error message, or None, by name."""
    if not jobs:
        return {}
    if any("strategy" in job["trainer"] for job in jobs.values()):
        raise InputError("Each job of a sweep or benchmark holds one device, so leave out trainer=ddp.")
    files = _JobFiles(folder.absolute())
    files.folder.mkdir()
    for number, job in enumerate(jobs.values()):
        write_json(files.path(number, "config"), job)
    accelerators = {job["trainer"]["accelerator"] for job in jobs.values()}
    accelerator = "gpu" if "gpu" in accelerators else "auto" if "auto" in accelerators else "cpu"
    launcher = dict(option.split("=", 1) for option in launcher_options).get("hydra/launcher", "basic")
    with hydra_session():
        overrides = [
            *launcher_options,
            f"launcher={launcher}",
            f"hydra.sweep.dir={quoted(str(files.folder))}",
        ]
        config = compose_config("launch", overrides, with_hydra=True)
        pool = _make_pool(config, launcher, files.folder, accelerator, gpus, len(jobs))
        # Hydra calls the same methods on its private list of callbacks as the public base has, which do nothing.
        context = HydraContext(GlobalHydra.instance().config_loader(), cast(Any, Callback()))
        run_job = partial(_run_job, work, files, pool, Path.cwd())
        plugin = Plugins.instance().instantiate_launcher(context, run_job, config)
        with _showing_progress(files, list(jobs), terminal):
            _launch_all(plugin, files, len(jobs))
    terminal.notes(files.read(job, "note") for job in range(len(jobs)) if files.has(job, "note"))
    return {name: files.read(number, "ended") for number, name in enumerate(jobs)}


def _make_pool(
    config: DictConfig, launcher: str, locks: Path, accelerator: str, gpus: list[int] | None, n_jobs: int
) -> DevicePool | None:
    """The devices of this machine, or None where a scheduler hands them out."""
    if launcher == "joblib":
        asked = config.hydra.launcher.n_jobs
        pool = make_pool(locks, accelerator, gpus, asked if asked > 0 else None, n_jobs)
        # With one worker, joblib would run the jobs in this process, and a crash would end them all.
        config.hydra.launcher.n_jobs = max(2, len(pool.devices))
        return pool
    if launcher in ("basic", "submitit_local"):
        return make_pool(locks, accelerator, gpus, 1 if launcher == "basic" else None, n_jobs)
    return None


def _launch_all(launcher: Launcher, files: _JobFiles, n_jobs: int) -> None:
    """Launch until every job has ended.

    A launcher gives up when one job's process dies. The jobs that were running then are tried once more, each on
    its own so that the one at fault is known, and those that had not started are launched again.
    """
    waiting = list(range(n_jobs))
    while waiting:
        failure = _try_launch(launcher, waiting)
        started = [job for job in waiting if files.has(job, "started")]
        if not started:
            raise InputError(f"The launcher started no job: {failure}")
        for job in started:
            with FileLock(files.path(job, "lock")):  # waits for a job that is still running
                if files.has(job, "ended"):
                    continue
            _try_launch(launcher, [job])
            if not files.has(job, "ended"):
                error = "Its process was killed, perhaps for lack of memory or at a time limit."
                write_json(files.path(job, "ended"), error)
        waiting = [job for job in waiting if not files.has(job, "ended")]


def _try_launch(launcher: Launcher, jobs: list[int]) -> Exception | None:
    try:
        for outcome in launcher.launch([[f"job={job}"] for job in jobs], initial_job_idx=0):
            _ = outcome.return_value  # raises what the job raised
    except Exception as error:
        return error
    return None


def _run_job(
    work: Work, files: _JobFiles, pool: DevicePool | None, directory: Path, task: DictConfig
) -> None:
    """Runs in the worker. Relative paths and the user's modules are found from the command's `directory`."""
    with FileLock(files.path(task.job, "lock")):
        if files.has(task.job, "ended"):
            return
        files.path(task.job, "started").touch()
        config = files.read(task.job, "config")
        try:
            with (
                chdir(directory),
                quiet_libraries(),
                pool.use() if pool else nullcontext() as leased,
                own_device(config["trainer"], leased) as (device, note),
            ):
                if note is not None:
                    write_json(files.path(task.job, "note"), note)
                error = work(config, device)
        except Exception as failure:
            error = describe_failure(failure)
        write_json(files.path(task.job, "ended"), error)


@contextmanager
def _showing_progress(files: _JobFiles, names: list[str], terminal: Terminal) -> Iterator[None]:
    """Print a line for each job as it ends."""
    shown: set[int] = set()
    stop = threading.Event()

    def show_ended() -> None:
        for job, name in enumerate(names):
            if job not in shown and files.has(job, "ended"):
                shown.add(job)
                status = "done" if files.read(job, "ended") is None else "failed"
                terminal.progress(f"[{len(shown)}/{len(names)}] {name}: {status}")

    def watch() -> None:
        while not stop.wait(_POLL_SECONDS):
            show_ended()

    watcher = threading.Thread(target=watch, daemon=True)
    with terminal.step(f"Running {len(names)} job{'s' * (len(names) > 1)}"):
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
        show_ended()
