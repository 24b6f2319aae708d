"""Judge a risk model on patients that it has not seen: out of fold, in a new cohort, or in half splits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from sklearn.base import clone

from stratify.data.clinical.endpoints import DAYS
from stratify.data.clinical.survival import Survival, survival_of
from stratify.data.clinical.times import working_unit
from stratify.data.cohort import Cohort, as_cohort
from stratify.data.leaks import refuse_outcome_columns, refuse_outcome_values
from stratify.data.prepare.prepared import Prepared
from stratify.data.replicates import replicate_groups, replicate_notes
from stratify.data.wording import count, examples
from stratify.devices import full_precision
from stratify.errors import InputError, whole_number
from stratify.evaluation.analyses.risk.auc import TimeDependentAuc
from stratify.evaluation.analyses.risk.decisions import DecisionCurves
from stratify.evaluation.analyses.risk.effects import FeatureEffects
from stratify.evaluation.analyses.risk.endpoint import Endpoint
from stratify.evaluation.analyses.risk.groups import RiskGroups
from stratify.evaluation.analyses.risk.hazards import HazardRatios
from stratify.evaluation.analyses.risk.overview import Overview
from stratify.evaluation.analyses.risk.panel_sizes import PanelSizes
from stratify.evaluation.analyses.risk.patients import PatientRisks
from stratify.evaluation.analyses.risk.priors import PriorGain
from stratify.evaluation.analyses.risk.probabilities import Probabilities
from stratify.evaluation.analyses.risk.ranking import ClinicalGain, Ranking
from stratify.evaluation.analyses.risk.study import Prediction, RiskStudy
from stratify.evaluation.analyses.risk.whole_model import WholeModel
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.benchmark.scores import half_splits, score_risk_model
from stratify.evaluation.evidence import Evidence
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics.risk_scores import equal_groups
from stratify.evaluation.statistics.survival import block_numbers, survival_with_events
from stratify.evaluation.times import DAYS_ASSUMED, convert_times
from stratify.functional.cox_path import event_folds
from stratify.functional.sampling import seeded_generator
from stratify.methods.cross_fitting import cross_fit, screened
from stratify.methods.risk.risk_model import N_FOLDS, RiskModel

GROUPS = pd.CategoricalDtype(["low", "middle", "high"], ordered=True)

Analyses = Sequence[type[Analysis[RiskStudy]]]

# They run in this order, and the report follows it.
ANALYSES: Analyses = (
    Overview,
    Ranking,
    TimeDependentAuc,
    ClinicalGain,
    RiskGroups,
    HazardRatios,
    Probabilities,
    DecisionCurves,
    FeatureEffects,
    PriorGain,
    PanelSizes,
    WholeModel,
    PatientRisks,
    Endpoint,
)


@dataclass(kw_only=True)
class RiskEvidence(Evidence):
    """What `evaluate_risk` and `validate_risk` return."""

    reserved_names = ("survival_curves",)

    model: RiskModel
    patients: pd.DataFrame  # every patient's risk, group and unusual flag; from `evaluate_risk`, out of fold


def check_risk_cohort(cohort: Cohort, n_folds: int = 5) -> None:
    """Refuse a cohort with too few events for each fold to have one, and to leave enough for a fit."""
    n_folds = whole_number("The number of folds", n_folds, 2)
    died = cohort.patients[survival_of(cohort).event.numpy()]
    events = len(died) if cohort.known_replicates is None else cohort.known_replicates.loc[died].nunique()
    needed = max(n_folds, math.ceil(N_FOLDS * n_folds / (n_folds - 1)))
    if events < needed:
        raise InputError(
            f"{cohort.sources['clinical']} has {count(events, 'event')}, too few for {n_folds} folds, which need "
            f"{needed}. Use more patients or another endpoint."
        )


def check_risk_options(cohort: Cohort, options: EvidenceOptions, model: RiskModel | None = None) -> None:
    """Refuse unsuitable covariates and times. This is quick, so it can come before a long fit.

    Times are in the unit of the cohort or, if it is new to a fitted `model`, in that model's.
    """
    options.check_covariates(cohort.clinical)
    convert_times(options.times or (), (model and _unit_of_model(model)) or _unit_of_cohort(cohort))


@full_precision()
def evaluate_risk(
    model: RiskModel,
    cohort: Any,
    *,
    n_folds: int = 5,
    options: EvidenceOptions | None = None,
    analyses: Analyses = (),
    progress: Callable[[str], None] | None = None,
) -> RiskEvidence:
    """Cross-validate: each patient is scored by a copy of `model` fitted, preparation included, on other folds.

    `model` is either fitted on this cohort, or not fitted. The cohort may be one that it has prepared. Of
    `options`, the seed, permutations, covariates and times count. `analyses` run after those of `ANALYSES`.
    """
    data, options = cohort, options or EvidenceOptions()
    if isinstance(data, Prepared):
        cohort = screened(_cohort_of(data))
        data = replace(data, cohort=cohort)
    else:
        cohort = data = screened(as_cohort(data))
    check_risk_cohort(cohort, n_folds)
    check_risk_options(cohort, options)
    model = model if hasattr(model, "baseline_") else clone(model).fit(data)
    survival = survival_of(cohort)
    # Dealing the patients in the order of their ids makes the folds independent of the order of the rows.
    order = cohort.patients.astype(str).argsort()
    groups = torch.from_numpy(replicate_groups(cohort).to_numpy()[order])
    drawn = event_folds(
        survival.event[order], n_folds, generator=seeded_generator(options.seed), groups=groups
    )
    folds = pd.Series(drawn.numpy()[order.argsort()] + 1, cohort.patients)
    predictions = cross_fit(model, cohort, folds, Prediction.of, progress)
    tables = [part.table.assign(fold=fold) for fold, part in predictions.items()]
    patients = pd.concat(tables, join="inner").loc[cohort.patients]
    thirds = patients["risk"].groupby(block_numbers(patients)).transform(equal_groups, 3)
    patients.insert(patients.shape[1] - 1, "group", _groups(thirds))
    study = RiskStudy(
        model=model,
        cohort=cohort,
        predictions=list(predictions.values()),
        patients=patients,
        follow_up=survival.to_frame(),
        n_folds=n_folds,
        unit=_unit_of_cohort(cohort),
        options=options,
        notes=list(dict.fromkeys([*cohort.notes, *model.notes_, *replicate_notes(cohort)])),
    )
    return _evidence(study, analyses, progress)


@full_precision()
def validate_risk(
    model: RiskModel,
    cohort: Any,
    *,
    options: EvidenceOptions | None = None,
    analyses: Analyses = (),
    **matching: Any,
) -> RiskEvidence:
    """Apply a fitted model to a new cohort, and score it if that has survival.

    The cohort may be one that the model has prepared; otherwise `matching` goes to `prepare`. Risk groups are
    cut at the training cohort's tertiles, and times are converted to the model's unit.
    """
    prepared = model.prepare(cohort, **matching)
    cohort, prediction = _cohort_of(prepared), Prediction.of(model, prepared)
    notes = [*cohort.notes, *prepared.notes]
    risk, (lower, upper) = prediction.table["risk"], model.risk_tertiles_
    if model.covariate_names and model.clinical_model_:
        for column, levels in model.clinical_model_.encoder.unseen_levels(cohort.clinical).items():
            notes.append(
                f"Training had no {column} {examples(levels)}: those patients get the average effect."
            )
    follow_up, unit, options = None, _unit_of_model(model), options or EvidenceOptions()
    if (survival := survival_with_events(cohort)) is not None:
        check_risk_options(cohort, options, model)
        refuse_outcome_values(cohort)
        refuse_outcome_columns(cohort.clinical, model.covariate_names, "covariates")
        refuse_outcome_columns(cohort.clinical, model.preprocessor_.adjust, "adjust")
        follow_up = _unseen_follow_up(model, cohort, survival, notes)
        if model.clinical_model_ and "clinical_risk" not in prediction.table:
            notes.append(f"No clinical baseline: it needs {', '.join(model.clinical_model_.columns)}.")
        given = _unit_of_cohort(cohort)
        if (factor := _time_factor(given, unit, notes)) != 1:
            follow_up["time"] = (follow_up["time"] * factor).round(9)  # 60 months must tie with 5 years
        unit = unit or given
    study = RiskStudy(
        model=model,
        cohort=cohort,
        predictions=[prediction],
        patients=prediction.table.assign(group=_groups((risk >= lower).astype(int) + (risk > upper))),
        follow_up=follow_up,
        n_folds=None,
        new=prepared,
        unit=unit,
        options=options,
        notes=notes,
    )
    return _evidence(study, analyses)


@full_precision()
def compare_omics(model: RiskModel, cohort: Any, *, n_splits: int = 20, seed: int = 0) -> pd.DataFrame:
    """The SCFA paper's protocol: each omic alone and all together, on the same random half splits.

    Returns a row per omic and split, with the test half's C-index and Cox p-value.
    """
    cohort = screened(as_cohort(cohort))
    inputs = {name: cohort.select_omics([name]) for name in cohort.omics if len(cohort.omics) > 1}
    inputs["all"] = cohort
    rows = [
        {"omics": name, "split": split, **score_risk_model(clone(model), subset, is_train)}
        for split, is_train in half_splits(cohort, n_splits, seed).items()
        for name, subset in inputs.items()
    ]
    return pd.DataFrame(rows)


def _evidence(
    study: RiskStudy, analyses: Analyses, progress: Callable[[str], None] | None = None
) -> RiskEvidence:
    if study.outcome is not None and (
        (study.cohort.time_unit, study.model.time_unit_)
        != (_unit_of_cohort(study.cohort), _unit_of_model(study.model))
    ):
        study.notes.append(DAYS_ASSUMED)
    return RiskEvidence(
        results=study.run([*ANALYSES, *analyses], progress),
        preprocessing=(study.new or study.model.preprocessor_).summary(),
        method_tables=study.model.tables(),
        notes=study.notes,
        cohort=study.cohort,
        model=study.model,
        patients=study.patients,
    )


def _cohort_of(prepared: Prepared) -> Cohort:
    """The cohort of these patients alone: `Prepared.select` leaves its cohort whole."""
    cohort = prepared.cohort
    return cohort if cohort.patients.equals(prepared.patients) else cohort.select(prepared.patients)


def _groups(codes: pd.Series) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, dtype=GROUPS)


def _unseen_follow_up(model: RiskModel, cohort: Cohort, survival: Survival, notes: list[str]) -> pd.DataFrame:
    if unusable := int((~survival.usable).sum()):
        notes.append(f"Not scored: {count(unusable, 'patient')} whose follow-up is missing or not positive.")
    seen = survival.patients[model.was_fitted_on(cohort)]
    if len(seen):
        notes.append(f"Not scored: {count(len(seen), 'patient')} that the model was fitted on.")
    return survival.to_frame().drop(seen, errors="ignore")


def _unit_of_model(model: RiskModel) -> str | None:
    return working_unit(model.time_unit_, float(model.baseline_.horizon))


def _unit_of_cohort(cohort: Cohort) -> str | None:
    return working_unit(cohort.time_unit, survival_of(cohort).to_frame()["time"].max())


def _time_factor(given: str | None, wanted: str | None, notes: list[str]) -> float:
    if given == wanted:
        return 1.0
    if given in DAYS and wanted in DAYS:
        notes.append(f"Follow-up was converted from {given} to the model's {wanted}.")
        return DAYS[given] / DAYS[wanted]
    notes.append(
        f"Follow-up ({given or 'no stated unit'}) is taken to be in the model's unit ({wanted or 'not stated'}). "
        "If it is not, the Brier scores and the calibration are wrong: set time_unit for both cohorts."
    )
    return 1.0
