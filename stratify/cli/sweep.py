"""A sweep: one job for each combination of the values given, and one table of them all."""

import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from stratify.cli.arguments import PATHS
from stratify.cli.launch import launch
from stratify.cli.output import Output, choose_folder, read_manifest
from stratify.cli.run import Run, input_paths, run_task, signature
from stratify.cli.settings import Settings, compose_settings
from stratify.cli.terminal import Terminal
from stratify.errors import InputError

MAX_JOBS = 10_000
_SUMMARY, _OVERLAP = "summary.tsv", "feature_overlap.tsv"
_COHORT_OPTIONS = ("data", "data.cohort", "data.path")
_SCORES = {
    "n_patients": "patients",
    "k": "subtypes",
    "silhouette": "silhouette",
    "ari": "ari",
    "logrank_p": "logrank_p",
    "c_index": "c_index",
}


@dataclass(frozen=True)
class Job:
    """`swept` holds the options in which this job differs from the others."""

    swept: dict[str, Any]
    settings: Settings


def plan_sweep(arguments: Mapping[str, list[Any]], config_dir: str | None) -> dict[str, Job]:
    """The jobs by folder name. All are composed now, so that a mistyped option stops the sweep at once."""
    if (count := math.prod(map(len, arguments.values()))) > MAX_JOBS:
        raise InputError(f"This sweep has {count:,} jobs, and the limit is {MAX_JOBS:,}. Split it.")
    jobs: dict[str, Job] = {}
    for values in itertools.product(*arguments.values()):
        options = dict(zip(arguments, values, strict=True))
        swept = {name: value for name, value in options.items() if len(arguments[name]) > 1}
        name = _folder_name(swept)
        settings = compose_settings(options, config_dir)
        if settings["task"] == "benchmark":
            raise InputError("A benchmark cannot be a job of a sweep. Run it on its own.")
        jobs[f"{name}_{len(jobs)}" if name in jobs else name] = Job(swept, settings)
    return jobs


def run_sweep(jobs: dict[str, Job], launcher_options: Sequence[str], terminal: Terminal) -> None:
    first = next(iter(jobs.values())).settings
    folder = choose_folder(first["out"], "sweep")
    signatures = {name: signature(job.settings) for name, job in jobs.items()}
    inputs = {path for job in jobs.values() for path in input_paths(job.settings)}
    with Output(
        folder,
        names=[_SUMMARY, _OVERLAP],
        overwrite=first["overwrite"],
        inputs=inputs,
        parts=signatures.values(),
    ) as output:
        results = {
            name: json.loads((folder / name / "metrics.json").read_text(encoding="utf-8"))
            for name in jobs
            if not first["overwrite"] and read_manifest(folder / name).get("parts") == [signatures[name]]
        }
        if results:
            terminal.progress(f"Keeping {len(results)} of {len(jobs)} jobs, which an earlier run finished")
        to_run = {
            name: {**job.settings, "out": str(folder / name), "signature": signatures[name]}
            for name, job in jobs.items()
            if name not in results
        }
        results |= launch(
            _run_job,
            to_run,
            launcher_options=launcher_options,
            gpus=first["gpus"],
            folder=output.work / "jobs",
            terminal=terminal,
        )
        errors = {name: results[name]["error"] for name in jobs if "error" in results[name]}
        _summarize(jobs, results, output.staged / _SUMMARY, terminal)
        _compare_features({name: job for name, job in jobs.items() if name not in errors}, output)
        output.publish([signatures[name] for name in jobs if name not in errors])
    terminal.say(f"Summary: {folder / _SUMMARY}")
    if errors:
        name, error = next(iter(errors.items()))
        raise InputError(f"{len(errors)} of {len(jobs)} jobs failed. The first was {name}: {error}")


def _run_job(settings: Settings, device: str) -> dict[str, Any]:
    parts = (settings.pop("signature"),)
    metrics = run_task(Run(settings, device, Terminal(quiet=True), parts))
    return {key: metrics[key] for key in (*_SCORES, "caveats") if key in metrics}


def _summarize(
    jobs: dict[str, Job], results: dict[str, dict[str, Any]], path: Path, terminal: Terminal
) -> None:
    import pandas as pd

    from stratify.report.tables import write_table

    rows = [
        {
            **{option: str(value) for option, value in job.swept.items()},
            "status": "failed" if "error" in results[name] else "done",
            **{column: results[name].get(key) for key, column in _SCORES.items()},
            "folder": name,
            "caveat": " ".join(results[name].get("caveats", ())) or None,
            "error": results[name].get("error"),
        }
        for name, job in jobs.items()
    ]
    table = pd.DataFrame(rows).astype({"patients": "Int64", "subtypes": "Int64"})
    write_table(table, path)
    terminal.table(table.drop(columns=["folder", "caveat", "error"]))
    terminal.notes(table["caveat"].dropna())


def _compare_features(jobs: dict[str, Job], output: Output) -> None:
    """The overlap of top features between jobs that differ only in their cohort."""
    import pandas as pd

    from stratify.evaluation.drivers import top_feature_overlap
    from stratify.report.tables import write_table

    alike: dict[str, dict[str, Path]] = {}
    for name, job in jobs.items():
        if (path := output.folder / name / "tables" / "feature_importance.tsv").exists():
            others = [value for option, value in job.swept.items() if option not in _COHORT_OPTIONS]
            alike.setdefault(repr(others), {})[name] = path
    read = partial(pd.read_csv, sep="\t", dtype={"omic": str, "feature": str}, keep_default_na=False)
    tables = [
        top_feature_overlap({name: read(path) for name, path in paths.items()})
        for paths in alike.values()
        if len(paths) > 1
    ]
    if tables:
        write_table(pd.concat(tables), output.staged / _OVERLAP)


def _folder_name(swept: Mapping[str, Any]) -> str:
    """Such as method-icluf_cohort-ACC_k-2: nothing that a shell or a later command line would trip on."""
    pieces = [
        f"{name.rpartition('.')[2]}-{Path(value).name if name in PATHS else value}"
        for name, value in swept.items()
    ]
    return "_".join(re.sub(r"[^\w.]+", "-", piece).strip("-")[:60] for piece in pieces) or "job"
