"""The `evidence.NAME` options, and the report and tables that the evidence goes into."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from stratify.cli.build import checked_arguments
from stratify.cli.results import write_report, write_tables
from stratify.cli.run import Run
from stratify.cli.settings import unknown_option
from stratify.data.cohort import Cohort
from stratify.evaluation.options import EvidenceOptions
from stratify.report.page import Report

Findings = tuple[dict[str, Any], list[str]]  # metrics and notes

_RISK_OPTIONS = ("evidence.folds", "evidence.permutations")
_DEFAULT_FOLDS = 5


def subtype_options(run: Run, cohort: Cohort) -> EvidenceOptions:
    """The options, checked against the cohort so that a mistake shows before a long fit."""
    from stratify.evaluation.subtypes import check_options

    values = checked_arguments(EvidenceOptions, run.settings["evidence"], "evidence", "Subtyping", ["seed"])
    options = EvidenceOptions(seed=run.settings["seed"], **values)
    check_options(cohort, options)
    return options


def risk_options(run: Run) -> tuple[EvidenceOptions, int]:
    """The options, and the number of folds."""
    values = dict(run.settings["evidence"])
    for name in values:
        if f"evidence.{name}" not in _RISK_OPTIONS:
            raise unknown_option(f"evidence.{name}", _RISK_OPTIONS, "A risk model")
    n_folds = values.pop("folds", _DEFAULT_FOLDS)
    return EvidenceOptions(seed=run.settings["seed"], **values), n_folds


def report_subtypes(
    run: Run, folder: Path, title: str, cohort: Cohort, labels: pd.Series, **arguments: Any
) -> Findings:
    """`arguments` go to `evaluate_subtypes`."""
    from stratify.evaluation.subtypes import evaluate_subtypes
    from stratify.report.subtypes import subtype_report

    with run.terminal.step("Weighing the evidence") as progress:
        evidence = evaluate_subtypes(cohort, labels, progress=progress, **arguments)
    return write_evidence(run, folder, title, evidence, subtype_report)


def write_evidence(
    run: Run, folder: Path, title: str, evidence: Any, report: Callable[..., Report]
) -> Findings:
    with run.terminal.step("Writing the report"):
        write_report(report(evidence, title=title, settings=run.settings), folder)
        write_tables(evidence.tables(), folder)
    return evidence.metrics(), evidence.notes
