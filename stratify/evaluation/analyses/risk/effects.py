"""The covariates and the features that move the risk most, for a model that can tell."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from stratify.evaluation.analyses.risk.study import MODEL, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot

FEATURES_SHOWN = 15
MAX_WHOLE = 30  # a panel of up to this size is drawn whole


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
        effects = self.table.query("log_hazard_ratio != 0")
        is_covariate = effects["omic"] == "clinical"
        features = effects[~is_covariate] if self.found_signal else effects[:0]
        is_whole = len(features) <= MAX_WHOLE
        shown = pd.concat(
            [effects[is_covariate].head(MAX_WHOLE), features if is_whole else features.head(FEATURES_SHOWN)]
        )
        if shown.empty:
            return []
        label = "Log hazard ratio per standard deviation"
        draw = NamedFigure("plot_effects", table=shown, column="log_hazard_ratio", label=label)
        caption = "The fit on all training patients."
        if effects.loc[is_covariate, "feature"].astype(str).str.contains("=").any():
            caption += " A level of a covariate is set against the commonest one."
        if not is_whole:
            caption += (
                f" These are the strongest of {len(features):,} features: correlated ones share their effect."
            )
        if len(features):
            caption += " No feature's bar is a tested association."
        return [Plot("coefficients", draw, caption, (2.8, 0.17 * len(shown) + 0.3))]
