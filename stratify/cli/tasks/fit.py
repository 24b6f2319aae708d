"""task=fit: find subtypes or fit a risk model, weigh the evidence, and save the model."""

from dataclasses import replace
from typing import Any

import pandas as pd

from stratify.cli.build import build_estimator, read_data, with_defaults
from stratify.cli.evidence import Findings, report_subtypes, risk_options, subtype_options, write_evidence
from stratify.cli.output import Output
from stratify.cli.results import NAMES, finish, write_patients
from stratify.cli.run import Run, data_name
from stratify.cli.training import assist_training, fit_with_checkpoints, is_assisting_rank
from stratify.data.cohort import Cohort
from stratify.methods.estimator import Estimator
from stratify.methods.subtyping.subtyper import Subtyper


def run_task(run: Run) -> dict[str, Any]:
    model = build_estimator(run.settings, run.device, for_report=True)
    if is_assisting_rank(run):
        assist_training(run, model)
        return {}
    run = replace(run, settings=with_defaults(run.settings, model))
    with run.output([*NAMES, "model", "training"]) as output:
        work = _find_subtypes if isinstance(model, Subtyper) else _predict_risk
        return finish(run, output, *work(run, output, model, read_data(run)))


def _find_subtypes(run: Run, output: Output, model: Any, cohort: Cohort) -> Findings:
    options = subtype_options(run, cohort)
    _fit_and_save(run, output, model, cohort)
    write_patients(pd.concat([model.labels_, model.confidence_], axis=1), output.staged)
    title = f"Subtypes of {data_name(run.settings['data'])}"
    return report_subtypes(run, output.staged, title, cohort, model.labels_, model=model, options=options)


def _predict_risk(run: Run, output: Output, model: Any, cohort: Cohort) -> Findings:
    from stratify.evaluation.risk import check_risk_cohort, evaluate_risk
    from stratify.report.risk import risk_report

    options, n_folds = risk_options(run)
    check_risk_cohort(cohort, n_folds)
    _fit_and_save(run, output, model, cohort)
    with run.terminal.step(f"Cross-validating in {n_folds} folds") as progress:
        evidence = evaluate_risk(model, cohort, n_folds=n_folds, options=options, progress=progress)
    write_patients(evidence.patients[["risk"]], output.staged)
    title = f"Survival risk in {data_name(run.settings['data'])}"
    metrics, notes = write_evidence(run, output.staged, title, evidence, risk_report)
    return metrics | {"n_folds": n_folds}, notes


def _fit_and_save(run: Run, output: Output, model: Estimator, cohort: Cohort) -> None:
    method = run.settings["method"]["name"]
    with run.terminal.step(f"Fitting {method} to {len(cohort):,} patients on {run.device}"):
        fit_with_checkpoints(run, model, cohort, output)
    model.save(output.staged / "model")
