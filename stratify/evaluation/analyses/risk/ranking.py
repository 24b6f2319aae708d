"""Whether the risks put patients in the right order, and what the omics add to the clinical baseline."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.risk.study import RANKING, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Caution, NamedFigure, Plot, Table, Text, survival_curves
from stratify.evaluation.statistics.risk_scores import (
    as_metrics,
    concordance_table,
    time_dependent_concordance,
)
from stratify.evaluation.statistics.survival import LIFELINES_PAPER, describe_groups, logrank, p_values
from stratify.evaluation.text import count, format_p, format_value, join
from stratify.functional.logrank import LogRank
from stratify.methods.risk.risk_model import RiskModel

FEW_EVENTS = 30


@dataclass
class Ranking(Analysis[RiskStudy]):
    section = RANKING
    libraries = ("pycox",)

    outcome: pd.DataFrame  # time, event and group, and fold if the risks are out of fold
    concordance: pd.DataFrame  # rows: model and, with a clinical baseline, clinical, combined and their gain
    time_dependent_concordance: float
    groups: pd.DataFrame
    test: LogRank
    model: RiskModel
    unit: str | None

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
        test = logrank(outcome, study.options)
        result = cls(
            outcome=outcome,
            concordance=concordance_table(risks, outcome, gain),
            time_dependent_concordance=time_dependent_concordance(study.curves(), outcome),
            groups=describe_groups(outcome, test).rename_axis("risk_group"),
            test=test,
            model=model,
            unit=study.unit,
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
        for row, (value, lower, upper) in self.concordance.iterrows():
            name = "c_index" if row == "model" else f"c_index_{row}"
            scores |= {name: value, f"{name}_lower": lower, f"{name}_upper": upper}
        scores["c_index_time_dependent"] = self.time_dependent_concordance
        if self.test.df:
            scores |= p_values(self.test)
        counts = {"n_scored": len(self.outcome), "n_events": self.n_events}
        return counts | as_metrics(scores) | {"beats_chance": self.beats_chance}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"concordance": self.concordance, "survival_by_risk_group": self.groups}

    def facts(self) -> dict[str, Any]:
        metrics = self.metrics()
        return {
            "Events": self.n_events,
            "Out-of-fold C-index" if "fold" in self.outcome else "C-index": metrics["c_index"],
            "C-index, clinical only": metrics.get("c_index_clinical"),
        }

    def answer(self) -> list[Text]:
        events = count(self.n_events, "event")
        answer: list[Text] = [
            f"On {count(len(self.outcome), 'patient')} that it had not seen, with {events}, the model reaches "
            f"a C-index of {self._interval('model')}. Chance is 0.5, and a perfect order is 1."
        ]
        if not self.beats_chance:
            answer.append(Caution("This does not show that the model ranks patients better than chance."))
        answer.append(self._against_baseline())
        if self.n_events < FEW_EVENTS:
            answer.append(Caution(f"With only {events}, every figure here is rough."))
        return answer

    def _against_baseline(self) -> str:
        if "gain" not in self.concordance.index or (baseline := self.model.clinical_model_) is None:
            return "There is no clinical baseline to compare with: that takes age, sex, stage or named covariates."
        _, lower, upper = self.concordance.loc["gain"]
        verdict = (
            "an improvement" if lower > 0 else "a loss" if upper < 0 else "which does not show an improvement"
        )
        return (
            f"A Cox model of {join(baseline.columns)} alone reaches {self._interval('clinical')}. "
            f"Adding the omics changes that by {self._interval('gain', '+')}, {verdict}."
        )

    def _interval(self, row: str, sign: str = "") -> str:
        value, lower, upper = self.concordance.loc[row]
        interval = f" (95% interval {lower:{sign}.2f} to {upper:{sign}.2f})" if pd.notna(lower) else ""
        return f"{value:{sign}.2f}{interval}"

    def blocks(self) -> Blocks:
        caption = "Groups cut at the training cohort's tertiles of risk."
        if "fold" in self.outcome:
            caption = "Thirds of each fold, by risk."
        if self.test.df:
            caption += (
                f" Log-rank p = {format_p(self.test.p_permutation)} by permutation "
                f"({format_p(self.test.p_asymptotic)} asymptotic)."
            )
        medians = "Events, those expected under equal survival, and median survival with its 95% interval."
        return [
            Plot("kaplan_meier", survival_curves(self.outcome, self.unit, "risk group"), caption),
            self._concordance_plot(),
            Table(self.groups, medians),
        ]

    def _concordance_plot(self) -> Plot:
        names = {"clinical": "Clinical only", "model": "Omics only", "combined": "Omics and clinical"}
        if self.model.covariate_names:
            names = {"clinical": "Clinical only", "model": "Omics and clinical"}
        table = self.concordance.filter(list(names), axis=0).rename(names)
        label = "C-index (95% interval)"
        draw = NamedFigure(
            "plot_forest", table=table, columns=list(table), label=label, reference=0.5, log=False
        )
        over_time = format_value(self.time_dependent_concordance)
        caption = f"Harrell's C. The model's time-dependent concordance is {over_time}."
        if "combined" in names and len(table) > 1:
            caption += " The last row multiplies the hazards of the two above."
        return Plot("concordance", draw, caption, (2.0, 0.3 * len(table) + 0.2))

    def citations(self) -> list[str]:
        return [LIFELINES_PAPER]

    def methods(self, cited: str) -> str:
        return "Intervals of Harrell's C are from the infinitesimal jackknife."
