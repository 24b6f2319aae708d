"""The recommended risk model: penalised Cox models of the omics, stacked with unpenalised covariates."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.survival import Survival
from stratify.data.prepare.prepared import Prepared
from stratify.errors import whole_number
from stratify.functional.cox_path import event_folds
from stratify.methods.risk.clinical import ClinicalCox
from stratify.methods.risk.cox_members import Folds, ridge_member, sparse_member
from stratify.methods.risk.cox_stack import fit_stack
from stratify.methods.risk.formula import Formula
from stratify.methods.risk.panel import fit_panels
from stratify.methods.risk.risk_model import LEAST_SPREAD, N_FOLDS, RiskModel
from stratify.nn.risk import NestedPanels, OmicCox, StackedCox

_VALUES_PER_BLOCK = 1 << 20


class CoxRisk(RiskModel):
    """Relative hazards from omics and, unpenalised, the clinical columns named in `covariates`.

    Each continuous omic gets a ridge model with its own penalty, and an elastic net picks single features from
    all omics. A last Cox model weighs their out-of-fold scores beside the covariates. The log risk is linear
    in the features: see `coefficients_` and `explain`. `members_` lists the models' penalties and weights.

    `panel` keeps only that many features, which `panel_` lists. `strata` names a clinical column whose levels
    each have their own baseline hazard.
    """

    network_: StackedCox
    members_: pd.DataFrame
    # With a panel: the model that it was chosen from, and the panels of other sizes.
    whole_network_: StackedCox | None = None
    panels_: NestedPanels | None = None

    def __init__(
        self,
        *,
        covariates: Sequence[str] = (),
        strata: str | None = None,
        panel: int | None = None,
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        super().__init__(adjust=adjust, random_state=random_state, device=device)
        self.covariates = covariates
        self.strata = strata
        self.panel = panel

    @property
    def covariate_names(self) -> list[str]:
        names = [self.covariates] if isinstance(self.covariates, str | int) else self.covariates or ()
        return [str(name) for name in names]

    @property
    def coefficients_(self) -> pd.DataFrame:
        """Each feature's log hazard ratio per training standard deviation, the strongest first.

        The covariates follow, with the omic "clinical". That of a level is against the column's commonest one.
        """
        complete = self.network_.covariance.new_ones(1, self.network_.n_omics, dtype=torch.bool)
        pairs = zip(self.network_.feature_weights(complete), self.network_.members, strict=True)
        effects = torch.cat([weight[0] * member.deviation for weight, member in pairs])
        table = self._features().assign(log_hazard_ratio=effects.tolist())
        parts = [_strongest_first(table)]
        if covariates := self._covariates():
            weights = self.network_.covariate_weights.tolist()
            parts.append(
                pd.DataFrame({"omic": "clinical", "feature": covariates.terms, "log_hazard_ratio": weights})
            )
        return pd.concat([part for part in parts if len(part)], ignore_index=True)

    @property
    def panel_(self) -> pd.DataFrame | None:
        """The omic and feature of each member of the panel, in the order of their choice."""
        if self.panels_ is None:
            return None
        return self._features().iloc[self.panels_.features[: self.panel].tolist()].reset_index(drop=True)

    def feature_effects(self) -> pd.DataFrame:
        return _strongest_first(self.coefficients_)

    def formula(self) -> Formula:
        parts = self.preprocessor_, self.network_, self._covariates(), self.baseline_
        return Formula.of(*parts, self.risk_tertiles_, self.time_unit_)

    def describe(self) -> str:
        text = (
            "CoxRisk: ridge Cox models of each continuous omic and an elastic net on single features, combined "
            "by a Cox model of their out-of-fold scores"
        )
        if names := self.covariate_names:
            text += f", with unpenalised covariates ({', '.join(names)})"
        if self.strata is not None:
            text += f", stratified by {self.strata}"
        if self.panel is not None:
            text += f", and reduced by forward selection to the {self.panel} features that best reproduce its score"
        return text

    def tables(self) -> dict[str, pd.DataFrame]:
        models = self.members_.copy()
        models.attrs["caption"] = (
            "The models that are combined: each one's penalty, and its weight in the risk."
        )
        return {"models": models}

    @torch.no_grad()
    def explain(self, data: Any, top: int = 10, **options: Any) -> pd.DataFrame:
        """What moves each patient's log risk: the `top` features, the rest of each omic, and each covariate.

        The rows of a patient add up to the log of `predict`. The options are those of `prepare`.
        """
        prepared, features = self.prepare(data, **options), self._features()
        top = min(whole_number("top", top, 1), len(features))
        blocks = [self._largest_contributions(block, top) for block in _blocks(prepared)]
        positions, contributions = (torch.cat(part) for part in zip(*blocks, strict=True))
        totals = [(name, f"(rest of {name})") for name in prepared.omics]
        if covariates := self._covariates():
            totals += [("clinical", name) for name in covariates.encoder.transform(prepared.clinical)]
            of_covariates = covariates.contributions(prepared.clinical, self.network_.covariate_weights)
            contributions = torch.cat([contributions, of_covariates], 1)
        of_totals = np.tile(len(features) + np.arange(len(totals)), (len(positions), 1))
        rows = np.column_stack([positions.cpu().numpy(), of_totals])
        table = pd.concat([features, pd.DataFrame(totals, columns=features.columns)]).iloc[rows.ravel()]
        table = table.set_axis(prepared.patients.repeat(rows.shape[1]).rename("patient"))
        table = table.assign(contribution=contributions.flatten().cpu().numpy())
        return table[table["contribution"] != 0]

    @torch.no_grad()
    def fit_risk(self, prepared: Prepared, survival: Survival, generator: torch.Generator) -> Tensor | None:
        size = None if self.panel is None else whole_number("panel", self.panel, 1)
        event, present = survival.event, prepared.present
        fold_numbers = torch.arange(N_FOLDS + 1, device=event.device)[:, None]
        drawn = event_folds(event, N_FOLDS, generator=generator, groups=prepared.replicate_groups())
        folds = Folds(survival, drawn != fold_numbers)
        network = self.network_ = StackedCox(len(prepared.omics))
        scaled, ridge_scores, penalties = [], [], {}
        for (name, values), has, member in zip(
            prepared.omics.items(), present.T, network.members, strict=True
        ):
            scaled.append(x := _fit_scale(member, values, has, survival.strata))
            weights = x.new_zeros(N_FOLDS + 1, x.shape[1])
            # Mutations act one by one: their leading components predict worse than the elastic net alone.
            if prepared.kinds[name] != "binary" and int(event[has].sum()) >= N_FOLDS:
                weights, penalties[name] = ridge_member(
                    x if has.all() else x[has], folds.among(has), generator
                )
            member.ridge.set_weights(weights[-1].double())
            ridge_scores.append(folds.out_of_fold(weights @ x.T).double())

        design, covariates = self._design(prepared), self._covariates()
        clinical_score = covariates.head(design) if covariates else torch.zeros_like(survival.time)
        weights, sparse_penalty = sparse_member(scaled, clinical_score, folds)
        by_omic = weights.split([x.shape[1] for x in scaled], 1)
        for member, own in zip(network.members, by_omic, strict=True):
            member.sparse.set_weights(own[-1].double())
        sparse_scores = torch.stack([own @ x.T for own, x in zip(by_omic, scaled, strict=True)]).sum(0)

        scores = torch.stack(ridge_scores, 1), folds.out_of_fold(sparse_scores)
        prior_sd = covariates.prior_sd if covariates else design.new_zeros(0)
        log_risk = fit_stack(network, *scores, present, design, prior_sd, survival)
        self.found_signal_ = bool((log_risk - design @ network.covariate_weights).std() > LEAST_SPREAD)
        *ridge_weights, sparse_weight = network.head.weight[: len(scaled) + 1].tolist()
        shares = dict(zip(prepared.omics, ridge_weights, strict=True))
        members = {f"ridge on {name}": (penalty, shares[name]) for name, penalty in penalties.items()}
        members["elastic net on all omics"] = sparse_penalty, sparse_weight
        self.members_ = pd.DataFrame(members, ["penalty", "weight"]).T.rename_axis("model")
        if size is not None:
            centred = _within_strata(design, torch.ones_like(event), survival.strata)
            self.whole_network_, self.panels_ = network, fit_panels(network, scaled, centred, size)
            self.network_ = self.panels_.network(network, size)
            return None
        if survival.strata is not None:
            # The members saw features that were centred in each stratum, and new patients' are not.
            shift = self.log_risk(prepared) - log_risk
            log_risk += shift - _within_strata(shift[:, None], torch.ones_like(event), survival.strata)[:, 0]
        return log_risk

    def log_risk(self, prepared: Prepared) -> Tensor:
        return self._log_risk(self.network_, prepared)

    @torch.no_grad()
    def log_risk_by_panel_size(self, prepared: Prepared) -> dict[int, Tensor] | None:
        """The last size is the number of all features, and has the log risks of the model without a panel."""
        if (panels := self.panels_) is None or (whole := self.whole_network_) is None:
            return None
        found = {len(self._features()): self._log_risk(whole, prepared)}
        found |= {
            size: self._log_risk(panels.network(whole, size), prepared) for size in panels.sizes.tolist()
        }
        return dict(sorted(found.items()))

    def _log_risk(self, network: StackedCox, prepared: Prepared) -> Tensor:
        blocks = _blocks(prepared, self._design(prepared))
        return torch.cat([network(omics, present, design) for present, *omics, design in blocks])

    def _largest_contributions(self, block: tuple[Tensor, ...], top: int) -> tuple[Tensor, Tensor]:
        """The (m, top) positions of the largest among all features, and those with the rest of each omic."""
        present, *omics = block
        terms = zip(self.network_.feature_weights(present), self.network_.members, omics, strict=True)
        contributions = torch.cat([weights.mul_(member.scaled(x)) for weights, member, x in terms], 1)
        positions = contributions.abs().topk(top).indices
        rest = contributions.scatter(1, positions, 0).split([x.shape[1] for x in omics], 1)
        return positions, torch.column_stack(
            [contributions.gather(1, positions), *(part.sum(1) for part in rest)]
        )

    def _covariates(self) -> ClinicalCox | None:
        return self.clinical_model_ if self.covariate_names else None

    def _design(self, prepared: Prepared) -> Tensor:
        if covariates := self._covariates():
            return covariates.design(prepared.clinical)
        return prepared.present.new_zeros(len(prepared.patients), 0, dtype=torch.float64)

    def _features(self) -> pd.DataFrame:
        features = self.preprocessor_.features.items()
        return pd.concat([pd.DataFrame({"omic": omic, "feature": names}) for omic, names in features])


def _strongest_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("log_hazard_ratio", key=abs, ascending=False, kind="stable", ignore_index=True)


def _blocks(prepared: Prepared, *further: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The presence, the omics and further tensors of a few patients at a time, to bound the memory."""
    size = max(1, _VALUES_PER_BLOCK // sum(x.shape[1] for x in prepared.omics.values()))
    return zip(*(x.split(size) for x in (prepared.present, *prepared.omics.values(), *further)), strict=True)


def _fit_scale(member: OmicCox, values: Tensor, present: Tensor, strata: Tensor | None) -> Tensor:
    """Learn the scale of (n, p) values; return them scaled, and centred in any strata. Absent patients get zeros.

    Dividing by a feature's deviation plus the median one evens features out, yet keeps the flat ones small.
    """
    count = present.sum().clamp_min(1)
    member.centre = values.sum(0) / count
    values = (values - member.centre).mul_(present[:, None])
    deviation = torch.linalg.vector_norm(values, dim=0) / count.sqrt()
    member.factor = (
        (deviation + deviation.median()).reciprocal().where(deviation > 1e-6 * member.centre.abs(), 0)
    )
    member.deviation = deviation * member.factor
    return _within_strata(values.mul_(member.factor), present, strata)


def _within_strata(values: Tensor, present: Tensor, strata: Tensor | None) -> Tensor:
    """(n, p) values without the means of the strata, which say nothing about who in one fares worse."""
    if strata is None:
        return values
    members = (strata.unique()[:, None] == strata).to(values) * present
    return values - members.T @ (members / members.sum(1, keepdim=True).clamp_min(1) @ values)
