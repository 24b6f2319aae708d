"""Freezes what scikit-survival returns on the cohort of risk_statistics.R.

Run from the repository root, with scikit-survival installed: python tests/oracles/risk_statistics_sksurv.py
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import sksurv
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.util import Surv

folder = Path(__file__).parent
frozen = json.loads((folder / "risk_statistics.json").read_text())
data, times = pd.DataFrame(frozen["data"]), frozen["times"]

cox = CoxPHSurvivalAnalysis(ties="efron", tol=1e-13)
cox.fit(data[["score", "age", "male"]], Surv.from_arrays(data["event"], data["time"]))
# scikit-survival weighs an event by the chance of staying uncensored through its time, which overweighs one
# that ties with a censoring. R's survival puts the event first, and moving each censoring later does the same.
outcome = Surv.from_arrays(data["event"], data["time"] + 0.01 * (1 - data["event"]))
results = {
    "version": sksurv.__version__,
    "hazard_ratios": np.exp(cox.coef_).tolist(),
    "brier": brier_score(outcome, outcome, np.array(frozen["predicted"]), times)[1].tolist(),
    "auc": cumulative_dynamic_auc(outcome, outcome, data["score"], times)[0].tolist(),
}
(folder / "risk_statistics_sksurv.json").write_text(json.dumps(results) + "\n")
