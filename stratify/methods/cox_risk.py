"""The recommended risk model: penalised Cox models of the omics, stacked with unpenalised covariates."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.data.cohort import as_cohort
from stratify.data.prepared import Prepared
from stratify.functional.cox_path import event_folds
from stratify.methods.base import whole_number
from stratify.methods.clinical_risk import fit_with_prior
from stratify.methods.cox_members import Folds, ridge_member, sparse_member
from stratify.methods.risk import N_FOLDS, FollowUp, RiskModel
from stratify.storable import storable

# The stack's prior. Averaging shrunken models shrinks them further, so their weights sum to more than 1.
RIDGE_TOTAL = 1.5
STACK_PRIOR_SD = 0.5
_VALUES_PER_BLOCK = 1 << 22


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
            (self.stack_[column] * self.ridge_[name] + self.sparse_[name]) * self.scaling_[name][2]
            for column, name in enumerate(self.ridge_)
        ]
        names = [
            (omic, feature)
            for omic, recipe in self.preprocessor_.recipes_.items()
            for feature in recipe.features
        ]
        table = pd.DataFrame(names, columns=["omic", "feature"]).assign(
            log_hazard_ratio=torch.cat(effects).tolist()
        )
        return table.sort_values(
            "log_hazard_ratio", key=abs, ascending=False, kind="stable", ignore_index=True
        )

    @torch.no_grad()
    def explain(self, data: Any, top: int = 10, **options: Any) -> pd.DataFrame:
        """The `top` features and covariates that move each patient's log risk most, and by how much.

        A patient's contributions add up to the log of `predict`, with the row "(all others)".
        """
        cohort, top = as_cohort(data), whole_number("top", top, 1)
        prepared = self.prepare(cohort, **options)
        terms = [(omic, feature) for omic, features in prepared.features.items() for feature in features]
        if self.covariate_names and self.clinical_model_:
            terms += [("clinical", name) for name in self.clinical_model_.centre.index]
        top, positions, sizes = min(top, len(terms)), [], []
        for block in self._contributions(prepared, cohort.clinical):
            largest = block.abs().topk(top).indices
            shown = block.gather(1, largest)
            positions.append(pad(largest, (0, 1), value=len(terms)))
            sizes.append(torch.column_stack([shown, block.sum(1) - shown.sum(1)]))
        names = pd.DataFrame([*terms, ("", "(all others)")], columns=["omic", "feature"])
        table = names.iloc[torch.cat(positions).flatten().cpu().numpy()]
        table = table.set_axis(prepared.patients.repeat(top + 1).rename("patient"))
        table = table.assign(contribution=torch.cat(sizes).flatten().cpu().numpy())
        return table[table["contribution"].abs() > 1e-12]

    def _fit_risk(
        self, prepared: Prepared, clinical: pd.DataFrame, follow_up: FollowUp, generator: torch.Generator
    ) -> Tensor:
        rows, time, event = follow_up
        numbers = torch.arange(N_FOLDS + 1, device=time.device)[:, None]
        folds = Folds(time, event, event_folds(event, N_FOLDS, generator=generator) != numbers)
        present = dict(zip(prepared.omics, prepared.present[rows].T, strict=True))
        self.scaling_, omics = {}, {}
        for name, values in prepared.omics.items():
            self.scaling_[name], omics[name] = _scale(values[rows], present[name])

        # Mutations act one by one, and their leading components predict worse than the elastic net alone.
        self.ridge_ = {name: time.new_zeros(x.shape[1]) for name, x in omics.items()}
        scores, penalties = {name: torch.zeros_like(time) for name in omics}, {}
        for name, x in omics.items():
            if prepared.kinds[name] != "binary" and int(event[present[name]].sum()) >= N_FOLDS:
                own = x if present[name].all() else x[present[name]]
                weights, penalties[name] = ridge_member(own, folds.among(present[name]), generator)
                self.ridge_[name], scores[name] = (
                    weights[-1].double(),
                    folds.out_of_fold(weights @ x.T).double(),
                )
        ridge_scores = self._fill_in(torch.stack(list(scores.values()), 1), prepared.present[rows])

        design, prior_sd, clinical_score = ridge_scores[:, :0], time[:0], torch.zeros_like(time)
        if self.covariate_names and self.clinical_model_:
            design, prior_sd = self.clinical_model_.design(clinical), self.clinical_model_.prior_sd
            clinical_score = design @ self.clinical_model_.weights
        weights, sparse_penalty = sparse_member(list(omics.values()), clinical_score, folds)
        sparse = dict(zip(omics, weights.split([x.shape[1] for x in omics.values()], 1), strict=True))
        sparse_score = sum(folds.out_of_fold(sparse[name] @ x.T) for name, x in omics.items())

        members = torch.column_stack([ridge_scores, sparse_score])
        has_ridge = torch.tensor([name in penalties for name in omics], device=time.device)
        stack, self.covariate_weights_ = _stack(members, has_ridge, design, prior_sd, folds)
        self.stack_ = stack[:-1]
        self.sparse_ = {name: stack[-1] * of_omic[-1].double() for name, of_omic in sparse.items()}
        self.found_signal_ = any(bool(w.any()) for w in [self.stack_, *self.sparse_.values()])
        listed = zip(
            [*penalties.values(), sparse_penalty],
            [*self.stack_[has_ridge].tolist(), float(stack[-1])],
            strict=True,
        )
        names = pd.Index(
            [*(f"ridge on {name}" for name in penalties), "elastic net on all omics"], name="model"
        )
        self.members_ = pd.DataFrame(listed, names, ["penalty", "weight"])
        return members @ stack + design @ self.covariate_weights_

    def _fill_in(self, scores: Tensor, present: Tensor) -> Tensor:
        """Learn how the omics' (n, V) scores go together, and give a lacking one its expected value."""
        scaled = scores / present.sum(0).clamp_min(1).sqrt()
        covariance = scaled.T @ scaled
        self.score_covariance_ = covariance + (0.1 * covariance.diag() + 1e-12).diag()
        return (scores[:, None] @ self._imputation(present))[:, 0]

    def _imputation(self, present: Tensor) -> Tensor:
        """(n, V, V) maps from the scores that a patient has to those of all omics."""
        known = self.score_covariance_ * present[:, :, None]
        return torch.linalg.solve(known * present[:, None] + (~present).diag_embed(), known)

    def _log_risk(self, prepared: Prepared, clinical: pd.DataFrame | None) -> Tensor:
        return torch.cat([block.sum(1) for block in self._contributions(prepared, clinical)])

    def _contributions(self, prepared: Prepared, clinical: pd.DataFrame | None) -> Iterator[Tensor]:
        """Blocks of patients by features and covariates, whose rows sum to the log risk."""
        present = prepared.present
        stack = self._imputation(present) @ self.stack_
        of_covariates = stack[:, :0]
        if self.covariate_names and self.clinical_model_:
            of_covariates = self.clinical_model_.contributions(clinical, self.covariate_weights_)
        size = max(1, _VALUES_PER_BLOCK // sum(x.shape[1] for x in prepared.omics.values()))
        for start in range(0, len(present), size):
            rows, parts = slice(start, start + size), []
            for column, (name, x) in enumerate(prepared.omics.items()):
                centre, scale, _ = self.scaling_[name]
                weights = stack[rows, column, None] * self.ridge_[name] + self.sparse_[name]
                parts.append(
                    (x[rows].double() - centre).mul_(weights).mul_(scale).mul_(present[rows, column, None])
                )
            yield torch.cat([*parts, of_covariates[rows]], 1)


def _scale(values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """(3, p) centres, scales and standard deviations after scaling, and the (n, p) values scaled in place.

    Dividing by a feature's deviation plus the median one evens features out, yet keeps the flat ones small.
    """
    count = present.sum().clamp_min(1)
    centre = values.sum(0) / count
    values = values.sub_(centre).mul_(present[:, None])
    deviation = torch.linalg.vector_norm(values, dim=0) / count.sqrt()
    scale = (deviation + deviation.median()).reciprocal().where(deviation > 1e-6 * centre.abs(), 0)
    return torch.stack([centre, scale, deviation * scale]).double(), values.mul_(scale)


def _stack(
    members: Tensor, has_ridge: Tensor, design: Tensor, prior_sd: Tensor, folds: Folds
) -> tuple[Tensor, Tensor]:
    """Weights, none negative, for (n, V + 1) out-of-fold scores with the elastic net's last; and for the design.

    Few events cannot tell the omics apart, so the prior gives them equal shares, and lets them move together.
    """
    share = pad(has_ridge.to(members) / has_ridge.sum().clamp_min(1), (0, 1))
    own, mean = share.clone(), RIDGE_TOTAL * share
    own[-1], mean[-1] = 1, (~has_ridge).to(members).mean()
    active = torch.ones_like(share)
    while True:
        moves = torch.column_stack([share, own.diag()]) * active[:, None] * STACK_PRIOR_SD
        columns, sd = (
            torch.cat([members @ moves, design], 1),
            torch.cat([torch.ones_like(moves[0]), prior_sd]),
        )
        found = fit_with_prior(columns, folds.time, folds.event, sd, offset=members @ (mean * active))
        weights = mean * active + moves @ found[: len(moves.T)]
        if (weights >= 0).all():
            return weights, found[len(moves.T) :]
        active[weights.argmin()] = 0
