"""The report on a risk model."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from stratify.evaluation.risk_evidence import RiskEvidence, RiskScores
from stratify.evaluation.risk_scores import integrate
from stratify.methods.risk.cox_risk import CoxRisk
from stratify.methods.risk.risk_model import NO_SIGNAL
from stratify.methods.risk.scfa_risk import SCFARisk
from stratify.report.page import LIBRARIES, Block, Caution, Plot, Report, Section, Table
from stratify.report.risk_figures import CURVE_NAMES, plot_brier, plot_calibration, plot_effects
from stratify.report.survival_figures import plot_forest, plot_kaplan_meier
from stratify.report.text import count, format_p, format_value, join

FEATURES_SHOWN = 15
PATIENTS_SHOWN = 20
FEW_EVENTS = 30


def risk_report(
    evidence: RiskEvidence, *, title: str = "Survival risk", settings: Mapping[str, Any] | str | None = None
) -> Report:
    """The answer in plain words, then the evidence, then the methods. Sections with no data are left out."""
    scores, model = evidence.scores, evidence.model
    sections = [
        Section("Does it rank patients?", _ranking(evidence, scores)) if scores else None,
        Section("Are its probabilities right?", _probabilities(evidence, scores)) if scores else None,
        Section("What drives the risk", _drivers(evidence)),
        Section("Patients", [_patients(evidence)]),
        Section(
            "Data and notes",
            [Table(model.preprocessor_.summary(), "What was done to each omic."), *evidence.notes],
        ),
    ]
    metrics = evidence.metrics()
    names = {
        "n_patients": "Patients",
        "n_events": "Events",
        "c_index": "Out-of-fold C-index" if evidence.n_folds else "C-index",
        "c_index_clinical": "C-index, clinical only",
        "integrated_brier": "Integrated Brier score",
    }
    facts = {name: metrics[key] for key, name in names.items() if metrics.get(key) is not None}
    citations = ["scfa"] * isinstance(model, SCFARisk) + ["lifelines"] * bool(scores)
    libraries = [*LIBRARIES, "pycox"] if scores else LIBRARIES
    return Report(
        title, _answer(evidence), sections, facts, _methods(evidence), citations, settings, libraries
    )


def _interval(scores: RiskScores, row: str, sign: str = "") -> str:
    value, lower, upper = scores.concordance.loc[row]
    return f"{value:{sign}.2f}" + (
        f" (95% interval {lower:{sign}.2f} to {upper:{sign}.2f})" if pd.notna(lower) else ""
    )


def _answer(evidence: RiskEvidence) -> list[str | Caution]:
    scores, model = evidence.scores, evidence.model
    answer: list[str | Caution] = [] if model.found_signal_ else [Caution(NO_SIGNAL)]
    if (unusual := int(evidence.patients["unusual"].sum())) and not evidence.n_folds:
        answer.append(
            Caution(
                f"Unlike the training cohort, so that the risk may be wrong: {count(unusual, 'patient')}."
            )
        )
    if scores is None:
        return [
            *answer,
            f"The model gave a risk to {count(len(evidence.patients), 'patient')}. It was not validated, "
            "which takes events among patients that it has not seen.",
        ]
    events = int(scores.outcome["event"].sum())
    answer.append(
        f"On {count(len(scores.outcome), 'patient')} that it had not seen, with {count(events, 'event')}, the model "
        f"reaches a C-index of {_interval(scores, 'model')}. Chance is 0.5, and a perfect order is 1."
    )
    if not scores.beats_chance:
        answer.append(Caution("This does not show that the model ranks patients better than chance."))
    if "gain" in scores.concordance.index and model.clinical_model_:
        _, lower, upper = scores.concordance.loc["gain"]
        verdict = (
            "an improvement" if lower > 0 else "a loss" if upper < 0 else "which does not show an improvement"
        )
        answer.append(
            f"A Cox model of {join(model.clinical_model_.columns)} alone reaches {_interval(scores, 'clinical')}. "
            f"Adding the omics changes that by {_interval(scores, 'gain', '+')}, {verdict}."
        )
    else:
        answer.append(
            "There is no clinical baseline to compare with: that takes age, sex, stage or named covariates."
        )
    if events < FEW_EVENTS:
        answer.append(Caution(f"With only {count(events, 'event')}, every figure here is rough."))
    return answer


def _ranking(evidence: RiskEvidence, scores: RiskScores) -> list[Block | None]:
    joint = bool(evidence.model.covariate_names)
    names = {"clinical": "Clinical only", "model": "Omics and clinical" if joint else "Omics only"}
    names |= {} if joint else {"combined": "Omics and clinical"}
    table = scores.concordance.filter(list(names), axis=0).rename(names)
    forest = partial(
        plot_forest,
        table=table,
        columns=list(table),
        label="C-index (95% interval)",
        reference=0.5,
        log=False,
    )
    over_time = format_value(scores.time_dependent_concordance)
    concordance = f"Harrell's C. The model's time-dependent concordance is {over_time}."
    if "combined" in names and len(table) > 1:
        concordance += " The last row multiplies the hazards of the two above."
    outcome = scores.outcome
    curves = partial(
        plot_kaplan_meier,
        time=outcome["time"],
        event=outcome["event"],
        groups=outcome["group"],
        unit=evidence.unit,
        title="risk group",
    )
    caption = (
        "Thirds of each fold, by risk."
        if evidence.n_folds
        else "Groups cut at the training cohort's tertiles of risk."
    )
    if scores.test.df:
        caption += (
            f" Log-rank p = {format_p(scores.test.p_permutation)} by permutation "
            f"({format_p(scores.test.p_asymptotic)} asymptotic)."
        )
    return [
        Plot("kaplan_meier", curves, caption),
        Plot("concordance", forest, concordance, (2.0, 0.3 * len(table) + 0.2)),
        Table(
            scores.groups,
            "Events, those expected under equal survival, and median survival with its 95% interval.",
        ),
    ]


def _probabilities(evidence: RiskEvidence, scores: RiskScores) -> list[Block | None]:
    when = f"{format_value(scores.calibration['time'].iloc[0])} {evidence.unit or 'time units'}"
    means = join(
        f"{integrate(values):.3f} ({CURVE_NAMES[name].lower()})" for name, values in scores.brier.items()
    )
    return [
        Plot(
            "calibration",
            partial(plot_calibration, table=scores.calibration),
            f"Survival at {when}, in groups of patients with like predictions. On the diagonal, they are right.",
            (2.4, 2.4),
        ),
        Plot(
            "brier",
            partial(plot_brier, scores=scores.brier, unit=evidence.unit),
            f"Squared error of the survival curves; lower is better. Averaged over time: {means}.",
            (3.2, 2.2),
        ),
    ]


def _drivers(evidence: RiskEvidence) -> list[Block | None]:
    model = evidence.model
    if not isinstance(model, CoxRisk) or not model.found_signal_:
        return []
    table = model.coefficients_.head(FEATURES_SHOWN).query("log_hazard_ratio != 0")
    draw = partial(
        plot_effects, table=table, column="log_hazard_ratio", label="Log hazard ratio per standard deviation"
    )
    caption = (
        "The strongest features of the fit on all training patients. Correlated features share their effect, "
        "so each is small, and none is a tested association."
    )
    return [
        Plot("coefficients", draw, caption, (2.8, 0.17 * len(table) + 0.3)),
        Table(
            model.members_, "The models that are combined: each one's penalty, and its weight in the risk."
        ),
    ]


def _patients(evidence: RiskEvidence) -> Table:
    table = (
        evidence.patients[["risk", "group", "unusual"]]
        .nlargest(PATIENTS_SHOWN, "risk")
        .rename_axis("patient")
    )
    caption = "Risk is the hazard relative to the average training patient"
    caption += ", from the fit that left the patient out." if evidence.n_folds else "."
    if len(table) < len(evidence.patients):
        caption = f"The {len(table)} highest risks. {caption}"
    if evidence.drivers is not None:
        drivers = evidence.drivers[evidence.drivers.index.isin(table.index)]
        drivers = drivers.sort_values("contribution", key=abs, ascending=False)
        words = drivers["feature"].astype(str) + drivers["contribution"].map(" ({:+.2g})".format).astype(str)
        table["largest contributions to the log risk"] = words.groupby(level=0).agg(
            lambda terms: ", ".join(terms[:3])
        )
    return Table(table, caption)


def _methods(evidence: RiskEvidence) -> str:
    model = evidence.model
    text = f"Risk was predicted from {join(model.preprocessor_.recipes_, 20)} with {type(model).__name__}"
    if isinstance(model, SCFARisk):
        text += ": the geometric mean of cross-validated elastic-net Cox models on factor representations, "
        merged = model.protocol == "merged"
        text += (
            "for which training and test patients were factored together"
            if merged
            else "learned from the training patients alone"
        )
    if isinstance(model, CoxRisk):
        text += ": ridge Cox models of each continuous omic and an elastic net on single features, "
        text += "combined by a Cox model of their out-of-fold scores"
        text += f", with {join(model.covariate_names, 20)} as unpenalised covariates" * bool(
            model.covariate_names
        )
    text += ". Survival curves use Breslow's baseline hazard."
    if evidence.n_folds:
        text += (
            f" Performance was estimated by {evidence.n_folds}-fold cross-validation, stratified by event, with "
            "preprocessing, feature selection and penalties refitted in each fold. Patients were compared within "
            "folds, and variances were doubled to allow for the folds' shared training data."
        )
    if evidence.scores:
        text += (
            " Intervals of Harrell's C are from the infinitesimal jackknife. Brier scores were weighted by the "
            "inverse probability of censoring, and integrated up to time "
            f"{format_value(evidence.scores.brier.index[-1])}{f' ({evidence.unit})' if evidence.unit else ''}."
        )
    return text
