"""Whether the predicted survival is right: its calibration and its Brier scores."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from stratify.evaluation.analyses.risk.study import CURVE_NAMES, PROBABILITIES, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot, Table, Text
from stratify.evaluation.statistics.cox_regression import calibration_slope
from stratify.evaluation.statistics.risk_scores import as_metrics, calibration_table, with_interval
from stratify.evaluation.statistics.time_scores import Status, brier_scores, integrate
from stratify.evaluation.text import format_interval, join
from stratify.evaluation.times import DAYS_ASSUMED, metric_name, time_label

SLOPE = ["slope", "slope_lower", "slope_upper"]


@dataclass
class Probabilities(Analysis[RiskStudy]):
    section = PROBABILITIES
    paragraph = "probabilities"

    brier: pd.DataFrame  # a row per time of the grid, and a column for each of CURVE_NAMES that applies
    slope: list[float]  # over all follow-up, with its interval
    by_time: pd.DataFrame  # a row per fixed time
    calibration: pd.DataFrame  # a row per fixed time and bin of patients
    n_scored: int
    unit: str | None
    days_assumed: bool

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        if (outcome := study.outcome) is None:
            return None
        brier = _brier_table(study, outcome, None)
        if (strata := study.model.baseline_.strata) and not (
            "stratum" in outcome and outcome["stratum"].isin(strata).all()
        ):
            study.notes.append(
                f"Probabilities are judged only for patients whose {study.model.strata} training had: the others "
                "have no baseline hazard."
            )
        if brier.empty:
            return None
        times, log_risk = study.fixed_times, np.log(study.patients["risk"])
        curves = study.curves("risk", times)
        status = Status.of(outcome, times, curves)
        rows, bins = {}, {}
        predicted, observed = status.mean_prediction(curves), status.mean(~status.had_event)
        scores = _brier_table(study, outcome, times).rename(columns=lambda name: _metric("brier", name))
        for (label, time), patients in zip(times.items(), status.counted.T, strict=True):
            if time not in scores.index:
                continue
            scored = outcome[patients]
            until = scored.assign(event=scored["event"] & (scored["time"] <= time))
            rows[label] = {
                "time": time,
                "patients": len(scored),
                "events": int(until["event"].sum()),
                "predicted": predicted[time],
                "observed": observed[time],
                **dict(zip(SLOPE, calibration_slope(until, log_risk), strict=True)),
                **scores.loc[time],
            }
            bins[label] = calibration_table(curves[time], scored, time)
        return cls(
            brier=brier,
            slope=calibration_slope(outcome, log_risk),
            by_time=pd.DataFrame.from_dict(rows, orient="index").rename_axis("at"),
            calibration=pd.concat(bins, names=["at", None]).droplevel(1) if bins else pd.DataFrame(),
            n_scored=len(outcome),
            unit=study.unit,
            days_assumed=DAYS_ASSUMED in study.notes,
        )

    def metrics(self) -> dict[str, Any]:
        scores = {_metric("integrated_brier", name): integrate(values) for name, values in self.brier.items()}
        scores |= with_interval("calibration_slope", self.slope)
        for label, row in self.by_time.iterrows():
            scores[metric_name("brier", str(label))] = row["brier"]
            scores |= with_interval(metric_name("calibration_slope", str(label)), row[SLOPE])
        return as_metrics(scores)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"brier": self.brier, "calibration": self.calibration, "calibration_by_time": self.by_time}

    def facts(self) -> dict[str, Any]:
        return {"Calibration slope": self.metrics()["calibration_slope"]}

    def answer(self) -> list[Text]:
        answer: list[Text] = []
        if len(self.by_time):
            last = self.by_time.iloc[-1]
            whom = "the patients"
            if last["patients"] < self.n_scored:
                whom = f"the {last['patients']:,.0f} patients whose stratum has a survival curve that long"
            answer.append(
                f"At {last.name}, the model predicts that {last['predicted']:.0%} of {whom} are free of the event, and "
                f"{last['observed']:.0%} are."
            )
        slope, lower, upper = self.slope
        if not np.isnan(slope):
            verdict = "where 1 is ideal"
            if upper < 1 or lower > 1:
                verdict = f"so patients differ {'less' if upper < 1 else 'more'} than their risks say"
            answer.append(f"The calibration slope is {format_interval(*self.slope)}, {verdict}.")
        return [*answer, DAYS_ASSUMED] if self.days_assumed else answer

    def blocks(self) -> Blocks:
        means = join(
            f"{integrate(values):.3f} ({CURVE_NAMES[name].lower()})" for name, values in self.brier.items()
        )
        bins = "Groups of patients with like predictions. On the diagonal, the predictions are right."
        if len(self.calibration) and self.calibration["observed"].isna().any():
            bins += " A group is left out at a time that its follow-up does not reach."
        calibration = Plot(
            "calibration",
            NamedFigure("plot_calibration", table=self.calibration),
            bins,
            (2.3, 2.3),
        )
        brier = Plot(
            "brier",
            NamedFigure("plot_brier", scores=self.brier, unit=self.unit),
            f"Squared error of the survival curves; lower is better. Averaged over time: {means}.",
            (3.0, 2.3),
        )
        caption = "Mean predicted and observed survival, calibration slope and Brier scores at each time"
        table = Table(self.by_time.drop(columns="time", errors="ignore"), caption, folded=True)
        return [calibration if len(self.calibration) else None, brier, table]

    def methods(self, cited: str) -> str:
        return (
            "The calibration slope is the coefficient of the log risk in a Cox model. Scores at fixed times were "
            "weighted by the inverse probability of censoring, from the reverse Kaplan-Meier estimate, and Brier "
            f"scores were integrated up to {time_label(float(f'{self.brier.index[-1]:.4g}'), self.unit)}."
        )


def _brier_table(study: RiskStudy, outcome: pd.DataFrame, times: pd.Series | None) -> pd.DataFrame:
    curves = {name: study.curves(column, times) for name, column in study.risk_columns.items()}
    status = Status.of(outcome, curves["model"].columns, curves["model"])
    curves["none"] = status.kaplan_meier()
    return pd.DataFrame({name: brier_scores(values, status) for name, values in curves.items()}).dropna()


def _metric(score: str, curve: str) -> str:
    return score if curve == "model" else f"{score}_{curve}"
