"""Each patient's risk, and what contributes most to it. The page gives only counts, as it is passed around."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from stratify.evaluation.analyses.risk.study import PATIENTS, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Table


@dataclass
class PatientRisks(Analysis[RiskStudy]):
    section = PATIENTS

    patients: pd.DataFrame
    drivers: pd.DataFrame  # from `RiskModel.explain`; empty for a model without it

    @classmethod
    def run(cls, study: RiskStudy) -> Self:
        parts = [prediction.drivers for prediction in study.predictions if prediction.drivers is not None]
        drivers = pd.concat(parts) if parts else pd.DataFrame()
        if study.n_folds:
            drivers = drivers.sort_index(kind="stable")
        return cls(study.patients.rename_axis("patient"), drivers)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"risk_groups": self.patients, "risk_drivers": self.drivers}

    def blocks(self) -> Blocks:
        if "fold" in self.patients:  # the groups are thirds by construction
            return []
        table = self.patients.groupby("group", observed=False).agg(
            patients=("risk", "size"), median_risk=("risk", "median"), unusual=("unusual", "sum")
        )
        caption = (
            "Each group held a third of the training cohort. Risk is the hazard relative to the average training "
            "patient. Each patient's own is in the table risk_groups."
        )
        return [Table(table, caption)]
