"""The recommended risk model: penalised Cox models of the omics, stacked with unpenalised covariates."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.survival import Survival
from stratify.data.prepare.prepared import Prepared
from stratify.data.wording import count
from stratify.devices import full_precision
from stratify.errors import whole_number
from stratify.functional.blocks import Columns
from stratify.functional.cox_path import event_folds
from stratify.methods.citations import ONCOLNC_PAPER
from stratify.methods.risk.borrowing import as_list, borrow, is_tcga, read_priors
from stratify.methods.risk.clinical import ClinicalCox
from stratify.methods.risk.cox_members import (
    Folds,
    fit_scale,
    ridge_member,
    sparse_member,
    spread,
    within_strata,
)
from stratify.methods.risk.cox_stack import Members
from stratify.methods.risk.formula import Formula
from stratify.methods.risk.panel import fit_panels
from stratify.methods.risk.prior import TCGA, refuse_seen_patients
from stratify.methods.risk.risk_model import LEAST_SPREAD, N_FOLDS, RiskModel
from stratify.nn.risk import NestedPanels, StackedCox

ELASTIC_NET = "elastic net on all omics"
_WORKING_ROWS = 300  # the components and the weights take as much memory as this many patients
_VALUES_PER_BLOCK = 1 << 20


class CoxRisk(RiskModel):
    """Relative hazards from omics and, unpenalised, the clinical columns named in `covariates`.

    Each continuous omic gets a ridge model with its own penalty, and an elastic net picks single features from
    all omics. A last Cox model weighs their out-of-fold scores beside the covariates. The log risk is linear
    in the features: see `coefficients_` and `explain`. `members_` lists the models' penalties and weights.

    `panel` keeps only that many features, which `panel_` lists. `strata` names a clinical column whose levels
    each have their own baseline hazard. `priors` are scores from other cohorts, which join the stack: fitted
    risk models, folders of saved ones, or "tcga" for published statistics, to which `cancer` adds its own.
    """

    network_: StackedCox
    members_: pd.DataFrame
    # With a panel: the model that it was chosen from, and the panels of other sizes.
    whole_network_: StackedCox | None = None
    panels_: NestedPanels | None = None
    network_without_priors_: StackedCox | None = None

    def __init__(
        self,
        *,
        covariates: Sequence[str] = (),
        strata: str | None = None,
        panel: int | None = None,
        priors: Sequence[Any] = (),
        cancer: str | None = None,
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        super().__init__(adjust=adjust, random_state=random_state, device=device)
        self.covariates = covariates
        self.strata = strata
        self.panel = panel
        self.priors = priors
        self.cancer = cancer

    def __sklearn_clone__(self) -> Self:
        # scikit-learn would clone the priors too, which leaves them unfitted.
        return self._unfitted_copy()

    def constructor_arguments(self) -> dict[str, Any]:
        """A saved model holds its priors' scores, and so needs neither those models nor their folders."""
        priors: list[Any] = [prior for prior in self.priors_ if not prior.is_published]
        priors += [TCGA] * (len(priors) < len(self.priors_))
        return super().constructor_arguments() | {"priors": priors}

    @property
    def citations(self) -> Sequence[str]:  # type: ignore[override]
        return [ONCOLNC_PAPER] if any(map(is_tcga, as_list(self.priors))) else []

    @property
    def covariate_names(self) -> list[str]:
        names = [self.covariates] if isinstance(self.covariates, str | int) else self.covariates or ()
        return [str(name) for name in names]

    @property
    def coefficients_(self) -> pd.DataFrame:
        """Each feature's log hazard ratio per training standard deviation, the strongest first.

        The covariates follow, with the omic "clinical". That of a level is against the column's commonest one.
        """
        pairs = zip(self.network_.complete_weights, self.network_.members, strict=True)
        effects = torch.cat([weight * member.deviation for weight, member in pairs])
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

    @full_precision()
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
        if n_models := sum(not is_tcga(prior) for prior in as_list(self.priors)):
            text += f", with the scores of {count(n_models, 'model')} from other patients as priors"
        if self.citations:
            of_cancer = "" if self.cancer is None else f" and from those of {self.cancer} alone"
            text += f", with prior scores from OncoLnc's per-gene statistics of 21 TCGA cancers{of_cancer}"
        if self.strata is not None:
            text += f", stratified by {self.strata}"
        if self.panel is not None:
            text += f", and reduced by forward selection to the {self.panel} features that best reproduce its score"
        return text

    def tables(self) -> dict[str, pd.DataFrame]:
        models = self.members_.copy()
        models.attrs["caption"] = (
            "The models that are combined: each one's penalty, and its weight in the risk."
            + " That of a prior is a log hazard ratio per standard deviation of its score."
            * bool(self.priors_)
        )
        return {"models": models}

    @torch.no_grad()
    @full_precision()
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

    def prepare(self, data: Any, **options: Any) -> Prepared:
        prepared = super().prepare(data, **options)
        if not isinstance(data, Prepared):
            refuse_seen_patients(self.priors_, prepared.cohort)
            if (panel := self.panel_) is not None and len(panel):
                in_panel = [omic in set(panel["omic"]) for omic in prepared.omics]
                if n := int((~prepared.present[:, in_panel].any(1)).sum()):
                    prepared.notes.append(
                        f"The omics count as average for {count(n, 'patient')} without any of the panel's features."
                    )
        return prepared

    @torch.no_grad()
    def fit_risk(self, prepared: Prepared, survival: Survival, generator: torch.Generator) -> Tensor | None:
        size = None if self.panel is None else whole_number("panel", self.panel, 1)
        self.priors_ = read_priors(self.priors, self.cancer, prepared, self.notes_)
        members, scaled, penalties = self._fit_members(prepared, survival, generator)
        deviations = [member.deviation for member in members.network.members]
        stack = members.stack(survival, borrow(self.priors_, prepared, scaled, deviations, self.notes_))
        names = [*(f"ridge on {omic}" for omic in prepared.omics), ELASTIC_NET]
        penalties |= {prior.name: np.nan for prior in self.priors_}
        weights = pd.Series(stack.weights.tolist(), [*names, *(prior.name for prior in self.priors_)])
        self.members_ = pd.DataFrame({"penalty": penalties}).assign(weight=weights).rename_axis("model")
        self.found_signal_, self.signal_z_ = (
            bool(stack.of_omics.std() > LEAST_SPREAD),
            stack.signal_z(survival),
        )

        centred = within_strata(members.design, survival.strata)
        self.network_ = stack.network
        if size is not None:
            self.whole_network_, self.panels_ = (
                stack.network,
                fit_panels(stack.network, scaled, centred, size),
            )
            self.network_ = self.panels_.network(stack.network, size)
        if self.priors_:
            plain = members.stack(survival, borrow([], prepared, scaled, deviations, [])).network
            plain = plain if size is None else fit_panels(plain, scaled, centred, size).network(plain, size)
            self.network_without_priors_ = plain
        parts = zip(prepared.omics, scaled, self.network_.complete_weights, prepared.present.T, strict=True)
        self.omic_spreads_ = {omic: spread(x @ own.to(x), has) for omic, x, own, has in parts}
        if size is not None:
            return None
        # The members saw features that were centred in each stratum, and new patients' are not.
        log_risk = stack.of_omics + stack.of_covariates
        if survival.strata is not None:
            shift = (self.log_risk(prepared) - log_risk)[:, None]
            log_risk += (shift - within_strata(shift, survival.strata))[:, 0]
        return log_risk

    def _select(self, prepared: Prepared, rows: Tensor) -> Prepared:
        return prepared.select_lazily(rows)  # scaling makes the copy

    def _fit_members(
        self, prepared: Prepared, survival: Survival, generator: torch.Generator
    ) -> tuple[Members, list[Tensor], dict[str, float]]:
        """The cohort's own models, the scaled omics that they were fitted on, and their penalties by name."""
        event, present = survival.event, prepared.present
        prepared.check_memory(n_copied=len(event) + _WORKING_ROWS)
        fold_numbers = torch.arange(N_FOLDS + 1, device=event.device)[:, None]
        drawn = event_folds(event, N_FOLDS, generator=generator, groups=prepared.replicate_groups())
        folds, network = Folds(survival, drawn != fold_numbers), StackedCox(len(prepared.omics))
        scaled, ridge_scores, penalties = [], [], {}
        for name, values, has, member in zip(
            prepared.omics, prepared.columns(), present.T, network.members, strict=True
        ):
            scaled.append(x := fit_scale(member, values, has, survival.strata))
            weights, scores = x.new_zeros(x.shape[1]), x.new_zeros(len(x))
            # Mutations act one by one: their leading components predict worse than the elastic net alone.
            if prepared.kinds[name] != "binary" and int(event[has].sum()) >= N_FOLDS:
                own = Columns(x) if has.all() else Columns(x).of_rows(has.nonzero()[:, 0])
                weights, scores[has], penalties[f"ridge on {name}"] = ridge_member(
                    own, folds.among(has), generator
                )
            member.ridge.set_weights(weights.double())
            ridge_scores.append(scores.double())

        design, covariates = self._design(prepared), self._covariates()
        clinical_score = covariates.head(design) if covariates else torch.zeros_like(survival.time)
        weights, scores, penalties[ELASTIC_NET] = sparse_member(scaled, clinical_score, folds)
        prior_sd = covariates.prior_sd if covariates else design.new_zeros(0)
        ridge = torch.stack(ridge_scores, 1)
        return Members(network, ridge, scores, weights.double(), present, design, prior_sd), scaled, penalties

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

    @torch.no_grad()
    def log_risk_without_priors(self, prepared: Prepared) -> Tensor | None:
        network = self.network_without_priors_
        return None if network is None else self._log_risk(network, prepared)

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
