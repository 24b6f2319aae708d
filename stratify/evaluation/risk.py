"""Judge a risk model on patients that it has not seen: out of fold, in a new cohort, or in half splits."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from stratify.data.clinical.survival import survival_of
from stratify.data.cohort import Cohort, as_cohort
from stratify.data.wording import count, examples
from stratify.errors import InputError, whole_number
from stratify.evaluation import risk_scores
from stratify.evaluation.benchmark import half_splits, score_risk_model
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.risk_evidence import RiskEvidence, RiskScores
from stratify.evaluation.survival import describe_groups, kaplan_meier, logrank, outcome_of
from stratify.functional.cox_path import event_folds
from stratify.functional.sampling import seeded_generator
from stratify.methods.risk.cox_risk import CoxRisk
from stratify.methods.risk.risk_model import N_FOLDS, RiskModel
from stratify.nn.risk import BaselineHazard

GROUPS = pd.CategoricalDtype(["low", "middle", "high"], ordered=True)
N_TIMES = 50
LAST_TIME_QUANTILE = 0.8  # later, too few patients are left for the censoring weights to be stable
DRIVERS_PER_PATIENT = 5
DAYS = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}


class _Prediction(NamedTuple):
    """One fitted model's view of some patients. `table` has risk, unusual and maybe clinical_risk."""

    table: pd.DataFrame
    baselines: dict[str, BaselineHazard]  # by column of `table`
    drivers: pd.DataFrame | None


def check_risk_cohort(cohort: Cohort, n_folds: int = 5) -> None:
    """Refuse a cohort with too few events for each fold to have one, and to leave enough for a fit."""
    n_folds = whole_number("The number of folds", n_folds, 2)
    events, needed = (
        int(survival_of(cohort).event.sum()),
        max(n_folds, math.ceil(N_FOLDS * n_folds / (n_folds - 1))),
    )
    if events < needed:
        raise InputError(
            f"{cohort.sources['clinical']} has {count(events, 'event')}, too few for {n_folds} folds, which need "
            f"{needed}. Use more patients or another endpoint."
        )


def evaluate_risk(
    model: RiskModel,
    cohort: Any,
    *,
    n_folds: int = 5,
    options: EvidenceOptions | None = None,
    progress: Callable[[str], None] | None = None,
) -> RiskEvidence:
    """Cross-validate: each patient is scored by a copy of `model` fitted, preparation included, on other folds.

    `model` is either fitted on this cohort, or not fitted. Of `options`, the seed and the permutations count.
    """
    cohort, options = as_cohort(cohort), options or EvidenceOptions()
    check_risk_cohort(cohort, n_folds)
    model = model if hasattr(model, "baseline_") else clone(model).fit(cohort)
    order = cohort.patients.astype(str).argsort()
    drawn = event_folds(survival_of(cohort).event[order], n_folds, generator=seeded_generator(options.seed))
    folds = drawn.numpy()[order.argsort()]
    predictions = []
    for fold in range(n_folds):
        if progress:
            progress(f"Refitting for fold {fold + 1} of {n_folds}")
        try:
            fitted = clone(model).fit(cohort.select(cohort.patients[folds != fold]))
            prediction = _predict(fitted, cohort.select(cohort.patients[folds == fold]), {})
        except InputError as error:
            raise InputError(f"Without the patients of fold {fold + 1} of {n_folds}: {error}") from error
        table = prediction.table
        table["group"] = pd.Categorical.from_codes(risk_scores.equal_groups(table["risk"], 3), dtype=GROUPS)
        table["fold"] = fold + 1
        predictions.append(prediction)
    patients = pd.concat([prediction.table for prediction in predictions], join="inner").loc[cohort.patients]
    drivers = [prediction.drivers for prediction in predictions if prediction.drivers is not None]
    scores, notes = (
        _score(model, predictions, patients, outcome_of(cohort), options),
        [*cohort.notes, *model.notes_],
    )
    if model.found_signal_ and scores and not scores.beats_chance:
        notes.append("No signal was found out of fold: the C-index is not clearly above 0.5.")
    return RiskEvidence(
        model=model,
        patients=patients,
        scores=scores,
        n_folds=n_folds,
        unit=cohort.time_unit,
        drivers=pd.concat(drivers).sort_index(kind="stable") if drivers else None,
        notes=notes,
    )


