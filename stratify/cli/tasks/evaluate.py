"""task=evaluate: the evidence for subtypes that another tool found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stratify.cli.cohorts import read_data
from stratify.cli.evidence import EvidenceSettings, report_subtypes, subtype_options
from stratify.cli.results import OUTPUT_NAMES, finish, write_patients
from stratify.cli.run import Run, data_name
from stratify.data.cohort import Cohort
from stratify.data.wording import examples
from stratify.errors import InputError
from stratify.evaluation.benchmark.files import read_patient_table
from stratify.evaluation.summary import align_labels
from stratify.methods.subtyping.names import with_names

_USUAL_NAMES = ("subtype", "cluster", "label")


@dataclass(kw_only=True)
class TaskSettings(EvidenceSettings):
    labels: str | None = None
    column: str | None = None


def run_task(run: Run[TaskSettings]) -> dict[str, Any]:
    path = run.settings.required_path("labels", "a table of patient ids and their subtypes")
    with run.output(OUTPUT_NAMES) as output:
        cohort = read_data(run)
        options = subtype_options(run.settings, cohort)
        labels = _read_labels(path, cohort, run.settings.column)
        if run.settings.names is not None:
            labels = with_names(labels, run.settings.names)
        adjust = run.settings.data["adjust"]
        title = f"Subtypes of {data_name(run.settings.data)} from {path.name}"
        metrics, notes = report_subtypes(
            run, output.staged, title, cohort, labels, adjust=adjust, options=options
        )
        write_patients(labels.to_frame(), output.staged)
        return finish(run, output, metrics, notes)


def _read_labels(path: Path, cohort: Cohort, column: str | None) -> pd.Series:
    table = read_patient_table(path, cohort)
    wanted = _USUAL_NAMES if column is None else (column.casefold(),)
    names = [name for name in table if name.casefold() in wanted]
    if column is None and table.shape[1] == 1:
        names = list(table)
    if len(names) != 1:
        raise InputError(
            f"{path.name} has the columns {examples(table.columns, 30)}. "
            "Name the one with the subtypes: column=NAME."
        )
    if table[names[0]].nunique() < 2:
        raise InputError(f"{path.name}: the column {names[0]!r} gives this cohort fewer than two subtypes.")
    return align_labels(cohort, table[names[0]])
