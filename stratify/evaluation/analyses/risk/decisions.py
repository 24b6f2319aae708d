"""Decision curves: whether treating by the model does more good than treating all patients, or none."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stratify.evaluation.analyses.risk.study import PROBABILITIES, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot
from stratify.evaluation.statistics.time_scores import Status, net_benefit
from stratify.evaluation.times import metric_name

THRESHOLDS = np.arange(1, 100) / 100


@dataclass
class DecisionCurves(Analysis[RiskStudy]):
    section = PROBABILITIES

    table: (
        pd.DataFrame
    )  # by fixed time: time, threshold, and the net benefit of model, clinical and treat_all

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        if study.outcome is None or (times := study.fixed_times).empty:
            return None
        curves = {name: study.curves(column, times) for name, column in study.risk_columns.items()}
        status = Status.of(study.outcome, times, curves["model"])
        curves["treat_all"] = 0 * curves["model"]
        benefits = {name: net_benefit(values, status, THRESHOLDS) for name, values in curves.items()}
        table = pd.DataFrame(benefits).dropna().reset_index()
        labels = table["time"].map(dict(zip(times, times.index, strict=True)))
        return cls(table.set_axis(pd.Index(labels, name="at"))) if len(table) else None

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"decision_curves": self.table}

    def blocks(self) -> Blocks:
        return [
            "Decision curves weigh the patients rightly treated against those treated needlessly, if all whose "
            "probability of the event reaches a threshold were treated. A model helps at the thresholds where its "
            "curve is the highest, and above 0, which is treating no one.",
            *(
                Plot(
                    metric_name("decision_curve", str(label)),
                    NamedFigure("plot_decision_curve", table=rows, when=label),
                    f"Treating to prevent an event by {label}.",
                    (2.2, 1.7),
                )
                for label, rows in self.table.groupby(level=0, sort=False)
            ),
        ]

    def methods(self, cited: str) -> str:
        return "Decision curves give the net benefit of treating the patients whose probability reaches a threshold."
