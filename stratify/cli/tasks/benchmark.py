"""task=benchmark: methods x cohorts x K x seeds, spread as one job for each method and cohort."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from stratify.cli.build import build_estimator
from stratify.cli.launch import call_named, launch
from stratify.cli.output import Output, read_manifest, write_json
from stratify.cli.results import write_config, write_report
from stratify.cli.run import data_name, input_paths, signature
from stratify.cli.settings import Settings, compose_settings
from stratify.cli.tasks.benchmark_job import Rows, failed_rows, run_cells
from stratify.cli.terminal import Terminal
from stratify.errors import InputError
from stratify.evaluation.benchmark.summary import by_cohort, summarize, tidy_table
from stratify.methods.subtyping.subtyper import Subtyper
from stratify.report.benchmark import benchmark_report, caveats, readable_summaries
from stratify.report.tables import write_table

_CELLS = "cells.json"
_NAMES = ("benchmark.tsv", "summary.tsv", "cohorts.tsv", "report.html", "figures", "config.yaml", _CELLS)


def run_benchmark(
    settings: Settings, launcher_options: Sequence[str], config_dir: str | None, terminal: Terminal
) -> None:
    jobs = dict(plan_benchmark(settings, config_dir))
    cells = {key: job for job in jobs.values() for key in job["cells"]}
    folder = Path(settings["out"]).expanduser()
    inputs = {path for job in jobs.values() for path in input_paths(job)}
    with Output(folder, names=_NAMES, overwrite=settings["overwrite"], inputs=inputs, parts=cells) as output:
        output.resumable.mkdir(exist_ok=True)
        earlier = {} if settings["overwrite"] else _published_cells(folder)
        stored = earlier | _stored_cells(output.resumable)
        done = {key: rows for key, rows in stored.items() if key in cells and not _failed(rows)}
        if done:
            terminal.progress(f"Resuming: {len(done):,} of {len(cells):,} cells are done")
        to_run = {
            name: {**job, "cells": left, "store": str(output.resumable.absolute())}
            for name, job in jobs.items()
            if (left := {key: cell for key, cell in job["cells"].items() if key not in done})
        }
        outcomes = launch(
            partial(call_named, f"{run_cells.__module__}.{run_cells.__name__}"),
            to_run,
            launcher_options=launcher_options,
            gpus=settings["gpus"],
            folder=output.work / "jobs",
            terminal=terminal,
        )
        stored = earlier | _stored_cells(output.resumable)
        for name, job in to_run.items():
            for key in job["cells"].keys() - stored.keys():
                stored[key] = failed_rows(job, job["cells"][key], outcomes[name]["error"])
        _write({key: stored[key] for key in cells}, settings, output, terminal)


def _write(results: dict[str, Rows], settings: Settings, output: Output, terminal: Terminal) -> None:
    table = tidy_table([row for rows in results.values() for row in rows])
    failures = table[table["error"].notna()]
    if table.empty:
        raise InputError("There is nothing to score: k=labels needs a cohort with a label column.")
    if len(failures) == len(table):
        raise InputError(f"Every cell failed. The first: {failures['error'].iloc[0]}")
    with terminal.step("Writing the results"):
        write_table(table, output.staged / "benchmark.tsv")
        write_table(summarize(table), output.staged / "summary.tsv")
        write_table(by_cohort(table), output.staged / "cohorts.tsv")
        write_report(benchmark_report(table, settings), output.staged)
        write_config(settings, output.staged)
        write_json(output.staged / _CELLS, results)
        output.publish([key for key, rows in results.items() if not _failed(rows)])
    for title, summary in readable_summaries(table, brief=True).items():
        terminal.table(summary, title)
    terminal.notes(caveats(table))
    if len(failures):
        method, cohort, error = failures[["method", "cohort", "error"]].iloc[0]
        first = f"The first was {method} on {cohort}: {error}"
        terminal.notes([f"{len(failures):,} of {len(table):,} cells failed. {first}"])
    terminal.say(f"Report: {output.folder / 'report.html'}")


def plan_benchmark(settings: Settings, config_dir: str | None) -> Iterator[tuple[str, Settings]]:
    """The jobs by name. Each holds its cells under keys that change with anything that their results do."""
    _check_grid(settings)
    cohorts = _cohorts(settings)
    methods = _methods(settings, config_dir)
    label_files, split_files = (
        _files(settings, option, cohorts) for option in ("label_files", "split_files")
    )
    ks, seeds = settings["k"], settings["seed"]
    for cohort, data in cohorts.items():
        common = {"cohort": cohort, "data": data, "trainer": settings["trainer"]}
        for name, (method, finds_subtypes) in methods.items():
            job = {**common, "name": name, "method": method, "each_omic": settings["each_omic"]}
            if finds_subtypes:
                cells = [{"k": k, "seed": seed} for k in ks for seed in seeds]
            else:
                if split_files and cohort not in split_files:
                    raise InputError(f"split_files={settings['split_files']} has no file for {cohort}.")
                job["split_file"] = split_files.get(cohort)
                cells = [
                    {"seed": seed, "split": split} for seed in seeds for split in range(settings["splits"])
                ]
            yield f"{name} on {cohort}", _with_cells(job, cells)
        if cohort in label_files:
            job = {**common, "name": Path(label_files[cohort]).name, "labels": label_files[cohort]}
            job["label_names"] = settings["label_names"] or {}
            yield (
                f"other tools on {cohort}",
                _with_cells(job, [{"k": k} for k in dict.fromkeys([*ks, "auto"])]),
            )


def _with_cells(job: Settings, cells: list[dict[str, Any]]) -> Settings:
    prefix = signature(job)
    return {**job, "cells": {"-".join(map(str, [prefix, *cell.values()])): cell for cell in cells}}


def _check_grid(settings: Settings) -> None:
    if not settings["k"] or any(k not in ("auto", "labels") and not _is_count(k, 2) for k in settings["k"]):
        raise InputError(f"k={settings['k']}: list whole numbers from 2, auto, or labels.")
    if not settings["seed"] or not all(_is_count(seed, 0) for seed in settings["seed"]):
        raise InputError(f"seed={settings['seed']}: list whole numbers from 0.")
    if not isinstance(settings["label_names"], dict | None):
        raise InputError("label_names lacks a tool. Write label_names.TOOL=NAME.")
    if not _is_count(settings["splits"], 1):
        raise InputError(f"splits={settings['splits']}: write a whole number from 1.")


def _is_count(value: Any, least: int) -> bool:
    return type(value) is int and value >= least


def _cohorts(settings: Settings) -> dict[str, Settings]:
    """The `data` settings of each cohort."""
    data, names = settings["data"], settings["cohorts"] or []
    if "cohort" in data and (names or data["cohort"] is None):
        listing = files("stratify.data").joinpath("tcga_files.tsv").read_text(encoding="utf-8")
        names = names or [line.split()[0] for line in listing.splitlines()[1:]]
        return {name: {**data, "cohort": name} for name in names}
    if data.get("path"):
        parent = Path(data["path"]).expanduser()
        entries = sorted(path for path in parent.iterdir() if not path.name.startswith("."))
        folders = [path.name for path in entries if path.is_dir()]
        if unknown := [name for name in names if name not in folders]:
            raise InputError(f"{parent} has no folder {unknown[0]}. It has: {', '.join(folders) or 'none'}.")
        if names or (folders and len(folders) == len(entries)):
            return {name: {**data, "path": str(parent / name)} for name in names or folders}
    if names:
        raise InputError("cohorts= names the folders inside data.path=DIR, or cohorts of data=tcga.")
    return {data_name(data): data}


def _methods(settings: Settings, config_dir: str | None) -> dict[str, tuple[Settings, bool]]:
    """Each method's settings and whether it finds subtypes. Building it now catches a mistyped option."""
    methods = {}
    for entry in settings["methods"]:
        options = dict(entry) if isinstance(entry, dict) else {"method": entry}
        if "method" not in options:
            raise InputError(
                f"methods: {entry} names no method. Write {{method:icluf,name:NAME,OPTION:VALUE}}."
            )
        choice = options.pop("method")
        name = str(options.pop("name", " ".join([str(choice), *(f"{k}={v}" for k, v in options.items())])))
        if name in methods:
            raise InputError(f"methods lists {name} twice. Give each entry its own name.")
        options = {f"method.{option}": value for option, value in options.items()}
        method = compose_settings({"method": choice, **options}, config_dir)["method"]
        estimator = build_estimator({**settings, "method": method, "k": "auto", "seed": 0}, "cpu")
        methods[name] = method, isinstance(estimator, Subtyper)
    if not methods and settings["label_files"] is None:
        raise InputError("The benchmark is empty. Name methods=[...] or label_files=PATH.")
    return methods


def _files(settings: Settings, option: str, cohorts: dict[str, Settings]) -> dict[str, str]:
    """The file that a pattern gives for each cohort that has one."""
    if settings[option] is None:
        return {}
    paths = {name: Path(settings[option].replace("{cohort}", name)).expanduser() for name in cohorts}
    found = {name: str(path) for name, path in paths.items() if path.is_file()}
    if not found:
        raise InputError(
            f"{option}: there is no file {next(iter(paths.values()))}. {{cohort}} stands for a cohort's name."
        )
    return found


def _published_cells(folder: Path) -> dict[str, Rows]:
    if _CELLS not in read_manifest(folder).get("files", ()) or not (folder / _CELLS).exists():
        return {}
    return dict(json.loads((folder / _CELLS).read_text(encoding="utf-8")))


def _stored_cells(store: Path) -> dict[str, Rows]:
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in store.glob("*.json")}


def _failed(rows: Rows) -> bool:
    return any("error" in row for row in rows)
