"""The evidence on a risk model, as numbers and tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stratify.evaluation.risk_scores import integrate
from stratify.functional.logrank import LogRank
from stratify.methods.risk.cox_risk import CoxRisk
from stratify.methods.risk.risk_model import RiskModel


@dataclass
class RiskScores:
    """Scores on the patients of `outcome` (time, event, group, and fold if the risks are out of fold).

    `concordance` has the rows model and, with a clinical baseline, clinical, combined and gain (combined
    minus clinical). `brier` has a row per time, and the columns model, clinical and none.
    """

    outcome: pd.DataFrame
    concordance: pd.DataFrame
    time_dependent_concordance: float
    brier: pd.DataFrame
    calibration: pd.DataFrame
    groups: pd.DataFrame
    test: LogRank

    @property
    def beats_chance(self) -> bool:
        c_index, lower, _ = self.concordance.loc["model"]
        return bool(lower > 0.5 or c_index == 1)

    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {
            "n_scored": len(self.outcome),
            "n_events": int(self.outcome["event"].sum()),
        }
        for score, (value, lower, upper) in self.concordance.iterrows():
            name = "c_index" if score == "model" else f"c_index_{score}"
            metrics |= {name: value, f"{name}_lower": lower, f"{name}_upper": upper}
        metrics["c_index_time_dependent"] = self.time_dependent_concordance
        for score, values in self.brier.items():
            metrics["integrated_brier" + ("" if score == "model" else f"_{score}")] = integrate(values)
        if self.test.df:
            metrics |= {"logrank_p": self.test.p_permutation, "logrank_p_asymptotic": self.test.p_asymptotic}
        metrics = {
            name: None if np.isnan(value) else np.asarray(value).item() for name, value in metrics.items()
        }
        return metrics | {"beats_chance": self.beats_chance}


@dataclass
class RiskEvidence:
    """`patients` has every patient's risk, group and unusual flag; with `n_folds`, each is out of fold.

    `scores` is None where no unseen patient has an event. Times are in `unit`. `drivers` is as `CoxRisk.explain`.
    """

    model: RiskModel
    patients: pd.DataFrame
    scores: RiskScores | None
    n_folds: int | None
    unit: str | None
    drivers: pd.DataFrame | None
    notes: list[str]

    def metrics(self) -> dict[str, Any]:
        return {
            "n_patients": len(self.patients),
            "found_signal": self.model.found_signal_,
            **({"n_without_follow_up": self.model.n_without_follow_up_} if self.n_folds else {}),
            **(self.scores.metrics() if self.scores else {}),
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {
            "risk_groups": self.patients.rename_axis("patient"),
            "preprocessing": self.model.preprocessor_.summary(),
        }
        if scores := self.scores:
            tables |= {
                "concordance": scores.concordance,
                "brier": scores.brier,
                "calibration": scores.calibration,
                "survival_by_risk_group": scores.groups,
            }
        if isinstance(self.model, CoxRisk) and self.drivers is not None:
            tables |= {
                "risk_drivers": self.drivers,
                "coefficients": self.model.coefficients_,
                "models": self.model.members_,
            }
        return tables
