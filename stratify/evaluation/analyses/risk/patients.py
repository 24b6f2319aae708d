"""Each patient's risk, and what contributes most to it."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from stratify.evaluation.analyses.risk.study import PATIENTS, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Table

PATIENTS_SHOWN = 20
DRIVERS_SHOWN = 3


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
        table = self.patients[["risk", "group", "unusual"]].nlargest(PATIENTS_SHOWN, "risk")
        caption = "Risk is the hazard relative to the average training patient"
        caption += ", from the fit that left the patient out." if "fold" in self.patients else "."
        if len(table) < len(self.patients):
            caption = f"The {len(table)} highest risks. {caption}"
        if len(self.drivers):
            drivers = self.drivers[self.drivers.index.isin(table.index)]
            drivers = drivers.sort_values("contribution", key=abs, ascending=False)
            terms = drivers["feature"].astype(str) + drivers["contribution"].map(" ({:+.2g})".format).astype(
                str
            )
            largest = terms.groupby(level=0).agg(lambda of_patient: ", ".join(of_patient[:DRIVERS_SHOWN]))
            table["largest contributions to the log risk"] = largest
        return [Table(table, caption)]
