"""Run a batch of jobs: reuse what is finished, launch the rest, record failures, and publish."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, ClassVar

from stratify.cli.inputs import input_paths
from stratify.cli.jobs.launch import launch
from stratify.cli.output import Output, write_json
from stratify.cli.settings.schema import Config, Settings
from stratify.cli.settings.targets import locate
from stratify.cli.terminal import Terminal

# A cell is the unit of work that is stored and reused: a whole run in a sweep, one K and seed in a benchmark.
Cell = dict[str, Any]
# The result of a cell. A row of a failed cell has the key "error".
Rows = list[dict[str, Any]]
# By job name, and then by the key of the cell.
Results = dict[str, dict[str, Rows]]
# From a job's config, its cells and its device to the rows of each cell in turn.
CellRunner = Callable[[Config, Sequence[Cell], str], Iterator[Rows]]

_CELLS_TO_RUN = "_cells_"  # the key under which they travel to a worker, inside the job's config


@dataclass(frozen=True)
class Job:
    """What one process does on one device. A cell's key changes with anything that its result depends on."""

    config: Config
    cells: dict[str, Cell]


class Batch(ABC):
    """The jobs of one command, and what becomes of their results."""

    output_names: ClassVar[Collection[str]]  # the files and folders that `write` may make
    resume_message: ClassVar[str]  # with {done} and {total} cells
    # Whether a job keeps its results in a folder of its own. If not, the runner keeps them over an interruption.
    jobs_have_folders: ClassVar[bool] = False

    def __init__(self, settings: Settings, folder: Path, jobs: dict[str, Job], run_cells: CellRunner) -> None:
        self.settings, self.folder, self.jobs = settings, folder, jobs
        # Sent by name, so that a job that waits for a device has not yet loaded PyTorch.
        self.cell_runner = f"{run_cells.__module__}.{run_cells.__name__}"

    def rounds(self, results: Results, terminal: Terminal) -> Iterator[dict[str, Job]]:
        """The jobs to launch together. `results` has those of a round by the time that the next is asked for."""
        yield self.jobs

    def parts(self, results: Results | None = None) -> list[str]:
        """The keys that a later batch must have, to add to these `results`. Without any: this batch's keys."""
        if results is None:
            return [key for job in self.jobs.values() for key in job.cells]
        return [key for cells in results.values() for key in _succeeded(cells)]

    @abstractmethod
    def earlier_results(self, jobs: dict[str, Job]) -> Results:
        """What an earlier command published for these jobs."""

    @abstractmethod
    def write(self, results: Results, staged: Path, terminal: Terminal) -> None:
        """Write the batch's own files into `staged`."""

    @abstractmethod
    def show(self, results: Results, terminal: Terminal) -> None:
        """Print the outcome, once it is published."""


def run_batch(batch: Batch, launcher_options: Sequence[str], terminal: Terminal) -> None:
    results: Results = {}
    configs = [batch.settings.as_config(), *(job.config for job in batch.jobs.values())]
    with Output(
        batch.folder,
        names=batch.output_names,
        overwrite=batch.settings.overwrite,
        inputs={path for config in configs for path in input_paths(config)},
        parts=batch.parts(),
        spare_other_tasks=batch.settings.spare_other_tasks,
    ) as output:
        for jobs in batch.rounds(results, terminal):
            results |= _run_round(batch, jobs, output, launcher_options, terminal)
        batch.write(results, output.staged, terminal)
        output.publish(batch.parts(results))
    batch.show(results, terminal)


def _run_round(
    batch: Batch, jobs: dict[str, Job], output: Output, launcher_options: Sequence[str], terminal: Terminal
) -> Results:
    store = (output.work / "cells" if batch.jobs_have_folders else output.resumable).absolute()
    store.mkdir(exist_ok=True)
    earlier = {} if batch.settings.overwrite else batch.earlier_results(jobs)
    done = {name: _succeeded(earlier.get(name, {}) | _stored(job, store)) for name, job in jobs.items()}
    if n_done := sum(map(len, done.values())):
        total = sum(len(job.cells) for job in jobs.values())
        terminal.progress(batch.resume_message.format(done=n_done, total=total))

    to_run = {
        name: {**job.config, _CELLS_TO_RUN: cells}
        for name, job in jobs.items()
        if (cells := {key: cell for key, cell in job.cells.items() if key not in done[name]})
    }
    errors = launch(
        partial(_run_and_store, batch.cell_runner, store),
        to_run,
        launcher_options=launcher_options,
        gpus=batch.settings.gpus,
        folder=Path(mkdtemp(dir=output.work)) / "jobs",
        terminal=terminal,
    )

    results: Results = {}
    for name, job in jobs.items():
        # The cells that a job did not reach have failed with it.
        unreached = {key: [{**cell, "error": errors.get(name)}] for key, cell in job.cells.items()}
        results[name] = unreached | _stored(job, store) | done[name]
    return results


def _run_and_store(cell_runner: str, store: Path, config: Config, device: str) -> str | None:
    """Store each cell as it ends, so that an interruption loses only the one under way."""
    cells, error = config.pop(_CELLS_TO_RUN), None
    for key, rows in zip(cells, locate(cell_runner)(config, list(cells.values()), device), strict=True):
        write_json(store / f"{key}.json", rows)
        error = error or _error(rows)
    return error


def _stored(job: Job, store: Path) -> dict[str, Rows]:
    files = {key: store / f"{key}.json" for key in job.cells}
    return {key: json.loads(file.read_text(encoding="utf-8")) for key, file in files.items() if file.exists()}


def _succeeded(cells: dict[str, Rows]) -> dict[str, Rows]:
    return {key: rows for key, rows in cells.items() if _error(rows) is None}


def _error(rows: Rows) -> str | None:
    return next((row["error"] for row in rows if "error" in row), None)
