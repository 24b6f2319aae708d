"""The fitted parts of the risk models. Each predicts through `CoxHead`, in double precision."""

import copy
from collections.abc import Collection, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from stratify.functional.cox import breslow_baseline
from stratify.nn.cox import CoxHead
from stratify.nn.factor_projection import Representations
from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class BaselineHazard(Stage):
    """Breslow's cumulative hazard at log risk 0, which turns risks into survival curves.

    Each of the named `strata` also has its own.
    """

    times: Tensor  # (e,) the distinct event times
    hazard: Tensor  # (e,) the cumulative hazard at each
    horizon: Tensor  # () the longest follow-up, past which nothing is known

    def __init__(self, strata: Sequence[str] = ()) -> None:
        super().__init__()
        self.strata = list(strata)
        self.parts = nn.ModuleList(BaselineHazard() for _ in strata)

    @property
    def by_stratum(self) -> dict[str, "BaselineHazard"]:
        parts = zip(self.strata, self.parts, strict=True)
        return {name: part for name, part in parts if isinstance(part, BaselineHazard)}

    def fit(self, log_risk: Tensor, time: Tensor, event: Tensor, strata: Tensor | None = None) -> Self:
        """The (n,) `strata` are positions among the names."""
        self.times, self.hazard = breslow_baseline(log_risk, time, event)
        self.horizon = time.max()
        for position, part in enumerate(self.by_stratum.values()):
            own = strata == position
            part.fit(log_risk[own], time[own], event[own])
        return self

    def forward(
        self, log_risk: Tensor, times: Tensor, strata: Collection[str | None] | None = None
    ) -> Tensor:
        """(m, t) probabilities of being free of the event; NaN past the horizon.

        A patient whose name in `strata` is not known gets the hazard of all strata together.
        """
        hazard = pad(self.hazard, (1, 0))[torch.searchsorted(self.times, times, right=True)]
        curves = (-log_risk.exp()[:, None] * hazard).exp().masked_fill(times > self.horizon, torch.nan)
        if strata is None:
            return curves
        for name, part in self.by_stratum.items():
            own = [row for row, stratum in enumerate(strata) if stratum == name]
            curves[own] = part(log_risk[own], times)
        return curves


@storable
class RepresentationCox(Stage):
    """SCFA's log risk: the mean of one Cox model for each representation that the patient is in."""

    centres: Tensor  # (R,) each model's mean score in training
    kept: Tensor  # (R,) bool: the model did not shrink to a constant

    def __init__(self) -> None:
        super().__init__()
        self.head = CoxHead.unfitted()  # the (R, k) weights, flattened

    def forward(self, factors: Representations) -> Tensor:
        """Map the representations of m patients to (m,) log risks."""
        counted = (factors.present & self.kept[:, None]).T.double()
        shares = counted / counted.sum(1, keepdim=True).clamp_min(1)
        features = (shares.unsqueeze(-1) * factors.loadings.transpose(0, 1)).flatten(1)
        return self.head(features) - (shares * self.centres).sum(1)


@storable
class OmicCox(Stage):
    """One omic's scale, its ridge model, and its part of the model over all omics.

    The last, `sparse`, is the elastic net with any priors added to it, or a panel.
    """

    centre: Tensor  # (p,) the features' training means
    factor: Tensor  # (p,) what the centred features are multiplied by
    deviation: Tensor  # (p,) their training standard deviations after that

    def __init__(self) -> None:
        super().__init__()
        self.ridge, self.sparse = CoxHead.unfitted(), CoxHead.unfitted()

    def scaled(self, values: Tensor) -> Tensor:
        return (values - self.centre).double().mul_(self.factor)

    def forward(self, values: Tensor) -> Tensor:
        """Map (m, p) values to (m, 2) scores: the ridge model's, then the other's."""
        features = self.scaled(values)
        return torch.stack([self.ridge(features), self.sparse(features)], 1)


@storable
class StackedCox(Stage):
    """A Cox model of the omics' ridge scores (V), the elastic net's score (1) and the covariates (q).

    A ridge score that a patient lacks counts as its expected value, given the scores that the patient has.
    """

    covariance: Tensor  # (V, V) of the ridge scores

    def __init__(self, n_omics: int) -> None:
        super().__init__()
        self.n_omics = n_omics
        self.omics = nn.ModuleList(OmicCox() for _ in range(n_omics))
        self.head = CoxHead.unfitted()

    @property
    def members(self) -> list[OmicCox]:
        return [member for member in self.omics if isinstance(member, OmicCox)]

    def forward(self, omics: Sequence[Tensor], present: Tensor, covariates: Tensor) -> Tensor:
        """Map (m, p) omics, their (m, V) presence and (m, q) covariates to (m,) log risks."""
        scores = torch.stack([member(values) for member, values in zip(self.omics, omics, strict=True)], 1)
        ridge, sparse = (scores * present.unsqueeze(-1)).unbind(-1)
        imputed = (ridge.unsqueeze(-1) * self.imputation(present)).sum(1)
        return self.head(torch.column_stack([imputed, sparse.sum(1), covariates]))

    def imputation(self, present: Tensor) -> Tensor:
        """(m, V, V) maps from the ridge scores that a patient has to those of all omics."""
        known = self.covariance * present[:, :, None]
        return torch.linalg.solve(known * present[:, None] + (~present).diag_embed(), known)

    def feature_weights(self, present: Tensor) -> list[Tensor]:
        """For each omic, the (m, p) weights of its scaled features in the log risks of these patients.

        An omic's ridge model weighs more where it stands in for omics that are lacking.
        """
        ridge, sparse = (
            self.imputation(present) @ self.head.weight[: self.n_omics],
            self.head.weight[self.n_omics],
        )
        return [
            (ridge[:, omic, None] * member.ridge.weight + sparse * member.sparse.weight)
            * present[:, omic, None]
            for omic, member in enumerate(self.members)
        ]

    @property
    def complete_weights(self) -> list[Tensor]:
        """For each omic, the (p,) weights of its scaled features in a patient who has every omic."""
        complete = self.covariance.new_ones(1, self.n_omics, dtype=torch.bool)
        return [weights[0] for weights in self.feature_weights(complete)]

    @property
    def covariate_weights(self) -> Tensor:
        return self.head.weight[self.n_omics + 1 :]

    def reweighted(self, ridge: Tensor, features: Tensor, covariates: Tensor) -> Self:
        """A copy with (V,) weights of the ridge scores, and `features` as the model over all omics."""
        model = copy.deepcopy(self)
        widths = [len(member.centre) for member in model.members]
        for member, own in zip(model.members, features.split(widths), strict=True):
            member.sparse.set_weights(own)
        model.head.set_weights(torch.cat([ridge, ridge.new_ones(1), covariates]))
        return model


@storable
class NestedPanels(Stage):
    """Linear models of the first few of k features, and of the q covariates."""

    sizes: Tensor  # (s,) rising
    features: Tensor  # (k,) positions in the omics side by side, in the order of their choice
    weights: Tensor  # (s, k) of the scaled features
    covariate_weights: Tensor  # (s, q)

    def network(self, whole: StackedCox, size: int) -> StackedCox:
        """The panel of this size, on the scales of the model that it was chosen from."""
        row, width = self.sizes.tolist().index(size), sum(len(member.centre) for member in whole.members)
        features = self.weights.new_zeros(width).index_put((self.features,), self.weights[row])
        return whole.reweighted(features.new_zeros(whole.n_omics), features, self.covariate_weights[row])
