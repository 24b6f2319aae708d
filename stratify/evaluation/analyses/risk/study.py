"""What the analyses of a risk model work from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort
from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analysis import Study
from stratify.methods.risk.risk_model import RiskModel
from stratify.nn.risk import BaselineHazard

RANKING = "Does it rank patients?"
PROBABILITIES = "Are its probabilities right?"
DRIVERS = "What drives the risk"
PATIENTS = "Patients"
SECTIONS = (RANKING, PROBABILITIES, DRIVERS, PATIENTS)  # in the report, any others follow these

DRIVERS_PER_PATIENT = 5
N_TIMES = 50
LAST_TIME_QUANTILE = 0.8  # later, too few patients are left for the censoring weights to be stable


@dataclass
class Prediction:
    """What one fitted model says about some patients."""

    table: pd.DataFrame  # risk, unusual and, where the clinical baseline applies, clinical_risk
    baselines: dict[str, BaselineHazard]  # for each column of risks
    drivers: pd.DataFrame | None  # from `RiskModel.explain`

    @classmethod
    def of(cls, model: RiskModel, patients: Cohort | Prepared) -> Self:
        prepared = model.prepare(patients)
        table, baselines = model.predict_table(prepared), {"risk": model.baseline_}
        if (clinical_model := model.clinical_model_) and clinical_model.applies_to(prepared.clinical):
            table["clinical_risk"] = clinical_model(prepared.clinical).exp().cpu().numpy()
            baselines["clinical_risk"] = clinical_model.baseline
        return cls(table, baselines, model.explain(prepared, DRIVERS_PER_PATIENT))

    def curves(self, column: str, times: pd.Index) -> pd.DataFrame:
        baseline = self.baselines[column]
        log_risk = baseline.times.new_tensor(np.log(self.table[column].to_numpy()))
        survival = baseline(log_risk, baseline.times.new_tensor(times.to_numpy()))
        return pd.DataFrame(survival.cpu().numpy(), self.table.index, times)


@dataclass(kw_only=True)
class RiskStudy(Study):
    model: RiskModel  # fitted on all training patients
    cohort: Cohort
    predictions: list[Prediction]  # one for each fold, or one for a new cohort
    patients: pd.DataFrame  # their tables together, with the risk group and any fold
    follow_up: pd.DataFrame | None  # time and event of the patients whom their model has not seen
    n_folds: int | None  # None for a new cohort
    unit: str | None

    @cached_property
    def outcome(self) -> pd.DataFrame | None:
        """The follow-up with group and any fold; None if no two patients can be put in order."""
        if (table := self.follow_up) is None or not (
            table["time"][table["event"]] < table["time"].max()
        ).any():
            return None
        return table.join(self.patients.filter(["group", "fold"]))

    @cached_property
    def times(self) -> pd.Index:
        """The grid on which survival curves are judged. It needs an `outcome`."""
        assert self.outcome is not None
        horizon = min(float(prediction.baselines["risk"].horizon) for prediction in self.predictions)
        last = min(self.outcome["time"].quantile(LAST_TIME_QUANTILE), horizon)
        return pd.Index(np.linspace(0, last, N_TIMES + 1), name="time")

    def curves(self, column: str = "risk") -> pd.DataFrame:
        """Each patient's survival probability (rows) at `times`, from `risk` or `clinical_risk`."""
        return pd.concat([prediction.curves(column, self.times) for prediction in self.predictions])
