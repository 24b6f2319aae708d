"""A sweep: one job for each combination of the values given, and one table of them all."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from stratify.cli.inputs import fingerprint
from stratify.cli.jobs.runner import Batch, Cell, Job, Results, Rows
from stratify.cli.output import choose_folder, read_manifest
from stratify.cli.run import Run, run_task
from stratify.cli.settings.configs import Configs
from stratify.cli.settings.options import PATHS, Option
from stratify.cli.settings.schema import Config, Settings, read_settings, resolve, task_module
from stratify.cli.terminal import Terminal
from stratify.errors import InputError
from stratify.evaluation.drivers import top_feature_overlap
from stratify.report.tables import write_table

MAX_JOBS = 10_000
SUMMARY, _OVERLAP = "summary.tsv", "feature_overlap.tsv"
_COHORT_OPTIONS = ("data", "data.cohort", "data.path")
# Keys of metrics.json, and their columns in the summary.
_SCORES = {
    "n_patients": "patients",
    "k": "subtypes",
    "score": "score",
    "score_name": "score_name",
    "silhouette": "silhouette",
    "ari": "ari",
    "logrank_p": "logrank_p",
    "c_index": "c_index",
}


class Runs(Batch):
    """Each job is a single cell: a whole run, in the folder of the job's name. Its one row is its metrics."""

    jobs_have_folders = True

    def __init__(self, settings: Settings, folder: Path) -> None:
        super().__init__(settings, folder, {}, run_cells)
        self.swept: dict[str, dict[str, Any]] = {}  # for each job, the options in which the jobs differ

    def add_job(self, name: str, settings: Settings, swept: dict[str, Any]) -> None:
        # Without `gpus`, which belongs to the sweep, the job's config.yaml can be repeated as a single run.
        config = settings.as_config() | {"out": str(self.folder / name), "gpus": None}
        key = fingerprint(config)
        self.jobs[name], self.swept[name] = Job(config, {key: {"fingerprint": key}}), swept

    def earlier_results(self, jobs: dict[str, Job]) -> Results:
        return {
            name: {key: [json.loads((self.folder / name / "metrics.json").read_text(encoding="utf-8"))]}
            for name, job in jobs.items()
            for key in job.cells
            if read_manifest(self.folder / name).get("parts") == [key]
        }

    @staticmethod
    def metrics(results: Results) -> dict[str, dict[str, Any]]:
        return {name: metrics for name, cells in results.items() for (metrics,) in cells.values()}

    def summary(self, results: Results) -> pd.DataFrame:
        rows = [
            {
                **{option: str(value) for option, value in self.swept[name].items()},
                "status": "failed" if "error" in metrics else "done",
                **{column: metrics.get(key) for key, column in _SCORES.items()},
                "folder": name,
                "caveat": " ".join(metrics.get("caveats", ())) or None,
                "error": metrics.get("error"),
            }
            for name, metrics in self.metrics(results).items()
        ]
        return pd.DataFrame(rows).astype({"patients": "Int64", "subtypes": "Int64"})


class Sweep(Runs):
    output_names = (SUMMARY, _OVERLAP)
    resume_message = "Keeping {done:,} of {total:,} jobs, which an earlier run finished"

    def __init__(self, grid: Sequence[Sequence[Option]], configs: Configs) -> None:
        """`grid` has the values of each option. All jobs are composed now, so that a typo shows at once."""
        if (count := math.prod(map(len, grid))) > MAX_JOBS:
            raise InputError(f"This sweep has {count:,} jobs, and the limit is {MAX_JOBS:,}. Split it.")
        varying = {values[0].name for values in grid if len(values) > 1}
        first = read_settings(resolve(configs.compose([values[0] for values in grid])))
        super().__init__(first, choose_folder(first.out, "sweep"))
        for number, options in enumerate(itertools.product(*grid)):
            settings = read_settings(resolve(configs.compose(options)))
            if hasattr(task_module(settings.task), "plan_jobs"):
                raise InputError(f"A {settings.task} cannot be a job of a sweep. Run it on its own.")
            swept = {option.name: option.value for option in options if option.name in varying}
            name = _folder_name(swept)
            self.add_job(f"{name}_{number}" if name in self.jobs else name, settings, swept)

    def write(self, results: Results, staged: Path, terminal: Terminal) -> None:
        summary = self.summary(results)
        write_table(summary, staged / SUMMARY)
        overlap = self._feature_overlap(summary.loc[summary["status"] == "done", "folder"])
        if overlap is not None:
            write_table(overlap, staged / _OVERLAP)

    def show(self, results: Results, terminal: Terminal) -> None:
        summary = self.summary(results)
        terminal.table(summary.drop(columns=["folder", "caveat", "error"]))
        terminal.notes(summary["caveat"].dropna())
        terminal.print(f"Summary: {self.folder / SUMMARY}")
        failed = summary[summary["status"] == "failed"]
        if len(failed):
            name, error = failed[["folder", "error"]].iloc[0]
            raise InputError(f"{len(failed)} of {len(summary)} jobs failed. The first was {name}: {error}")

    def _feature_overlap(self, names: Sequence[str]) -> pd.DataFrame | None:
        """The overlap of top features between jobs that differ only in their cohort, if there are any."""
        comparable: dict[str, dict[str, Path]] = {}
        for name in names:
            if (path := self.folder / name / "tables" / "feature_importance.tsv").exists():
                others = [
                    value for option, value in self.swept[name].items() if option not in _COHORT_OPTIONS
                ]
                comparable.setdefault(repr(others), {})[name] = path
        read = partial(pd.read_csv, sep="\t", dtype={"omic": str, "feature": str}, keep_default_na=False)
        tables = [
            top_feature_overlap({name: read(path) for name, path in paths.items()})
            for paths in comparable.values()
            if len(paths) > 1
        ]
        return pd.concat(tables) if tables else None


def run_cells(config: Config, cells: Sequence[Cell], device: str) -> Iterator[Rows]:
    (cell,) = cells
    yield [run_task(Run(read_settings(config), device, Terminal(quiet=True), (cell["fingerprint"],)))]


def _folder_name(swept: Mapping[str, Any]) -> str:
    """Such as method-icluf_cohort-ACC_k-2: nothing that a shell or a later command line would trip on."""
    pieces = [
        f"{name.rpartition('.')[2]}-{Path(value).name if name in PATHS else value}"
        for name, value in swept.items()
    ]
    return "_".join(re.sub(r"[^\w.]+", "-", piece).strip("-")[:60] for piece in pieces) or "job"
