"""What every risk model shares: follow-up, the clinical baseline, and survival curves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.survival import survival_of
from stratify.data.cohort import Cohort, as_cohort
from stratify.data.prepare.prepared import Prepared
from stratify.data.wording import count
from stratify.methods.estimator import Estimator
from stratify.methods.risk.clinical import BaselineHazard, ClinicalCox, usual_covariates

N_FOLDS = 5
MAX_CURVE_POINTS = 200
MAX_LOG_RISK = 300.0  # keeps a wild input's relative hazard finite
LEAST_SPREAD = 1e-5  # log risks that differ by less are constant but for rounding
NO_SIGNAL = "No signal was found in the omics: every model of them shrank to a constant."


class FollowUp(NamedTuple):
    """The (m,) positions of the patients with usable follow-up, and their times and events."""

    rows: Tensor
    time: Tensor
    event: Tensor


class RiskModel(Estimator):
    """A subclass implements `_fit_risk` and `_log_risk`.

    After `fit`: `found_signal_`, `n_without_follow_up_`, `baseline_`, `risk_tertiles_` (the two risks that cut
    the training cohort into thirds) and `clinical_model_`, a Cox model of clinical columns alone, or None.
    """

    found_signal_: bool

    def predict(self, data: Any, **options: Any) -> pd.Series:
        """Each patient's hazard relative to the average training patient. The options are those of `prepare`."""
        log_risk, prepared = self._score(data, options)
        return pd.Series(log_risk.exp().cpu().numpy(), prepared.patients, name="risk")

    def predict_table(self, data: Any, **options: Any) -> pd.DataFrame:
        """Each patient's risk, and whether the patient is unlike those of the fit."""
        log_risk, prepared = self._score(data, options)
        columns = {"risk": log_risk.exp().cpu().numpy(), "unusual": self._unusual(prepared).cpu().numpy()}
        return pd.DataFrame(columns, prepared.patients)

    def predict_survival(
        self, data: Any, times: Sequence[float] | None = None, **options: Any
    ) -> pd.DataFrame:
        """The probability of being free of the event: a row per patient, and a column per time.

        Times are in `time_unit_`, and default to up to 200 of the training cohort's event times.
        Past its longest follow-up nothing is known, and the probability is NaN.
        """
        log_risk, prepared = self._score(data, options)
        known = self.baseline_.times
        if times is None:
            grid = known[
                np.linspace(0, len(known) - 1, min(len(known), MAX_CURVE_POINTS)).round().astype(int)
            ]
        else:
            grid = known.new_tensor(np.asarray(times, dtype=float).ravel())
        curves = self.baseline_.survival(log_risk, grid).cpu().numpy()
        return pd.DataFrame(curves, prepared.patients, pd.Index(grid.cpu().numpy(), name="time"))

    def was_fitted_on(self, cohort: Cohort) -> np.ndarray:
        """(n,) whether a patient was in the survival fit, with the same id and follow-up."""
        return np.isin(_fingerprints(cohort), self.fingerprints_)

    @property
    def covariate_names(self) -> list[str]:
        """The clinical columns that the risk depends on."""
        return []

    def _fit_risk(
        self, prepared: Prepared, clinical: pd.DataFrame, follow_up: FollowUp, generator: torch.Generator
    ) -> Tensor:
        """Fit, set `found_signal_`, and return the (m,) log risks that the baseline hazard is to rest on."""
        raise NotImplementedError

    def _log_risk(self, prepared: Prepared, clinical: pd.DataFrame | None) -> Tensor:
        """(n,) log relative hazards in double precision."""
        raise NotImplementedError

    @torch.no_grad()
    def _fit(self, prepared: Prepared, cohort: Cohort, generator: torch.Generator) -> None:
        survival = survival_of(cohort, min_events=N_FOLDS)
        assert cohort.clinical is not None
        # Working in the order of the ids makes random draws independent of the order of the rows.
        order = prepared.patients.astype(str).argsort()
        if (np.diff(order) < 0).any():
            prepared = prepared.select(torch.from_numpy(order))
        clinical, usable = cohort.clinical.iloc[order], survival.usable[order]
        arrays = usable.nonzero()[0], survival.time[order][usable], survival.event[order][usable]
        follow_up = FollowUp(*(torch.from_numpy(array).to(prepared.present.device) for array in arrays))
        clinical = clinical[usable]

        columns = self.covariate_names or usual_covariates(clinical)
        self.clinical_model_ = ClinicalCox(columns, clinical, *follow_up[1:]) if columns else None
        log_risk = self._fit_risk(prepared, clinical, follow_up, generator)
        self.baseline_ = BaselineHazard(log_risk, *follow_up[1:])
        self.risk_tertiles_ = log_risk.quantile(log_risk.new_tensor([1 / 3, 2 / 3])).exp().tolist()
        self.fingerprints_ = np.sort(_fingerprints(cohort)[survival.usable])
        self.n_without_follow_up_ = int((~usable).sum())
        if self.n_without_follow_up_:
            self.notes_.append(
                f"Left out of the survival fit, but given a risk: {count(self.n_without_follow_up_, 'patient')} "
                "whose follow-up is missing or not positive."
            )
        if not self.found_signal_:
            self.notes_.append(NO_SIGNAL)

    @torch.no_grad()
    def _score(self, data: Any, options: dict[str, Any]) -> tuple[Tensor, Prepared]:
        cohort = as_cohort(data)
        prepared = self.prepare(cohort, **options)
        return self._log_risk(prepared, cohort.clinical).clamp(-MAX_LOG_RISK, MAX_LOG_RISK), prepared


def _fingerprints(cohort: Cohort) -> np.ndarray:
    survival = survival_of(cohort, min_events=0)
    table = pd.DataFrame({"time": survival.time, "event": survival.event}, cohort.patients.astype(str))
    return pd.util.hash_pandas_object(table).to_numpy().view(np.int64)
