"""Learned maps from an omic's values to the points between which distances are measured."""

from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from stratify.functional.distances import gram, unit_rows
from stratify.functional.graphs import reciprocal, sum_to_one
from stratify.nn.stage import Stage
from stratify.nn.view import View
from stratify.storable import storable

_RIDGE = 4.0  # in units of the total variance


@storable
class FeatureWeights(Stage):
    """iCluF's centred view of an omic, with a weight on each feature. All weights start at 1.

    A weight is the product of `relevance`, which is estimated, and exp(`log_weights`), which is trained.
    """

    relevance: Tensor  # (p,)
    selectivity: Tensor  # () in 0..1: how far the omic was narrowed down to some of its features
    level: Tensor  # () the training patients' mean over all features

    def __init__(self) -> None:
        super().__init__()
        self.view = View(centre_patients=True)
        self.log_weights = nn.Parameter(torch.empty(0, device="cpu"))

    def fit(self, values: Tensor, present: Tensor) -> Self:
        """Centre on the (n,) present rows of (n, p) values."""
        self.view.fit(values, present)
        self.log_weights = nn.Parameter(values.new_zeros(values.shape[1]))
        self.relevance, self.selectivity = values.new_ones(values.shape[1]), values.new_zeros(())
        self.level = sum_to_one(present.to(values.dtype)) @ values.mean(1)
        return self

    @property
    def weights(self) -> Tensor:
        return self.relevance * self.log_weights.exp()

    def forward(self, values: Tensor) -> Tensor:
        """Map (..., n, p) values to (..., n, p) points."""
        return self._centred(values) * self.weights

    @torch.no_grad()
    def set_relevance(self, relevance: Tensor, selectivity: Tensor, values: Tensor) -> None:
        """Take (p,) weights, scaled so that the points of (n, p) `values` have a mean square of 1."""
        self.selectivity.copy_(selectivity)
        size = self._centred(values).square_().sum(0) @ relevance.square() / max(values.numel(), 1)
        self.relevance.copy_(relevance * torch.where(size > 0, reciprocal(size).sqrt(), 1))

    def _centred(self, values: Tensor) -> Tensor:
        # Subtracting a patient's mean mixes the dropped features into the kept ones, so selection undoes it.
        return self.view(values).add_(self.selectivity * (values.mean(-1, keepdim=True) - self.level))


class Profile(Stage):
    """A fixed projection of an omic's weighted features, centred on the training patients."""

    loadings: Tensor  # (p, d)
    centre: Tensor  # (d,)

    def __init__(self) -> None:
        super().__init__()
        self.weights = FeatureWeights()

    def fit(self, weights: FeatureWeights, loadings: Tensor, values: Tensor) -> Self:
        self.weights, self.loadings = deepcopy(weights).requires_grad_(False), loadings
        self.centre = (self.weights(values) @ loadings).mean(0).nan_to_num()
        return self

    def forward(self, values: Tensor) -> Tensor:
        return self.weights(values) @ self.loadings - self.centre


@storable
class ResidualEncoder(Stage):
    """A small non-linear encoder, x + (gain * tanh(x W^T)) W, that starts as the identity."""

    def __init__(self, n_hidden: int = 16) -> None:
        super().__init__()
        self.hidden = nn.LazyLinear(n_hidden, bias=False)
        self.gain = nn.Parameter(torch.zeros(n_hidden))

    @property
    def n_hidden(self) -> int:
        return len(self.gain)

    def forward(self, points: Tensor) -> Tensor:
        """Map (..., n, p) points to (..., n, p) points."""
        codes = self.gain * self.hidden(points).tanh()
        return points + codes @ self.hidden.weight


@storable
class OutcomeIndex(Stage):
    """The c directions in an omic's points that predict outcomes. Once fitted, it stretches the points along them."""

    directions: Tensor  # (c, p) give the indices
    displacements: Tensor  # (c, p) how far a point moves for each unit of an index

    def __init__(self) -> None:
        super().__init__()
        self.log_factor = nn.Parameter(torch.zeros((), dtype=torch.float32, device="cpu"))

    def index(self, points: Tensor) -> Tensor:
        """The (..., n, c) indices of (..., n, p) points. Each has variance 1 in the fit."""
        return points @ self.directions.T

    def forward(self, points: Tensor) -> Tensor:
        """Map (..., n, p) points to (..., n, p) points."""
        if not len(self.directions):
            return points
        return points + self.index(points) @ (self.log_factor.exp() * self.displacements)

    @torch.no_grad()
    def fit(self, points: Tensor, residuals: Tensor, strength: float = 0) -> Self:
        """Regress (n, c) centred outcomes on (n, p) points, under a heavy ridge penalty.

        The stretch adds `strength` times the points' total variance, shared among the directions.
        """
        centred, count = points - points.mean(0), max(len(points), 1)
        products = gram(centred).double()
        total = products.trace() / count
        products.diagonal().add_((_RIDGE * total).clamp_min(1e-20))
        units = unit_rows(torch.linalg.solve(products, residuals.double()).T @ centred.double()).to(
            points.dtype
        )
        variances = (units @ centred.T).square().sum(1, keepdim=True) / count
        self.directions = units * reciprocal(variances).sqrt()
        self.displacements = units * ((variances + strength * total / len(units)).sqrt() - variances.sqrt())
        return self


def has_encoder(stages: nn.Module) -> bool:
    """Whether an omic's sequence of stages ends in the user's own."""
    return not isinstance(list(stages.children())[-1], FeatureWeights | OutcomeIndex)
