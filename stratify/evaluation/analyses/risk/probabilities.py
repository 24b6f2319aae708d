"""Whether the predicted survival curves are right: their Brier scores and their calibration."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from stratify.evaluation.analyses.risk.study import PROBABILITIES, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot
from stratify.evaluation.statistics.risk_scores import as_metrics, brier_scores, calibration_table, integrate
from stratify.evaluation.statistics.survival import kaplan_meier
from stratify.evaluation.text import format_value, join

CURVE_NAMES = {"model": "Model", "clinical": "Clinical only", "none": "No predictors"}


@dataclass
class Probabilities(Analysis[RiskStudy]):
    section = PROBABILITIES
    libraries = ("pycox",)

    brier: pd.DataFrame  # a row per time, and a column for each of CURVE_NAMES that applies
    calibration: pd.DataFrame
    unit: str | None

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        if (outcome := study.outcome) is None:
            return None
        times, curves = study.times, {"model": study.curves()}
        if "clinical_risk" in study.patients:
            curves["clinical"] = study.curves("clinical_risk")
        everyone = kaplan_meier(outcome["time"], outcome["event"])["survival"].reindex(times, method="ffill")
        curves["none"] = pd.DataFrame(np.tile(everyone, (len(outcome), 1)), outcome.index, times)
        brier = pd.DataFrame({name: brier_scores(values, outcome) for name, values in curves.items()})
        median_time = times[min(times.searchsorted(outcome["time"].median()), len(times) - 1)]
        return cls(brier, calibration_table(curves["model"][median_time], outcome, median_time), study.unit)

    def metrics(self) -> dict[str, Any]:
        names = {name: "integrated_brier" + ("" if name == "model" else f"_{name}") for name in self.brier}
        return as_metrics({names[name]: integrate(values) for name, values in self.brier.items()})

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"brier": self.brier, "calibration": self.calibration}

    def facts(self) -> dict[str, Any]:
        return {"Integrated Brier score": self.metrics()["integrated_brier"]}

    def blocks(self) -> Blocks:
        when = f"{format_value(self.calibration['time'].iloc[0])} {self.unit or 'time units'}"
        means = join(
            f"{integrate(values):.3f} ({CURVE_NAMES[name].lower()})" for name, values in self.brier.items()
        )
        return [
            Plot(
                "calibration",
                NamedFigure("plot_calibration", table=self.calibration),
                f"Survival at {when}, in groups of patients with like predictions. On the diagonal, they are right.",
                (2.4, 2.4),
            ),
            Plot(
                "brier",
                NamedFigure("plot_brier", scores=self.brier, unit=self.unit),
                f"Squared error of the survival curves; lower is better. Averaged over time: {means}.",
                (3.2, 2.2),
            ),
        ]

    def methods(self, cited: str) -> str:
        return (
            "Brier scores were weighted by the inverse probability of censoring, and integrated up to time "
            f"{format_value(self.brier.index[-1])}{f' ({self.unit})' if self.unit else ''}."
        )
