"""What every risk model shares: follow-up, the clinical baseline, and survival curves."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.covariates import CovariateEncoder, usual_covariates
from stratify.data.clinical.survival import Survival
from stratify.data.cohort import Cohort
from stratify.data.fingerprints import fingerprints, recognised
from stratify.data.leaks import refuse_outcome_columns
from stratify.data.prepare.features import MIN_OVERLAP
from stratify.data.prepare.prepared import Prepared
from stratify.data.replicates import replicate_notes, with_replicates
from stratify.data.wording import count, examples
from stratify.devices import full_precision
from stratify.errors import InputError
from stratify.functional.concordance import concordance_index
from stratify.methods.estimator import Estimator, refuse_y
from stratify.methods.risk.clinical import ClinicalCox
from stratify.methods.risk.formula import Formula
from stratify.methods.risk.prior import Prior
from stratify.methods.risk.strata import stratum_names, training_strata
from stratify.nn.risk import BaselineHazard

N_FOLDS = 5
MAX_CURVE_POINTS = 200
MAX_LOG_RISK = 300.0  # keeps a wild input's relative hazard finite
LEAST_SPREAD = 1e-5  # log risks that differ by less are constant but for rounding
NO_SIGNAL = "No signal was found in the omics: every model of them shrank to a constant."


class RiskModel(Estimator):
    """The base of a risk model, which implements `fit_risk` and `log_risk`. See docs/extending.md."""

    # If true, `fit_risk` also gets the patients without usable follow-up, whose times are NaN.
    learns_without_follow_up: ClassVar[bool] = False
    # The clinical column whose levels each have a baseline hazard. `fit_risk` gets them as `survival.strata`.
    strata: str | None = None

    found_signal_: bool  # unless `fit_risk` sets it: whether the training patients' risks differ
    baseline_: BaselineHazard
    risk_tertiles_: list[float]  # the two risks that cut the training cohort into thirds
    clinical_model_: ClinicalCox | None  # a Cox model of clinical columns alone
    n_without_follow_up_: int
    endpoint_: str | None = None  # such as "os", if the training cohort stated it
    fingerprints_: np.ndarray  # hashes of the training patients
    knows_ids_: bool = False  # earlier models hashed an id only together with its follow-up
    # What a model that takes this one as a prior would like to know, if `fit_risk` sets it.
    signal_z_: float | None = None  # the omics' association with survival, out of fold
    omic_spreads_: Mapping[str, float] = {}  # the standard deviation of each omic's part of the log risk
    priors_: Sequence[Prior] = ()

    def fit_risk(self, prepared: Prepared, survival: Survival, generator: torch.Generator) -> Tensor | None:
        """Hook: fit to these patients and their follow-up, with draws from `generator`.

        It may return their (n,) out-of-fold log risks, for the baseline hazard to rest on instead of `log_risk`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement fit_risk().")

    def log_risk(self, prepared: Prepared) -> Tensor:
        """Hook: the (n,) log hazards, relative to the average training patient."""
        raise NotImplementedError(f"{type(self).__name__} must implement log_risk().")

    @property
    def covariate_names(self) -> list[str]:
        """Hook: the clinical columns that the risk depends on."""
        return []

    def feature_effects(self) -> pd.DataFrame | None:
        """Hook: the columns omic, feature and log_hazard_ratio (per standard deviation), the strongest first."""
        return None

    def explain(self, data: Any, top: int = 10, **options: Any) -> pd.DataFrame | None:
        """Hook: rows of omic, feature and contribution, indexed by patient, that add up to each log risk."""
        return None

    def formula(self) -> Formula | None:
        """Hook: the whole model written out, from raw values to risk and survival."""
        return None

    def log_risk_by_panel_size(self, prepared: Prepared) -> dict[int, Tensor] | None:
        """Hook: for a model with a panel, the (n,) log risks that it would give with other numbers of features."""
        return None

    def log_risk_without_priors(self, prepared: Prepared) -> Tensor | None:
        """Hook: for a model with priors, the (n,) log risks that it would give without them."""
        return None

    def strata_of(self, prepared: Prepared) -> pd.Series | None:
        """The name of each patient's stratum, which is None where it is not stated; None without strata."""
        if self.strata is None:
            return None
        try:
            return stratum_names(prepared.clinical, self.strata, self.baseline_.strata)
        except InputError:  # a risk needs no stratum, so new patients may lack the column
            return pd.Series([None] * len(prepared.patients), prepared.patients, object, name="stratum")

    def predict(self, data: Any, **options: Any) -> pd.Series:
        """Each patient's hazard relative to the average training patient. The options are those of `prepare`."""
        prepared = self.prepare(data, **options)
        return pd.Series(self._checked_log_risk(prepared).exp().cpu().numpy(), prepared.patients, name="risk")

    def predict_table(self, data: Any, **options: Any) -> pd.DataFrame:
        """Each patient's risk, and whether the patient is unlike those of the fit."""
        prepared = self.prepare(data, **options)
        return self.predict(prepared).to_frame().assign(unusual=self.unusual(prepared).cpu().numpy())

    def predict_survival(
        self, data: Any, times: Sequence[float] | None = None, **options: Any
    ) -> pd.DataFrame:
        """The probability of being free of the event: a row per patient, and a column per time.

        Times are in `time_unit_`, and default to up to 200 of the training cohort's event times.
        Past its longest follow-up, or that of the patient's stratum, the probability is NaN.
        """
        prepared, known = self.prepare(data, **options), self.baseline_.times
        if times is None:
            positions = np.linspace(0, len(known) - 1, min(len(known), MAX_CURVE_POINTS))
            grid = known[positions.round().astype(int)]
        else:
            grid = known.new_tensor(np.asarray(times, dtype=float).ravel())
        strata, names = self.strata_of(prepared), self.baseline_.strata
        if strata is not None and len(unknown := strata.index[~strata.isin(names)]):
            raise InputError(
                f"A survival curve needs the patient's {self.strata}, one of {examples(names, 10)}, and "
                f"{count(len(unknown), 'patient')} ({examples(unknown)}) had none of these. State it in the "
                "clinical table, or use predict, whose relative hazards need no stratum."
            )
        curves = self.baseline_(self._checked_log_risk(prepared), grid, strata).cpu().numpy()
        return pd.DataFrame(curves, prepared.patients, pd.Index(grid.cpu().numpy(), name="time"))

    def score(self, data: Any, y: None = None) -> float:
        """Harrell's C on these patients, by the follow-up in their clinical table, and within any strata."""
        refuse_y(y)
        prepared = self.prepare(data)
        survival = prepared.survival()
        log_risk, usable = self._checked_log_risk(prepared), survival.usable
        strata = None
        if (names := self.strata_of(prepared)) is not None:
            strata = torch.tensor(pd.factorize(names)[0], device=usable.device)[usable]
        return float(
            concordance_index(log_risk[usable], survival.time[usable], survival.event[usable], strata)
        )

    def check_features(self, prepared: Prepared) -> None:
        """What counts is the features' weight, so that a panel needs only its own."""
        if (effects := self.feature_effects()) is None:
            super().check_features(prepared)
            return
        total = lacking = 0.0
        for name in prepared.tables:
            own = effects[effects["omic"] == name].set_index("feature")["log_hazard_ratio"] ** 2
            absent = prepared.features[name][~prepared.measured[name].cpu().numpy()]
            total, lacking = total + own.sum(), lacking + own[own.index.isin(absent)].sum()
        if lacking:
            share = (
                f"The features that are given carry {1 - lacking / total:.0%} of the weight of the risk score"
            )
            if lacking > (1 - MIN_OVERLAP) * total:
                raise prepared.too_few_features(f"{share}, and half is needed.")
            prepared.notes.append(f"{share}. The others take their training medians.")

    def was_fitted_on(self, cohort: Cohort) -> np.ndarray:
        """(n,) whether each of the cohort's patients was in the survival fit."""
        return recognised(cohort, self.fingerprints_)

    def fit_prepared(self, prepared: Prepared, generator: torch.Generator) -> None:
        survival = prepared.survival(N_FOLDS)
        prepared = replace(prepared, cohort=with_replicates(prepared.cohort))
        self.notes_ += replicate_notes(prepared.cohort)
        self.endpoint_ = prepared.cohort.endpoint
        self.n_without_follow_up_ = int((~survival.usable).sum())
        # Working in the order of the ids makes random draws independent of the order of the rows.
        rows = torch.from_numpy(prepared.patients.astype(str).argsort())
        rows = rows if self.learns_without_follow_up else rows[survival.usable.cpu()[rows]]
        if not torch.equal(rows, torch.arange(len(prepared.patients), device="cpu")):
            prepared, survival = self._select(prepared, rows), survival.select(rows)
        followed = survival.select(survival.usable)
        assert prepared.cohort.clinical is not None
        clinical = prepared.cohort.clinical.loc[followed.patients]
        strata: list[str] = []
        if self.strata is not None:
            names = training_strata(clinical, self.strata, self.covariate_names)
            strata = sorted(set(names))
            codes = pd.Index(strata).get_indexer(names.reindex(survival.patients))
            survival = replace(survival, strata=torch.tensor(codes, device=survival.time.device))
            followed = survival.select(survival.usable)

        columns = self.covariate_names or usual_covariates(clinical)
        self.clinical_model_ = (
            ClinicalCox(CovariateEncoder(columns), strata).fit(clinical, followed) if columns else None
        )
        refuse_outcome_columns(clinical, self.covariate_names, "covariates")
        log_risk = self.fit_risk(prepared, survival, generator)
        self._end_training()
        log_risk = self._checked_log_risk(prepared, log_risk)[survival.usable]
        self.baseline_ = BaselineHazard(strata).fit(log_risk, followed.time, followed.event, followed.strata)
        self.risk_tertiles_ = log_risk.quantile(log_risk.new_tensor([1 / 3, 2 / 3])).exp().tolist()
        self.fingerprints_ = fingerprints(prepared.cohort, followed.patients)
        self.knows_ids_ = True
        self.found_signal_ = getattr(self, "found_signal_", bool(log_risk.std() > LEAST_SPREAD))
        if self.n_without_follow_up_:
            self.notes_.append(
                f"Left out of the survival fit, but given a risk: {count(self.n_without_follow_up_, 'patient')} "
                "whose follow-up is missing or not positive."
            )
        if not self.found_signal_:
            self.notes_.append(NO_SIGNAL)

    def _select(self, prepared: Prepared, rows: Tensor) -> Prepared:
        return prepared.select(rows)

    def _for_saving(self, patients: bool) -> Self:
        saved = copy(self)
        saved.notes_ = self.notes_ if patients else []  # they may name patients
        return saved

    @torch.no_grad()
    @full_precision()
    def _checked_log_risk(self, prepared: Prepared, given: Tensor | None = None) -> Tensor:
        values = torch.as_tensor(
            self.log_risk(prepared) if given is None else given, device=prepared.present.device
        )
        if values.shape != (len(prepared.patients),) or values.isnan().any():
            raise InputError(f"{type(self).__name__} must give one log risk, not NaN, for each patient.")
        return values.double().clamp(-MAX_LOG_RISK, MAX_LOG_RISK)
