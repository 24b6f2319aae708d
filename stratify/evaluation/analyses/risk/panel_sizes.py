"""What a smaller or a larger panel would reach."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from stratify.evaluation.analyses.risk.study import MODEL, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot, Text
from stratify.evaluation.statistics.risk_scores import as_metrics, concordance_table, with_interval
from stratify.evaluation.text import format_interval


@dataclass
class PanelSizes(Analysis[RiskStudy]):
    section = MODEL
    paragraph = "ranking"

    table: pd.DataFrame  # the C-index by size, with "all" for the model without a panel
    cost: pd.Series  # the C-index of all features minus that of the model's panel, with its interval
    chosen: int | None  # the model's own size, if it is among the rows

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        parts = [prediction.panels for prediction in study.predictions if prediction.panels is not None]
        # A new cohort may have been measured on the panel alone.
        if study.outcome is None or not study.n_folds or not parts:
            return None
        risks = pd.concat(parts, join="inner")
        own = np.log(study.patients["risk"])
        table = concordance_table(risks.assign(own=own), study.outcome, ("all", "own"))
        chosen = next((size for size in risks if np.allclose(risks[size], own[risks.index])), None)
        return cls(table.loc[risks.columns].rename_axis("features"), table.loc["gain"], chosen)

    def metrics(self) -> dict[str, Any]:
        scores = with_interval("c_index_all_features", self.table.loc["all"])
        return as_metrics(scores | with_interval("c_index_panel_cost", self.cost))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"panel_sizes": self.table}

    def answer(self) -> list[Text]:
        change = format_interval(*self.cost, spec="+.3f")
        return [f"Using all features instead of the panel changes the C-index by {change}."]

    def blocks(self) -> Blocks:
        draw = NamedFigure("plot_panel_sizes", table=self.table, chosen=self.chosen)
        caption = (
            "Out-of-fold C-index by the number of features, which were chosen inside each fold. Any covariates "
            "are in every model, and the filled point is this one. Picking the best size from this plot makes its "
            "figure optimistic."
        )
        return [Plot("panel_sizes", draw, caption, (2.8, 1.9))]
