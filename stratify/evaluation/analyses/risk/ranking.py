"""Whether the risks put patients in the right order, and what the omics add to the clinical baseline."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.risk.study import RANKING, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Caution, NamedFigure, Plot, Text
from stratify.evaluation.statistics.risk_scores import (
    as_metrics,
    concordance_table,
    time_dependent_concordance,
    with_interval,
)
from stratify.evaluation.text import count, format_interval, format_value, join
from stratify.methods.risk.risk_model import RiskModel

FEW_EVENTS = 30


@dataclass
class Ranking(Analysis[RiskStudy]):
    section = RANKING
    paragraph = "ranking"

    outcome: pd.DataFrame  # time, event and group, and any fold and stratum
    concordance: pd.DataFrame  # rows: model and, with a clinical baseline, clinical, combined and their gain
    time_dependent_concordance: float
    model: RiskModel

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        if (outcome := study.outcome) is None:
            return None
        model, risks, gain = study.model, study.patients["risk"].to_frame("model"), None
        if "clinical_risk" in study.patients:
            risks["clinical"] = study.patients["clinical_risk"]
            # A model of the omics alone is joined to the baseline by multiplying their hazards.
            risks["combined"] = risks["model"] * (1 if model.covariate_names else risks["clinical"])
            gain = ("combined", "clinical")
        result = cls(
            outcome=outcome,
            concordance=concordance_table(risks, outcome, gain),
            time_dependent_concordance=time_dependent_concordance(study.curves(), outcome),
            model=model,
        )
        if study.n_folds and model.found_signal_ and not result.beats_chance:
            study.notes.append("No signal was found out of fold: the C-index is not clearly above 0.5.")
        return result

    @property
    def beats_chance(self) -> bool:
        c_index, lower, _ = self.concordance.loc["model"]
        return bool(lower > 0.5 or c_index == 1)

    @property
    def n_events(self) -> int:
        return int(self.outcome["event"].sum())

    def metrics(self) -> dict[str, Any]:
        scores: dict[str, float] = {}
        for row, values in self.concordance.iterrows():
            scores |= with_interval("c_index" if row == "model" else f"c_index_{row}", values)
        scores["c_index_time_dependent"] = self.time_dependent_concordance
        counts = {"n_scored": len(self.outcome), "n_events": self.n_events}
        return counts | as_metrics(scores) | {"beats_chance": self.beats_chance}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"concordance": self.concordance}

    def facts(self) -> dict[str, Any]:
        metrics = self.metrics()
        return {
            "Events": self.n_events,
            "Out-of-fold C-index" if "fold" in self.outcome else "C-index": metrics["c_index"],
            "C-index, clinical only": metrics.get("c_index_clinical"),
        }

    def answer(self) -> list[Text]:
        events = count(self.n_events, "event")
        c_index = format_interval(*self.concordance.loc["model"])
        within = f" among patients of the same {self.model.strata}" if "stratum" in self.outcome else ""
        answer: list[Text] = [
            f"On {count(len(self.outcome), 'patient')} that it had not seen, with {events}, the model reaches "
            f"a C-index of {c_index}{within}. Chance is 0.5, and a perfect order is 1."
        ]
        if not self.beats_chance:
            answer.append(Caution("This does not show that the model ranks patients better than chance."))
        if self.n_events < FEW_EVENTS:
            answer.append(Caution(f"With only {events}, every figure here is rough."))
        return answer

    def blocks(self) -> Blocks:
        names = {"clinical": "Clinical only", "model": "Omics only", "combined": "Omics and clinical"}
        if self.model.covariate_names:
            names = {"clinical": "Clinical only", "model": "Omics and clinical"}
        table = self.concordance.filter(list(names), axis=0).rename(names)
        label = "C-index (95% interval)"
        draw = NamedFigure(
            "plot_forest", table=table, columns=list(table), label=label, reference=0.5, log=False
        )
        caption = "Harrell's C."
        if pd.notna(over_time := self.time_dependent_concordance):
            caption += f" The model's time-dependent concordance is {format_value(over_time)}."
        if "combined" in names and len(table) > 1:
            caption += " The last row multiplies the hazards of the two above."
        return [Plot("concordance", draw, caption, (2.0, 0.3 * len(table) + 0.2))]

    def methods(self, cited: str) -> str:
        return "Intervals of Harrell's C are from the infinitesimal jackknife."


@dataclass
class ClinicalGain(Analysis[RiskStudy]):
    """The comparison with the clinical baseline, which opens the answer's paragraph on the omics."""

    paragraph = "omics"

    ranking: Ranking

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        ranking = study.result(Ranking)
        return None if ranking is None else cls(ranking)

    def answer(self) -> list[Text]:
        table, baseline = self.ranking.concordance, self.ranking.model.clinical_model_
        if "gain" not in table.index or baseline is None:
            return [
                "There is no clinical baseline to compare with: that takes age, sex, stage or named covariates."
            ]
        alone, gain = format_interval(*table.loc["clinical"]), table.loc["gain"]
        return [
            f"A Cox model of {join(baseline.columns)} alone reaches a C-index of {alone}. "
            f"Adding the omics changes that by {format_interval(*gain, spec='+.3f')}, {verdict(gain)}."
        ]


def verdict(gain: pd.Series) -> str:
    """What the interval of a difference in C shows."""
    if gain["lower"] > 0:
        return "an improvement"
    return "a loss" if gain["upper"] < 0 else "which does not show an improvement"
