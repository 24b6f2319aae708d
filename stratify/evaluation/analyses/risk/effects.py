"""The features that move the risk most, for a model that can tell."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from stratify.evaluation.analyses.risk.study import MODEL, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot

FEATURES_SHOWN = 15


@dataclass
class FeatureEffects(Analysis[RiskStudy]):
    section = MODEL

    table: pd.DataFrame
    found_signal: bool

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        table = study.model.feature_effects()
        return None if table is None else cls(table, study.model.found_signal_)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"coefficients": self.table}

    def blocks(self) -> Blocks:
        shown = self.table.head(FEATURES_SHOWN).query("log_hazard_ratio != 0")
        if shown.empty or not self.found_signal:
            return []
        label = "Log hazard ratio per standard deviation"
        draw = NamedFigure("plot_effects", table=shown, column="log_hazard_ratio", label=label)
        caption = (
            "The strongest features of the fit on all training patients. Correlated features share their effect, "
            "so each is small, and none is a tested association."
        )
        return [Plot("coefficients", draw, caption, (2.8, 0.17 * len(shown) + 0.3))]
