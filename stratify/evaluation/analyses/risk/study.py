"""What the analyses of a risk model work from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort
from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analysis import Study
from stratify.evaluation.statistics.survival import block_numbers
from stratify.evaluation.times import choose_times
from stratify.methods.risk.risk_model import RiskModel
from stratify.nn.risk import BaselineHazard

RANKING = "Does it rank patients?"
HAZARDS = "Risk groups and hazard ratios"
PROBABILITIES = "Are its probabilities right?"
MODEL = "The model"
PATIENTS = "Patients"
DIAGNOSTICS = "Diagnostics"
SECTIONS = (RANKING, HAZARDS, PROBABILITIES, PATIENTS, MODEL, DIAGNOSTICS)  # any others follow these
CURVE_NAMES = {"model": "Model", "clinical": "Clinical only", "none": "No predictors"}

DRIVERS_PER_PATIENT = 5
N_TIMES = 50
LAST_TIME_QUANTILE = 0.8  # later, too few patients are left for the censoring weights to be stable


@dataclass
class Prediction:
    """What one fitted model says about some patients."""

    # risk and unusual and, where they apply, omics_score, clinical_risk, risk_without_priors and stratum
    table: pd.DataFrame
    baselines: dict[str, BaselineHazard]  # for risk and clinical_risk
    drivers: pd.DataFrame | None  # from `RiskModel.explain`
    panels: pd.DataFrame | None  # log risks, with a column for each size of panel

    @classmethod
    def of(cls, model: RiskModel, patients: Cohort | Prepared) -> Self:
        prepared = model.prepare(patients)
        table, baselines = model.predict_table(prepared), {"risk": model.baseline_}
        drivers = model.explain(prepared, DRIVERS_PER_PATIENT)
        if not model.covariate_names:
            table["omics_score"] = np.log(table["risk"])
        elif drivers is not None:
            of_omics = drivers.loc[drivers["omic"] != "clinical", "contribution"]
            table["omics_score"] = of_omics.groupby(level=0).sum().reindex(table.index, fill_value=0)
        if (clinical_model := model.clinical_model_) and clinical_model.applies_to(prepared.clinical):
            table["clinical_risk"] = clinical_model(prepared.clinical).exp().cpu().numpy()
            baselines["clinical_risk"] = clinical_model.baseline
        if (without := model.log_risk_without_priors(prepared)) is not None:
            table["risk_without_priors"] = without.exp().cpu().numpy()
        if (strata := model.strata_of(prepared)) is not None and strata.notna().any():
            table["stratum"] = strata
        panels = None
        if by_size := model.log_risk_by_panel_size(prepared):
            panels = pd.DataFrame(
                {size: values.cpu().numpy() for size, values in by_size.items()}, table.index
            )
            panels = panels.rename(columns={max(by_size): "all"})  # folds differ in their usable features
        return cls(table, baselines, drivers, panels)

    def curves(self, column: str, times: pd.Index) -> pd.DataFrame:
        """NaN past the training follow-up, and for a patient whose stratum has no baseline hazard."""
        baseline = self.baselines[column]
        strata = self.table.get("stratum", pd.Series(None, self.table.index, object))
        log_risk = baseline.times.new_tensor(np.log(self.table[column].to_numpy()))
        survival = baseline(log_risk, baseline.times.new_tensor(times.to_numpy()), strata)
        curves = pd.DataFrame(survival.cpu().numpy(), self.table.index, times)
        return curves.where(strata.isin(baseline.strata), axis=0) if baseline.strata else curves


@dataclass(kw_only=True)
class RiskStudy(Study):
    model: RiskModel  # fitted on all training patients
    cohort: Cohort
    predictions: list[Prediction]  # one for each fold, or one for a new cohort
    patients: pd.DataFrame  # their tables together, with the risk group and any fold
    follow_up: pd.DataFrame | None  # time and event of the patients whom their model has not seen
    n_folds: int | None  # None for a new cohort
    new: Prepared | None = None  # that cohort as the model prepared it
    unit: str | None  # of all times: the stated one, or days where follow-up is too long for any other

    @cached_property
    def outcome(self) -> pd.DataFrame | None:
        """The follow-up with group and any fold and stratum; None if no two patients can be put in order."""
        if self.follow_up is None:
            return None
        table = self.follow_up.join(self.patients.filter(["group", "fold", "stratum"]))
        last = table["time"].groupby(block_numbers(table)).transform("max")
        return table if (table["event"] & (table["time"] < last)).any() else None

    @cached_property
    def times(self) -> pd.Index:
        """The grid on which survival curves are judged. It needs an `outcome`."""
        assert self.outcome is not None
        last = min(self.outcome["time"].quantile(LAST_TIME_QUANTILE), self._horizon)
        return pd.Index(np.linspace(0, last, N_TIMES + 1), name="time")

    @cached_property
    def fixed_times(self) -> pd.Series:
        """The times of `options.times` that follow-up allows, by labels such as "3 years". It needs an `outcome`."""
        assert self.outcome is not None
        return choose_times(self.options.times, self.outcome, self._horizon, self.unit, self.notes)

    @property
    def risk_columns(self) -> dict[str, str]:
        """The columns of `patients` that have survival curves, by their keys in CURVE_NAMES."""
        return {"model": "risk"} | ({"clinical": "clinical_risk"} if "clinical_risk" in self.patients else {})

    def curves(self, column: str = "risk", times: pd.Series | None = None) -> pd.DataFrame:
        """Each patient's survival probability (rows), from `risk` or `clinical_risk`; by default on the grid."""
        columns = self.times if times is None else pd.Index(times, name="time")
        return pd.concat([prediction.curves(column, columns) for prediction in self.predictions])

    @property
    def _horizon(self) -> float:
        return min(float(prediction.baselines["risk"].horizon) for prediction in self.predictions)