def validate_risk(
    model: RiskModel, cohort: Any, *, options: EvidenceOptions | None = None, **matching: Any
) -> RiskEvidence:
    """Apply a fitted model to a new cohort, and score it if that has survival. `matching` goes to `prepare`.

    Risk groups are cut at the training cohort's tertiles, and times are converted to the model's unit.
    """
    cohort = as_cohort(cohort)
    notes = [*cohort.notes, *model.prepare(cohort, **matching).notes]
    prediction = _predict(model, cohort, matching)
    patients, (lower, upper) = prediction.table, model.risk_tertiles_
    codes = (patients["risk"] >= lower).astype(int) + (patients["risk"] > upper)
    patients["group"] = pd.Categorical.from_codes(codes, dtype=GROUPS)
    if model.covariate_names and model.clinical_model_:
        for column, levels in model.clinical_model_.encoder.unseen_levels(cohort.clinical).items():
            notes.append(
                f"Training had no {column} {examples(levels)}: those patients get the average effect."
            )
    if (outcome := outcome_of(cohort)) is not None:
        if left_out := len(cohort) - len(outcome):
            notes.append(
                f"Not scored: {count(left_out, 'patient')} whose follow-up is missing or not positive."
            )
        seen = cohort.patients[model.was_fitted_on(survival_of(cohort))]
        if len(seen):
            notes.append(f"Not scored: {count(len(seen), 'patient')} that the model was fitted on.")
        if model.clinical_model_ and "clinical_risk" not in patients:
            notes.append(f"No clinical baseline: it needs {', '.join(model.clinical_model_.columns)}.")
        outcome = outcome.drop(seen)
        outcome["time"] *= _time_factor(cohort.time_unit, model.time_unit_, notes)
    scores = _score(model, [prediction], patients, outcome, options or EvidenceOptions())
    return RiskEvidence(
        model, patients, scores, None, model.time_unit_ or cohort.time_unit, prediction.drivers, notes
    )


def compare_omics(model: RiskModel, cohort: Any, *, n_splits: int = 20, seed: int = 0) -> pd.DataFrame:
    """The SCFA paper's protocol: each omic alone and all together, on the same random half splits.

    Returns a row per omic and split, with the test half's C-index and Cox p-value.
    """
    cohort = as_cohort(cohort)
    inputs = {name: cohort.select_omics([name]) for name in cohort.omics if len(cohort.omics) > 1} | {
        "all": cohort
    }
    rows = [
        {"omics": name, "split": split, **score_risk_model(clone(model), subset, is_train)}
        for split, is_train in half_splits(cohort, n_splits, seed).items()
        for name, subset in inputs.items()
    ]
    return pd.DataFrame(rows)


def _predict(model: RiskModel, cohort: Cohort, matching: dict[str, Any]) -> _Prediction:
    table, baselines = model.predict_table(cohort, **matching), {"risk": model.baseline_}
    clinical = model.clinical_model_
    if clinical and clinical.applies_to(cohort.clinical):
        table["clinical_risk"] = clinical(cohort.clinical).exp().cpu().numpy()
        baselines["clinical_risk"] = clinical.baseline
    drivers = model.explain(cohort, DRIVERS_PER_PATIENT, **matching) if isinstance(model, CoxRisk) else None
    return _Prediction(table, baselines, drivers)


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


def _score(
    model: RiskModel,
    predictions: list[_Prediction],
    patients: pd.DataFrame,
    outcome: pd.DataFrame | None,
    options: EvidenceOptions,
) -> RiskScores | None:
    if outcome is None or not (outcome["time"][outcome["event"]] < outcome["time"].max()).any():
        return None
    outcome = outcome.join(patients.filter(["group", "fold"]))
    columns = {"model": "risk"} | ({"clinical": "clinical_risk"} if "clinical_risk" in patients else {})
    risks = pd.DataFrame({name: patients[column] for name, column in columns.items()})
    if "clinical" in risks:
        # A model of the omics alone is joined to the baseline by multiplying their hazards.
        risks["combined"] = risks["model"] * (1 if model.covariate_names else risks["clinical"])
    gain = ("combined", "clinical") if "clinical" in risks else None

    horizon = min(float(prediction.baselines["risk"].horizon) for prediction in predictions)
    last = min(outcome["time"].quantile(LAST_TIME_QUANTILE), horizon)
    times = pd.Index(np.linspace(0, last, N_TIMES + 1), name="time")
    curves = {name: _curves(predictions, column, times) for name, column in columns.items()}
    everyone = kaplan_meier(outcome["time"], outcome["event"])["survival"].reindex(times, method="ffill")
    curves["none"] = pd.DataFrame(np.tile(everyone, (len(outcome), 1)), outcome.index, times)
    midway = times[min(times.searchsorted(outcome["time"].median()), N_TIMES)]
    test = logrank(outcome, options)
    return RiskScores(
        outcome=outcome,
        concordance=risk_scores.concordance_table(risks, outcome, gain),
        time_dependent_concordance=risk_scores.time_dependent_concordance(curves["model"], outcome),
        brier=pd.DataFrame(
            {name: risk_scores.brier_scores(values, outcome) for name, values in curves.items()}
        ),
        calibration=risk_scores.calibration_table(curves["model"][midway], outcome, midway),
        groups=describe_groups(outcome, test).rename_axis("risk_group"),
        test=test,
    )


def _curves(predictions: list[_Prediction], column: str, times: pd.Index) -> pd.DataFrame:
    parts = []
    for table, baselines, _ in predictions:
        baseline = baselines[column]
        log_risk, grid = (
            baseline.times.new_tensor(values.to_numpy()) for values in (np.log(table[column]), times)
        )
        parts.append(pd.DataFrame(baseline(log_risk, grid).cpu().numpy(), table.index, times))
    return pd.concat(parts)
