"""task=benchmark: methods x cohorts x K x seeds, spread as one job for each method and cohort."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from stratify.cli.estimators import build_estimator
from stratify.cli.inputs import fingerprint
from stratify.cli.jobs.runner import Batch, Cell, Job, Results, Rows
from stratify.cli.output import choose_folder, read_manifest, write_json
from stratify.cli.results import write_config
from stratify.cli.run import data_name
from stratify.cli.settings.configs import Configs
from stratify.cli.settings.schema import Config, Settings
from stratify.cli.tasks.benchmark_job import run_cells
from stratify.cli.terminal import Terminal
from stratify.errors import InputError
from stratify.evaluation.benchmark.summary import by_cohort, summarize, tidy_table
from stratify.methods.subtyping.subtyper import Subtyper
from stratify.report.benchmark import benchmark_report, caveats, readable_summaries
from stratify.report.tables import write_table

_CELLS = "cells.json"
_NAMED_KS = ("auto", "labels", "all_labels")


@dataclass(kw_only=True)
class TaskSettings(Settings):
    methods: list[Any]  # each a name, or {method: NAME, name: NAME, PARAMETER: VALUE}
    cohorts: list[str] | None = None
    k: list[int | str]
    seed: list[int]
    each_omic: bool = False
    splits: int
    split_files: str | None = None
    label_files: str | None = None
    label_names: dict[Any, Any] | None = None

    def __post_init__(self) -> None:
        if not self.k or any(k < 2 if isinstance(k, int) else k not in _NAMED_KS for k in self.k):
            raise InputError(f"k={self.k}: list whole numbers from 2, auto, labels or all_labels.")
        if min(self.seed, default=-1) < 0:
            raise InputError(f"seed={self.seed}: list whole numbers from 0.")
        if self.splits < 1:
            raise InputError(f"splits={self.splits}: write a whole number from 1.")
        if not self.methods and self.label_files is None:
            raise InputError("The benchmark is empty. Name methods=[...] or label_files=PATH.")


class Benchmark(Batch):
    output_names = (
        "benchmark.tsv",
        "summary.tsv",
        "cohorts.tsv",
        "report.html",
        "figures",
        "config.yaml",
        _CELLS,
    )
    resume_message = "Resuming: {done:,} of {total:,} cells are done"

    def earlier_results(self, jobs: dict[str, Job]) -> Results:
        file = self.folder / _CELLS
        if _CELLS not in read_manifest(self.folder).get("files", ()) or not file.exists():
            return {}
        rows = json.loads(file.read_text(encoding="utf-8"))
        return {name: {key: rows[key] for key in job.cells if key in rows} for name, job in jobs.items()}

    def write(self, results: Results, staged: Path, terminal: Terminal) -> None:
        table = _table(results)
        if table.empty:
            raise InputError("There is nothing to score: k=labels needs a cohort with a label column.")
        if table["error"].notna().all():
            raise InputError(f"Every cell failed. The first: {table['error'].iloc[0]}")
        with terminal.step("Writing the results"):
            write_table(table, staged / "benchmark.tsv")
            write_table(summarize(table), staged / "summary.tsv")
            write_table(by_cohort(table), staged / "cohorts.tsv")
            benchmark_report(table, self.settings.as_config()).save(staged, pdf=self.settings.pdf)
            write_config(self.settings, staged)
            write_json(staged / _CELLS, _rows_by_key(results))

    def show(self, results: Results, terminal: Terminal) -> None:
        table = _table(results)
        for title, summary in readable_summaries(table, brief=True).items():
            terminal.table(summary, title)
        terminal.notes(caveats(table))
        failures = table[table["error"].notna()]
        if len(failures):
            method, cohort, error = failures[["method", "cohort", "error"]].iloc[0]
            first = f"The first was {method} on {cohort}: {error}"
            terminal.notes([f"{len(failures):,} of {len(table):,} cells failed. {first}"])
        terminal.print(f"Report: {self.folder / 'report.html'}")


def plan_jobs(settings: TaskSettings, configs: Configs) -> Benchmark:
    jobs = dict(_named_jobs(settings, configs))
    return Benchmark(settings, choose_folder(settings.out, "benchmark"), jobs, run_cells)


def _rows_by_key(results: Results) -> dict[str, Rows]:
    return {key: rows for cells in results.values() for key, rows in cells.items()}


def _table(results: Results) -> pd.DataFrame:
    return tidy_table([row for rows in _rows_by_key(results).values() for row in rows])


def _named_jobs(settings: TaskSettings, configs: Configs) -> Iterator[tuple[str, Job]]:
    cohorts = _cohorts(settings)
    methods = _methods(settings, configs)
    label_files = _files("label_files", settings.label_files, cohorts)
    split_files = _files("split_files", settings.split_files, cohorts)
    subtype_cells = [{"k": k, "seed": seed} for k in settings.k for seed in settings.seed]
    risk_cells = [
        {"seed": seed, "split": split} for seed in settings.seed for split in range(settings.splits)
    ]
    tool_cells = [{"k": k} for k in (*settings.k, "auto")]
    for cohort, data in cohorts.items():
        common = {"data": data, "trainer": settings.trainer}
        for name, (method, finds_subtypes) in methods.items():
            config = {**common, "method": method, "each_omic": settings.each_omic}
            if not finds_subtypes:
                if split_files and cohort not in split_files:
                    raise InputError(f"split_files={settings.split_files} has no file for {cohort}.")
                config["split_files"] = split_files.get(cohort)
            yield (
                f"{name} on {cohort}",
                _job(config, name, cohort, subtype_cells if finds_subtypes else risk_cells),
            )
        if cohort in label_files:
            config = {**common, "labels": label_files[cohort], "label_names": settings.label_names or {}}
            yield f"other tools on {cohort}", _job(config, Path(label_files[cohort]).name, cohort, tool_cells)


def _job(config: Config, method: str, cohort: str, cells: list[Cell]) -> Job:
    """Each cell holds the columns that identify its rows in benchmark.tsv."""
    prefix = fingerprint({**config, "name": method, "cohort": cohort})
    keys = ["-".join(map(str, [prefix, *cell.values()])) for cell in cells]
    named = [{"method": method, "cohort": cohort, **cell} for cell in cells]
    return Job(config, dict(zip(keys, named, strict=True)))


def _cohorts(settings: TaskSettings) -> dict[str, Config]:
    """The `data` settings of each cohort."""
    data, names = settings.data, settings.cohorts or []
    if "cohort" in data and (names or data["cohort"] is None):
        listing = files("stratify.data").joinpath("tcga_files.tsv").read_text(encoding="utf-8")
        names = names or [line.split()[0] for line in listing.splitlines()[1:]]
        return {name: {**data, "cohort": name} for name in names}
    if data.get("path"):
        parent = Path(data["path"]).expanduser()
        entries = sorted(path for path in parent.iterdir() if not path.name.startswith("."))
        folders = [path.name for path in entries if path.is_dir()]
        if unknown := [name for name in names if not (parent / name).is_dir()]:
            raise InputError(f"{parent} has no folder {unknown[0]}. It has: {', '.join(folders) or 'none'}.")
        if names or (folders and len(folders) == len(entries)):
            return {name: {**data, "path": str(parent / name)} for name in names or folders}
    if names:
        raise InputError("cohorts= names the folders inside data.path=DIR, or cohorts of data=tcga.")
    return {data_name(data): data}


def _methods(settings: TaskSettings, configs: Configs) -> dict[str, tuple[Config, bool]]:
    """Each method's settings and whether it finds subtypes. Building it now catches a mistyped option."""
    methods = {}
    for entry in settings.methods:
        options = dict(entry) if isinstance(entry, dict) else {"method": entry}
        if "method" not in options:
            raise InputError(
                f"methods: {entry} names no method. Write {{method:icluf,name:NAME,OPTION:VALUE}}."
            )
        choice = str(options.pop("method"))
        name = str(options.pop("name", " ".join([choice, *(f"{k}={v}" for k, v in options.items())])))
        if name in methods:
            raise InputError(f"methods lists {name} twice. Give each entry its own name.")
        method = configs.compose_method(choice, options)
        estimator = build_estimator({**settings.as_config(), "method": method, "k": "auto", "seed": 0}, "cpu")
        methods[name] = method, isinstance(estimator, Subtyper)
    return methods


def _files(option: str, pattern: str | None, cohorts: dict[str, Config]) -> dict[str, str]:
    """The file that a pattern gives for each cohort that has one."""
    if pattern is None:
        return {}
    paths = {name: Path(pattern.replace("{cohort}", name)).expanduser() for name in cohorts}
    found = {name: str(path) for name, path in paths.items() if path.is_file()}
    if not found:
        raise InputError(
            f"{option}: there is no file {next(iter(paths.values()))}. {{cohort}} stands for a cohort's name."
        )
    return found
