"""How well the risks tell those who have the event by a fixed time from those who do not."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.risk.study import CURVE_NAMES, RANKING, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot
from stratify.evaluation.statistics.risk_scores import as_metrics, with_interval
from stratify.evaluation.statistics.time_scores import Status, auc_table
from stratify.evaluation.times import metric_name

AUC = ["auc", "lower", "upper"]


@dataclass
class TimeDependentAuc(Analysis[RiskStudy]):
    section = RANKING

    table: pd.DataFrame  # a row for each time and score: the model's, and any clinical one

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        if study.outcome is None or (times := study.fixed_times).empty:
            return None
        status = Status.of(study.outcome, times)
        tables = [
            auc_table(study.patients[column], status).reset_index().set_axis(times.index).assign(score=name)
            for name, column in study.risk_columns.items()
        ]
        return cls(pd.concat(tables).loc[times.index, ["time", "score", *AUC]].rename_axis("at"))

    def metrics(self) -> dict[str, Any]:
        scores: dict[str, float] = {}
        for label, row in self.table.iterrows():
            name = "auc" if row["score"] == "model" else f"auc_{row['score']}"
            scores |= with_interval(metric_name(name, str(label)), row[AUC])
        return as_metrics(scores)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"auc": self.table}

    def blocks(self) -> Blocks:
        table, label = self.table.replace({"score": CURVE_NAMES}), "AUC (95% interval)"
        draw = NamedFigure(
            "plot_forest", table=table, columns=AUC, series="score", label=label, reference=0.5, log=False
        )
        caption = "The chance that a patient with the event by that time has a higher risk than one without."
        return [Plot("auc", draw, caption, (2.0, 0.22 * len(table) + 0.3))]

    def methods(self, cited: str) -> str:
        return "The time-dependent AUC is the cumulative/dynamic one."
