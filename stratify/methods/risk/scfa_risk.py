"""SCFA's risk model: elastic-net Cox regression on each of many factor representations."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.functional.cox_path import cross_validate_cox, event_folds, penalty_grid
from stratify.methods.estimator import seeded_generator, whole_number
from stratify.methods.factors import FactorEnsemble, Representations
from stratify.methods.risk.risk_model import LEAST_SPREAD, N_FOLDS, FollowUp, RiskModel
from stratify.storable import storable

FACTOR_COUNTS = range(10, 16)
N_PENALTIES = 34  # every third one of glmnet's 100
PATIENCE = 3
TOLERANCE = 1e-4


@storable
class RepresentationCox:
    """A cross-validated Cox model for each representation; the log risk is the mean of those not constant."""

    def __init__(self, factors: Representations, follow_up: FollowUp, generator: torch.Generator) -> None:
        rows, time, event = follow_up
        loadings, present = factors.loadings[:, rows], factors.present[:, rows]
        penalties = penalty_grid(loadings, time, event, n_penalties=N_PENALTIES, include=present)
        # Each representation draws its own folds, so that the luck of one draw averages out.
        folds = torch.stack([event_folds(event, N_FOLDS, generator=generator) for _ in loadings])
        self.weights = cross_validate_cox(
            loadings, time, event, penalties, folds, include=present, tolerance=TOLERANCE, patience=PATIENCE
        ).weights.double()
        scores = self._scores(loadings)
        self.centres = scores.sum(1) / present.sum(1).clamp_min(1)
        # An omic that few patients have can leave too few events to cross-validate on.
        self.kept = (scores.std(1) > LEAST_SPREAD) & ((present & event).sum(1) >= N_FOLDS)

    def log_risk(self, factors: Representations) -> Tensor:
        counted = factors.present & self.kept[:, None]
        scores = self._scores(factors.loadings) - self.centres[:, None]
        return (scores * counted).sum(0) / counted.sum(0).clamp_min(1)

    def _scores(self, loadings: Tensor) -> Tensor:
        return (loadings * self.weights[:, None]).sum(-1)


@storable
class SCFARisk(RiskModel):
    """Relative hazards from SCFA's factors (Tran et al. 2020).

    With `protocol="separate"`, the factors are learned from the training patients, and a new patient's risk
    does not depend on who else is scored. With "merged", the paper's protocol, `predict` factors training and
    new patients together and refits; the model then holds the training data.
    `setting="original"` chooses features as the SCFA package does.
    """

    def __init__(
        self,
        *,
        protocol: str = "separate",
        setting: str = "default",
        n_repeats: int = 3,
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        self.protocol = protocol
        self.setting = setting
        self.n_repeats = n_repeats
        self.adjust = adjust
        self.random_state = random_state
        self.device = device

    def _fit_risk(
        self, prepared: Prepared, clinical: pd.DataFrame, follow_up: FollowUp, generator: torch.Generator
    ) -> Tensor:
        if self.protocol not in ("separate", "merged"):
            raise InputError(f"protocol={self.protocol!r} is unknown. Use 'separate' or 'merged'.")
        self.factors_ = self._ensemble()
        factors = self.factors_.fit_transform(prepared, generator=generator)
        self.cox_ = RepresentationCox(factors, follow_up, generator)
        self.found_signal_ = bool(self.cox_.kept.any())
        self.notes_ += self.factors_.notes_
        self.training_ = None
        if self.protocol == "merged":
            omics = {name: values.clone() for name, values in prepared.omics.items()}
            self.training_ = omics, prepared.present, tuple(follow_up), generator.initial_seed()
        return self.cox_.log_risk(factors)[follow_up.rows]

    def _log_risk(self, prepared: Prepared, clinical: pd.DataFrame | None) -> Tensor:
        if self.training_ is None:
            return self.cox_.log_risk(self.factors_.transform(prepared))
        omics, present, follow_up, seed = self.training_
        merged = replace(
            prepared,
            patients=pd.RangeIndex(len(present) + len(prepared.patients)),
            omics={name: torch.cat([values, prepared.omics[name]]) for name, values in omics.items()},
            present=torch.cat([present, prepared.present]),
        )
        generator = seeded_generator(seed)
        factors = self._ensemble().fit_transform(merged, generator=generator)
        return RepresentationCox(factors, FollowUp(*follow_up), generator).log_risk(factors)[len(present) :]

    def _ensemble(self) -> FactorEnsemble:
        n_repeats = whole_number("n_repeats", self.n_repeats, 1)
        return FactorEnsemble(FACTOR_COUNTS, n_repeats=n_repeats, setting=self.setting)
