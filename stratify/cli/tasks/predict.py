"""task=predict: apply a saved model to new patients, and validate it if they have survival or labels."""

from pathlib import Path
from typing import Any

import pandas as pd

from stratify.cli.build import load_all_patients, locate
from stratify.cli.evidence import Findings, report_subtypes, risk_options, subtype_options, write_evidence
from stratify.cli.results import NAMES, finish, write_patients, write_tables
from stratify.cli.run import Run, data_name
from stratify.cli.settings import required_path
from stratify.data.clinical.survival import has_survival
from stratify.data.cohort import Cohort
from stratify.data.prepare.features import name_pairs
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.wording import count
from stratify.errors import InputError
from stratify.evaluation.summary import known_labels
from stratify.methods.subtyping.subtyper import Subtyper
from stratify.persistence.folder import load

_SHOWN_PATIENTS = 10


def run_task(run: Run) -> dict[str, Any]:
    settings = run.settings
    path = required_path(settings, "model", "the model folder of an earlier run")
    if settings["data"]["adjust"]:
        raise InputError("A model repeats the adjustment that it was fitted with. Leave out data.adjust.")
    with run.output(NAMES) as output:
        model = load(path, classes=[locate(name) for name in settings["classes"]], device=run.device)
        matching = {name: settings[name] for name in ("feature_map", "standardize")}
        cohort = _read_patients(run, model.preprocessor_, matching)
        work = _assign_subtypes if isinstance(model, Subtyper) else _score_risk
        patients, (metrics, notes) = work(run, output.staged, model, cohort, matching)
        write_patients(patients, output.staged)
        if len(patients) <= _SHOWN_PATIENTS:
            run.terminal.table(patients.rename_axis("patient").reset_index())
        return finish(run, output, metrics | {"n_unusual": int(patients["unusual"].sum())}, notes)


def _read_patients(run: Run, preprocessor: Preprocessor, matching: dict[str, Any]) -> Cohort:
    """The new cohort, without the patients who have none of the model's omics."""
    features = [name for names in preprocessor.features.values() for name in names]
    features += [name for pair in name_pairs(matching["feature_map"]) for name in pair]
    with run.terminal.step(f"Reading {data_name(run.settings['data'])}"):
        cohort = load_all_patients(run.settings["data"], features)
        return cohort.keep_usable(preprocessor.transform(cohort, **matching).present.any(1).numpy())


def _assign_subtypes(
    run: Run, folder: Path, model: Any, cohort: Cohort, matching: dict[str, Any]
) -> tuple[pd.DataFrame, Findings]:
    options = subtype_options(run, cohort)
    with run.terminal.step(f"Assigning {count(len(cohort), 'patient')}"):
        prepared = model.prepare(cohort, **matching)
        patients = model.predict_table(cohort, **matching)
    subtypes = patients["subtype"]
    metrics: dict[str, Any] = {"n_patients": len(patients)}
    notes = [*cohort.notes, *prepared.notes]
    if has_survival(cohort) or known_labels(cohort) is not None:
        if subtypes.nunique() > 1:
            title = f"Predicted subtypes of {data_name(run.settings['data'])}"
            metrics, notes = report_subtypes(
                run, folder, title, cohort, subtypes, model=model, prepared=prepared, options=options
            )
        else:
            notes.append("There is no validation: that needs patients in two subtypes at least.")
    sizes = subtypes.value_counts().reindex(range(1, model.n_clusters_ + 1), fill_value=0)
    return patients, (metrics | {"k": model.n_clusters_, "subtype_sizes": sizes.to_dict()}, notes)


def _score_risk(
    run: Run, folder: Path, model: Any, cohort: Cohort, matching: dict[str, Any]
) -> tuple[pd.DataFrame, Findings]:
    from stratify.evaluation.risk import validate_risk
    from stratify.report.risk import risk_report

    options, _ = risk_options(run)
    with run.terminal.step(f"Scoring {count(len(cohort), 'patient')}"):
        evidence = validate_risk(model, cohort, options=options, **matching)
        curves = model.predict_survival(cohort, **matching).rename_axis("patient")
    unit = model.time_unit_ or "time"
    write_tables({"survival_curves": curves.rename(columns=lambda time: f"{unit} {time:g}")}, folder)
    title = f"Predicted risk in {data_name(run.settings['data'])}"
    findings = write_evidence(run, folder, title, evidence, risk_report)
    return evidence.patients[["risk", "group", "unusual"]], findings
