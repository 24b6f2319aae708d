"""What the priors add to a model of the cohort alone."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.risk.ranking import verdict
from stratify.evaluation.analyses.risk.study import RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Text
from stratify.evaluation.statistics.risk_scores import as_metrics, concordance_table, with_interval
from stratify.evaluation.text import format_interval


@dataclass
class PriorGain(Analysis[RiskStudy]):
    paragraph = "ranking"

    concordance: pd.DataFrame  # rows: with_priors, without_priors and the gain

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        if study.outcome is None or "risk_without_priors" not in study.patients:
            return None
        names = ("with_priors", "without_priors")
        risks = study.patients[["risk", "risk_without_priors"]].set_axis(names, axis=1)
        return cls(concordance_table(risks, study.outcome, names))

    def metrics(self) -> dict[str, Any]:
        scores = with_interval("c_index_without_priors", self.concordance.loc["without_priors"])
        return as_metrics(scores | with_interval("c_index_prior_gain", self.concordance.loc["gain"]))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"concordance_of_priors": self.concordance}

    def facts(self) -> dict[str, Any]:
        return {"C-index without priors": self.metrics()["c_index_without_priors"]}

    def answer(self) -> list[Text]:
        without, gain = self.concordance.loc["without_priors"], self.concordance.loc["gain"]
        return [
            f"Without its priors it reaches {format_interval(*without)}. They change that by "
            f"{format_interval(*gain, spec='+.3f')}, {verdict(gain)}."
        ]
