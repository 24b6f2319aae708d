"""The `evidence.NAME` options, and the report and tables that the evidence goes into."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from stratify.cli.results import write_tables
from stratify.cli.run import Run
from stratify.cli.settings.schema import Settings
from stratify.cli.settings.validation import schema_of, validate
from stratify.data.cohort import Cohort
from stratify.errors import whole_number
from stratify.evaluation.options import EvidenceOptions

if TYPE_CHECKING:
    from stratify.evaluation.risk import RiskEvidence
    from stratify.report.page import Report

Findings = tuple[dict[str, Any], list[str]]  # metrics and notes
# The slow analyses that report=false leaves out, unless they are asked for.
_WITHOUT_REPORT: dict[str, Any] = {"resamples": 0, "markers": 0, "gene_sets": ()}


@dataclass(kw_only=True)
class EvidenceSettings(Settings):
    """The settings of a task that weighs evidence. Which options `evidence` takes depends on the model."""

    seed: int
    report: bool = True
    names: Any = None  # a list or a mapping, which `new_names` checks
    evidence: dict[str, Any] = field(default_factory=dict)


@dataclass
class _RiskOptions:
    folds: int = 5
    permutations: int = EvidenceOptions.permutations
    covariates: list[str] | None = None
    times: Any = None


@dataclass
class _ClassifierOptions:
    folds: int = 5


def classifier_folds(settings: EvidenceSettings) -> int:
    options = _ClassifierOptions(
        **validate(_ClassifierOptions, settings.evidence, "A classifier", "evidence.")
    )
    return whole_number("evidence.folds", options.folds, 2)


def subtype_options(settings: EvidenceSettings, cohort: Cohort) -> EvidenceOptions:
    """The options, checked against the cohort so that a mistake shows before a long fit."""
    from stratify.evaluation.subtypes import check_options

    schema = schema_of(inspect.signature(EvidenceOptions).parameters, hidden=["seed", "times"])
    given = validate(schema, settings.evidence, "Subtyping", "evidence.")
    options = EvidenceOptions(seed=settings.seed, **({} if settings.report else _WITHOUT_REPORT) | given)
    check_options(cohort, options)
    return options


def risk_options(settings: EvidenceSettings) -> tuple[EvidenceOptions, int]:
    """The options, and the number of folds."""
    options = validate(_RiskOptions, settings.evidence, "A risk model", "evidence.")
    n_folds = options.pop("folds", _RiskOptions.folds)
    return EvidenceOptions(seed=settings.seed, **options), n_folds


def report_subtypes(
    run: Run, folder: Path, title: str, cohort: Cohort, labels: pd.Series, **arguments: Any
) -> Findings:
    """`arguments` go to `evaluate_subtypes`."""
    from stratify.evaluation.subtypes import evaluate_subtypes
    from stratify.report.subtypes import subtype_report

    with run.terminal.step("Weighing the evidence") as progress:
        evidence = evaluate_subtypes(cohort, labels, progress=progress, **arguments)
    return write_evidence(run, folder, title, evidence, subtype_report)


def report_risk(run: Run, folder: Path, title: str, evidence: "RiskEvidence") -> Findings:
    from stratify.evaluation.analyses.risk.whole_model import WholeModel
    from stratify.report.risk import risk_report

    if whole := evidence.result(WholeModel):
        (folder / "formula.txt").write_text(whole.formula.text(), encoding="utf-8")
    return write_evidence(run, folder, title, evidence, risk_report)


def write_evidence(
    run: Run, folder: Path, title: str, evidence: Any, report: Callable[..., "Report"]
) -> Findings:
    write_tables(evidence.tables(), folder)
    if run.settings.report:
        with run.terminal.step("Writing the report"):
            report(evidence, title=title, settings=run.settings.as_config()).save(
                folder, pdf=run.settings.pdf
            )
    return evidence.metrics(), evidence.notes
