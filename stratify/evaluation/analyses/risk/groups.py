"""Survival in the groups of low, middle and high risk."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.risk.study import HAZARDS, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Plot, Table, survival_curves
from stratify.evaluation.statistics.cox_regression import RATIO, cox_table
from stratify.evaluation.statistics.risk_scores import as_metrics
from stratify.evaluation.statistics.survival import describe_groups, describe_p, logrank, p_values
from stratify.evaluation.text import format_p, format_value
from stratify.functional.logrank import LogRank

MEDIAN = ["median", "median_lower", "median_upper"]


@dataclass
class RiskGroups(Analysis[RiskStudy]):
    section = HAZARDS

    outcome: pd.DataFrame  # time, event and group, and any fold and stratum
    table: pd.DataFrame
    test: LogRank
    unit: str | None

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        if (outcome := study.outcome) is None:
            return None
        test = logrank(outcome, study.options)
        table = describe_groups(outcome, test).join(_hazard_ratios(outcome))
        return cls(outcome, table.rename_axis("risk_group"), test, study.unit)

    def metrics(self) -> dict[str, Any]:
        return as_metrics(p_values(self.test)) if self.test.df else {}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"survival_by_risk_group": self.table}

    def blocks(self) -> Blocks:
        table = self.table[["patients", "events"]].rename_axis("risk group")
        table[f"median survival{f' ({self.unit})' if self.unit else ''}"] = _cells(
            self.table[MEDIAN], "not reached"
        )
        table["hazard ratio"], table["p"] = _cells(self.table[RATIO], "not estimable"), self.table["p"]
        caption = "The risk groups, with 95% intervals. Hazard ratios are against the first."
        curves = survival_curves(
            self.outcome, self.unit, "risk group", describe_p(self.test) if self.test.df else ""
        )
        return [Table(table, caption), Plot("kaplan_meier", curves, self._caption(), (3.2, 2.3))]

    def _caption(self) -> str:
        caption = "Groups cut at the training cohort's tertiles of risk."
        if "fold" in self.outcome:
            caption = f"Thirds of each fold{' and stratum' if 'stratum' in self.outcome else ''}, by risk."
        if "stratum" in self.outcome:
            caption += " The curves and medians pool the strata; the test and the hazard ratios do not."
        if self.test.df:
            caption += (
                f" The p-value is by permutation; the asymptotic one is {format_p(self.test.p_asymptotic)}."
            )
            if "fold" in self.outcome:
                caption += " For both the variance was doubled, because the folds share training patients."
        return caption


def _hazard_ratios(outcome: pd.DataFrame) -> pd.DataFrame:
    """Against the lowest group that has patients."""
    members = pd.get_dummies(outcome["group"].cat.remove_unused_categories()).rename(columns=str)
    table = cox_table(outcome, members.iloc[:, 1:], members.columns).reindex(members.columns)
    table.loc[members.columns[0], "hazard_ratio"] = 1.0
    return table[[*RATIO, "p"]]


def _cells(estimates: pd.DataFrame, unknown: str) -> list[str]:
    texts = estimates.map(format_value).mask(estimates.isna(), unknown).to_numpy()
    return [value if lower == unknown else f"{value} ({lower} to {upper})" for value, lower, upper in texts]
