"""task=fit: find subtypes, learn known ones or fit a risk model; weigh the evidence, and save the model."""

from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from stratify.cli.cohorts import read_data
from stratify.cli.estimators import build_estimator, with_all_parameters
from stratify.cli.evidence import (
    EvidenceSettings,
    Findings,
    classifier_folds,
    report_risk,
    report_subtypes,
    risk_options,
    subtype_options,
    write_evidence,
)
from stratify.cli.output import Output
from stratify.cli.results import OUTPUT_NAMES, finish, write_patients
from stratify.cli.run import Run, data_name
from stratify.cli.scores import held_out_score
from stratify.cli.training import fit_with_checkpoints, is_secondary_rank, train_on_secondary_rank
from stratify.data.cohort import Cohort
from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.options import EvidenceOptions
from stratify.methods.classifier import SubtypeClassifier
from stratify.methods.cross_fitting import screened
from stratify.methods.estimator import Estimator
from stratify.methods.risk.risk_model import RiskModel
from stratify.methods.subtyping.names import new_names
from stratify.methods.subtyping.subtyper import Subtyper, nameable


@dataclass(kw_only=True)
class TaskSettings(EvidenceSettings):
    method: dict[str, Any]  # name, _target_ and parameters of the class
    k: int | str
    patients: bool = False
    classes: list[str] = field(default_factory=list)
    logger: Any = field(default_factory=dict)
    callbacks: Any = field(default_factory=dict)

    def run_name(self) -> str:
        return str(self.method["name"])


def run_task(run: Run[TaskSettings]) -> dict[str, Any]:
    model = build_estimator(run.settings.as_config(), run.device, for_report=run.settings.report)
    run = replace(run, settings=replace(run.settings, method=with_all_parameters(run.settings.method, model)))
    if run.settings.names is not None and isinstance(k := nameable(model).n_clusters, int):
        new_names(range(1, k + 1), run.settings.names)  # so that a mistake shows before a long fit
    output = run.output([*OUTPUT_NAMES, "model", "training"])
    if is_secondary_rank(run):
        train_on_secondary_rank(run, model, output)
        return {}
    with output:
        cohort = read_data(run)
        if isinstance(model, Subtyper):
            metrics, notes = _find_subtypes(run, output, model, cohort)
        elif isinstance(model, SubtypeClassifier):
            metrics, notes = _learn_labels(run, output, model, cohort)
        else:
            metrics, notes = _fit_risk(run, output, model, cohort)
        return finish(run, output, metrics | held_out_score(metrics), notes)


def _find_subtypes(run: Run[TaskSettings], output: Output, model: Subtyper, cohort: Cohort) -> Findings:
    options = subtype_options(run.settings, cohort)
    prepared = _fit_and_save(run, output, model, cohort)
    write_patients(pd.concat([model.labels_, model.confidence_], axis=1), output.staged)
    title = f"Subtypes of {data_name(run.settings.data)}"
    return report_subtypes(
        run, output.staged, title, cohort, model.labels_, model=model, prepared=prepared, options=options
    )


def _learn_labels(
    run: Run[TaskSettings], output: Output, model: SubtypeClassifier, cohort: Cohort
) -> Findings:
    from stratify.evaluation.classification import evaluate_classifier
    from stratify.report.classifier import classifier_report

    options, n_folds = EvidenceOptions(seed=run.settings.seed), classifier_folds(run.settings)
    prepared = _fit_and_save(run, output, model, _screened(run, cohort))
    with run.terminal.step(f"Cross-validating in {n_folds} folds") as progress:
        evidence = evaluate_classifier(model, prepared, n_folds=n_folds, options=options, progress=progress)
    write_patients(evidence.patients, output.staged)
    title = f"Classifier of {model.column} in {data_name(run.settings.data)}"
    return write_evidence(run, output.staged, title, evidence, classifier_report)


def _fit_risk(run: Run[TaskSettings], output: Output, model: RiskModel, cohort: Cohort) -> Findings:
    from stratify.evaluation.risk import check_risk_cohort, check_risk_options, evaluate_risk

    options, n_folds = risk_options(run.settings)
    check_risk_cohort(cohort, n_folds)
    check_risk_options(cohort, options)
    cohort = _screened(run, cohort)
    _fit_and_save(run, output, model, cohort)
    with run.terminal.step(f"Cross-validating in {n_folds} folds") as progress:
        evidence = evaluate_risk(model, cohort, n_folds=n_folds, options=options, progress=progress)
    write_patients(evidence.patients[["risk"]], output.staged)
    title = f"Survival risk in {data_name(run.settings.data)}"
    metrics, notes = report_risk(run, output.staged, title, evidence)
    return metrics | {"n_folds": n_folds}, notes


def _screened(run: Run[TaskSettings], cohort: Cohort) -> Cohort:
    """Once for the fit and for all its folds."""
    with run.terminal.step("Looking for replicates and for outcomes among the features"):
        return screened(cohort)


def _fit_and_save(run: Run[TaskSettings], output: Output, model: Estimator, cohort: Cohort) -> Prepared:
    """Returns the cohort as the model prepared it, for the evidence to reuse."""
    with run.terminal.step(f"Fitting {run.settings.run_name()} to {len(cohort):,} patients on {run.device}"):
        prepared = model.prepare_training(cohort)
        fit_with_checkpoints(run, model, prepared, output)
    if run.settings.names is not None:
        nameable(model).rename(run.settings.names)
    with run.terminal.step("Saving the model"):
        model.save(output.staged / "model", patients=run.settings.patients)
    return prepared
