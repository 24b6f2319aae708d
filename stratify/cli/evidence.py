"""Weigh the evidence for a run's result, and stage its report and tables."""

from pathlib import Path
from typing import Any

import pandas as pd

from stratify.cli.build import checked_arguments
from stratify.cli.results import write_report, write_tables
from stratify.cli.run import Run
from stratify.data.cohort import Cohort
from stratify.evaluation.subtypes import EvidenceOptions, check_options, evaluate_subtypes
from stratify.report.subtypes import subtype_report


def subtype_options(run: Run, cohort: Cohort) -> EvidenceOptions:
    """The `evidence.NAME` options, checked against the cohort so that a mistake shows before a long fit."""
    values = checked_arguments(EvidenceOptions, run.settings["evidence"], "evidence", "Subtyping", ["seed"])
    options = EvidenceOptions(seed=run.settings["seed"], **values)
    check_options(cohort, options)
    return options


def report_subtypes(
    run: Run, folder: Path, title: str, cohort: Cohort, labels: pd.Series, **arguments: Any
) -> tuple[dict[str, Any], list[str]]:
    """Return the metrics and the notes. `arguments` go to `evaluate_subtypes`."""
    with run.terminal.step("Weighing the evidence") as progress:
        evidence = evaluate_subtypes(cohort, labels, progress=progress, **arguments)
    with run.terminal.step("Writing the report"):
        write_report(subtype_report(evidence, title=title, settings=run.settings), folder)
        write_tables(evidence.tables(), folder)
    return evidence.metrics(), evidence.notes
