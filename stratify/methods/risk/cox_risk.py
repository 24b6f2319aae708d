"""The recommended risk model: penalised Cox models of the omics, stacked with unpenalised covariates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.cohort import as_cohort
from stratify.data.prepare.prepared import Prepared
from stratify.functional.cox_path import event_folds
from stratify.methods.estimator import whole_number
from stratify.methods.risk.clinical import ClinicalCox
from stratify.methods.risk.cox_members import Folds, ridge_member, sparse_member
from stratify.methods.risk.cox_stack import Stack
from stratify.methods.risk.risk_model import LEAST_SPREAD, N_FOLDS, FollowUp, RiskModel
from stratify.storable import storable

_VALUES_PER_BLOCK = 1 << 20


@storable
@dataclass
class FeatureScale:
    """(p,) centres and factors of an omic's features, and the standard deviations that they leave."""

    centre: Tensor
    factor: Tensor
    deviation: Tensor


@storable
class CoxRisk(RiskModel):
    """Relative hazards from omics and, unpenalised, the clinical columns named in `covariates`.

    Each continuous omic gets a ridge model with its own penalty, and an elastic net picks single features from
    all omics. A last Cox model weighs their out-of-fold scores beside the covariates. The log risk is linear
    in the features: see `coefficients_` and `explain`. `members_` lists the models' penalties and weights.
    """

    def __init__(
        self,
        *,
        covariates: Sequence[str] = (),
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        self.covariates = covariates
        self.adjust = adjust
        self.random_state = random_state
        self.device = device

    @property
    def covariate_names(self) -> list[str]:
        names = [self.covariates] if isinstance(self.covariates, str | int) else self.covariates or ()
        return [str(name) for name in names]

    @property
    def coefficients_(self) -> pd.DataFrame:
        """Each feature's log hazard ratio per training standard deviation, the strongest first."""
        effects = [
            (weight * self.ridge_[name] + self.stack_.sparse * self.sparse_[name]) * scale.deviation
            for weight, (name, scale) in zip(self.stack_.ridge, self.scales_.items(), strict=True)
        ]
        table = self._features().assign(log_hazard_ratio=torch.cat(effects).tolist())
        return table.sort_values(
            "log_hazard_ratio", key=abs, ascending=False, kind="stable", ignore_index=True
        )

    @torch.no_grad()
    def explain(self, data: Any, top: int = 10, **options: Any) -> pd.DataFrame:
        """What moves each patient's log risk: the `top` features, the rest of each omic, and each covariate.

        The rows of a patient add up to the log of `predict`. The options are those of `prepare`.
        """
        cohort, features = as_cohort(data), self._features()
        prepared, top = self.prepare(cohort, **options), min(whole_number("top", top, 1), len(features))
        totals = [(name, f"(rest of {name})") for name in prepared.omics]
        of_covariates = self._of_covariates(prepared, cohort.clinical)
        if covariates := self._covariates():
            totals += [("clinical", name) for name in covariates.centre.index]
        positions, sizes = [], []
        for parts in self._of_features(prepared):
            block = torch.cat(parts, 1)
            positions.append(block.abs().topk(top).indices)
            rest = block.scatter(1, positions[-1], 0).split([part.shape[1] for part in parts], 1)
            sizes.append(
                torch.column_stack([block.gather(1, positions[-1]), *(part.sum(1) for part in rest)])
            )
        of_totals = np.tile(len(features) + np.arange(len(totals)), (len(of_covariates), 1))
        rows = np.column_stack([torch.cat(positions).cpu().numpy(), of_totals])
        table = pd.concat([features, pd.DataFrame(totals, columns=features.columns)]).iloc[rows.ravel()]
        table = table.set_axis(prepared.patients.repeat(rows.shape[1]).rename("patient"))
        table = table.assign(
            contribution=torch.cat([torch.cat(sizes), of_covariates], 1).flatten().cpu().numpy()
        )
        return table[table["contribution"] != 0]

    def _fit_risk(
        self, prepared: Prepared, clinical: pd.DataFrame, follow_up: FollowUp, generator: torch.Generator
    ) -> Tensor:
        rows, time, event = follow_up
        numbers = torch.arange(N_FOLDS + 1, device=time.device)[:, None]
        folds = Folds(time, event, event_folds(event, N_FOLDS, generator=generator) != numbers)
        present = prepared.present[rows]
        self.scales_, self.ridge_ = {}, {}
        omics, ridge_scores, penalties = {}, [], {}
        for (name, values), has in zip(prepared.omics.items(), present.T, strict=True):
            self.scales_[name], x = _scale(values[rows], has)
            weights = x.new_zeros(N_FOLDS + 1, x.shape[1])
            # Mutations act one by one: their leading components predict worse than the elastic net alone.
            if prepared.kinds[name] != "binary" and int(event[has].sum()) >= N_FOLDS:
                weights, penalties[name] = ridge_member(
                    x if has.all() else x[has], folds.among(has), generator
                )
            omics[name], self.ridge_[name] = x, weights[-1].double()
            ridge_scores.append(folds.out_of_fold(weights @ x.T).double())

        design, prior_sd, clinical_score = time.new_zeros(len(time), 0), time[:0], torch.zeros_like(time)
        if covariates := self._covariates():
            design, prior_sd = covariates.design(clinical), covariates.prior_sd
            clinical_score = design @ covariates.weights
        weights, sparse_penalty = sparse_member(list(omics.values()), clinical_score, folds)
        sparse = dict(zip(omics, weights.split([x.shape[1] for x in omics.values()], 1), strict=True))
        self.sparse_ = {name: of_omic[-1].double() for name, of_omic in sparse.items()}
        sparse_score = folds.out_of_fold(
            torch.stack([sparse[name] @ x.T for name, x in omics.items()]).sum(0)
        )

        stack = self.stack_ = Stack()
        log_risk = stack.fit(
            torch.stack(ridge_scores, 1), sparse_score, present, (design, prior_sd), (time, event)
        )
        self.found_signal_ = bool((log_risk - design @ stack.covariates).std() > LEAST_SPREAD)
        shares = dict(zip(omics, stack.ridge.tolist(), strict=True))
        members = {f"ridge on {name}": (penalty, shares[name]) for name, penalty in penalties.items()}
        members["elastic net on all omics"] = sparse_penalty, float(stack.sparse)
        self.members_ = pd.DataFrame(members, ["penalty", "weight"]).T.rename_axis("model")
        return log_risk

    def _log_risk(self, prepared: Prepared, clinical: pd.DataFrame | None) -> Tensor:
        blocks = [
            torch.stack([part.sum(1) for part in parts]).sum(0) for parts in self._of_features(prepared)
        ]
        return torch.cat(blocks) + self._of_covariates(prepared, clinical).sum(1)

    def _of_features(self, prepared: Prepared) -> Iterator[list[Tensor]]:
        """For each block of patients, the (m, p) contributions of each omic's features to the log risk."""
        ridge_weights = self.stack_.ridge_for(prepared.present)
        size = max(1, _VALUES_PER_BLOCK // sum(x.shape[1] for x in prepared.omics.values()))
        for start in range(0, len(prepared.patients), size):
            rows, parts = slice(start, start + size), []
            for column, (name, scale) in enumerate(self.scales_.items()):
                weights = (
                    ridge_weights[rows, column, None] * self.ridge_[name]
                    + self.stack_.sparse * self.sparse_[name]
                )
                weights.mul_(scale.factor).mul_(prepared.present[rows, column, None])
                parts.append(weights.mul_(prepared.omics[name][rows] - scale.centre))
            yield parts

    def _of_covariates(self, prepared: Prepared, clinical: pd.DataFrame | None) -> Tensor:
        if covariates := self._covariates():
            return covariates.contributions(clinical, self.stack_.covariates)
        return self.stack_.covariates.new_zeros(len(prepared.patients), 0)

    def _covariates(self) -> ClinicalCox | None:
        return self.clinical_model_ if self.covariate_names else None

    def _features(self) -> pd.DataFrame:
        recipes = self.preprocessor_.recipes_.items()
        return pd.concat(
            [pd.DataFrame({"omic": name, "feature": recipe.features}) for name, recipe in recipes]
        )


def _scale(values: Tensor, present: Tensor) -> tuple[FeatureScale, Tensor]:
    """Learn the scale of (n, p) values, and apply it in place. Absent patients get zeros.

    Dividing by a feature's deviation plus the median one evens features out, yet keeps the flat ones small.
    """
    count = present.sum().clamp_min(1)
    centre = values.sum(0) / count
    values = values.sub_(centre).mul_(present[:, None])
    deviation = torch.linalg.vector_norm(values, dim=0) / count.sqrt()
    scale = (deviation + deviation.median()).reciprocal().where(deviation > 1e-6 * centre.abs(), 0)
    return FeatureScale(centre, scale, deviation * scale), values.mul_(scale)
