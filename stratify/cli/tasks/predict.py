"""task=predict: apply a saved model to new patients, and validate it in their cohort."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from stratify.cli.cohorts import load_all_patients
from stratify.cli.evidence import (
    EvidenceSettings,
    Findings,
    report_risk,
    report_subtypes,
    risk_options,
    subtype_options,
)
from stratify.cli.results import OUTPUT_NAMES, finish, write_patients, write_tables
from stratify.cli.run import Run, data_name
from stratify.cli.settings.targets import locate
from stratify.data.clinical.survival import has_survival
from stratify.data.prepare.features import name_pairs
from stratify.data.prepare.prepared import Prepared
from stratify.data.wording import count, examples
from stratify.errors import InputError
from stratify.evaluation.summary import known_labels
from stratify.methods.estimator import Estimator
from stratify.methods.risk.risk_model import RiskModel
from stratify.methods.subtype_model import SubtypeModel
from stratify.methods.subtyping.subtyper import nameable
from stratify.persistence.folder import load

_SHOWN_PATIENTS = 10


@dataclass(kw_only=True)
class TaskSettings(EvidenceSettings):
    model: str | None = None
    feature_map: str | None = None
    standardize: bool | str = False
    classes: list[str] = field(default_factory=list)


def run_task(run: Run[TaskSettings]) -> dict[str, Any]:
    settings = run.settings
    path = settings.required_path("model", "the model folder of an earlier run")
    if settings.data["adjust"]:
        raise InputError("A model repeats the adjustment that it was fitted with. Leave out data.adjust.")
    if settings.data["features"] is not None or settings.data["top"] is not None:
        raise InputError(
            "A model uses the features that it was fitted on. Leave out data.features and data.top."
        )
    with run.output(OUTPUT_NAMES if settings.names is None else [*OUTPUT_NAMES, "model"]) as output:
        classes = [locate(name) for name in settings.classes]
        model: SubtypeModel | RiskModel = load(path, classes=classes, device=run.device)
        if settings.names is not None:
            nameable(model).rename(settings.names).save(
                output.staged / "model", patients=hasattr(model, "labels_")
            )
        prepared = _read_patients(run, model)
        if isinstance(model, SubtypeModel):
            patients, (metrics, notes) = _assign_subtypes(run, output.staged, model, prepared)
        else:
            patients, (metrics, notes) = _score_risk(run, output.staged, model, prepared)
        write_patients(patients, output.staged)
        if len(patients) <= _SHOWN_PATIENTS:
            run.terminal.table(patients.rename_axis("patient").reset_index())
        return finish(run, output, metrics | {"n_unusual": int(patients["unusual"].sum())}, notes)


def _read_patients(run: Run[TaskSettings], model: Estimator) -> Prepared:
    """The new cohort as the model prepares it, without the patients who have none of its omics."""
    settings = run.settings
    features = [name for recipe in model.preprocessor_.recipes_.values() for name in recipe.features_]
    features += [name for pair in name_pairs(settings.feature_map) for name in pair]
    with run.terminal.step(f"Reading {data_name(settings.data)}"):
        cohort = load_all_patients(settings.data, features)
        return model.prepare(
            cohort, drop_unusable=True, feature_map=settings.feature_map, standardize=settings.standardize
        )


def _assign_subtypes(
    run: Run[TaskSettings], folder: Path, model: SubtypeModel, prepared: Prepared
) -> tuple[pd.DataFrame, Findings]:
    cohort = prepared.cohort
    options = subtype_options(run.settings, cohort)
    with run.terminal.step(f"Assigning {count(len(cohort), 'patient')}"):
        patients = model.predict_table(prepared).join(model.predict_heads(prepared))
        write_tables({"probabilities": model.predict_proba(prepared).rename_axis("patient")}, folder)
    subtypes = patients["subtype"]
    metrics: dict[str, Any] = {"n_patients": len(patients)}
    notes = [*cohort.notes, *prepared.notes]
    has_outcome = has_survival(cohort) or known_labels(cohort) is not None
    if len(patients) > _SHOWN_PATIENTS or (has_outcome and subtypes.nunique() > 1):
        title = f"Predicted subtypes of {data_name(run.settings.data)}"
        metrics, notes = report_subtypes(
            run, folder, title, cohort, subtypes, model=model, prepared=prepared, options=options
        )
    sizes = subtypes.value_counts().reindex(model.subtypes_, fill_value=0)
    metrics |= {"k": len(model.subtypes_), "subtype_sizes": sizes.to_dict()}
    return patients, ({"replicates": None} | metrics, notes)


def _score_risk(
    run: Run[TaskSettings], folder: Path, model: RiskModel, prepared: Prepared
) -> tuple[pd.DataFrame, Findings]:
    from stratify.evaluation.risk import validate_risk

    options, _ = risk_options(run.settings)
    with run.terminal.step(f"Scoring {count(len(prepared.patients), 'patient')}"):
        evidence = validate_risk(model, prepared, options=options)
        if (strata := model.strata_of(prepared)) is not None:
            known = strata.isin(model.baseline_.strata).to_numpy()
            prepared = prepared.select(torch.from_numpy(known))
            if not known.all():
                evidence.notes.append(
                    f"No survival curve is written for {count((~known).sum(), 'patient')} whose {model.strata} is "
                    f"none of {examples(model.baseline_.strata, 10)}."
                )
        if len(prepared.patients):
            curves, unit = model.predict_survival(prepared).rename_axis("patient"), model.time_unit_ or "time"
            write_tables({"survival_curves": curves.rename(columns=lambda time: f"{unit} {time:g}")}, folder)
    title = f"Predicted risk in {data_name(run.settings.data)}"
    findings = report_risk(run, folder, title, evidence)
    return evidence.patients[["risk", "group", "unusual"]], findings
