"""Learned maps from an omic's values to the points between which distances are measured."""

import torch
from torch import Tensor, nn

from stratify.functional.graphs import reciprocal, sum_to_one
from stratify.nn.view import View
from stratify.storable import storable


@storable
class FeatureWeights(nn.Module):
    """iCluF's centred view of an omic, with a weight on each feature. All weights start at 1.

    A weight is the product of `relevance`, which is estimated, and exp(`log_weights`), which is trained.
    """

    relevance: Tensor
    selectivity: Tensor
    level: Tensor

    def __init__(self, values: Tensor, present: Tensor) -> None:
        """Centre on the (n,) present rows of (n, p) values."""
        super().__init__()
        self.view = View(centre_patients=True).fit(values, present)
        self.log_weights = nn.Parameter(values.new_zeros(values.shape[1]))
        self.register_buffer("relevance", values.new_ones(values.shape[1]))
        self.register_buffer("selectivity", values.new_zeros(()))
        self.register_buffer("level", sum_to_one(present.to(values.dtype)) @ values.mean(1))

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
        # A patient's mean goes back in as features are selected: it would carry the others into them.
        return self.view(values).add_(self.selectivity * (values.mean(-1, keepdim=True) - self.level))


@storable
class ResidualEncoder(nn.Module):
    """A small non-linear encoder, x + (gain * tanh(x W^T)) W, that starts as the identity."""

    def __init__(self, n_hidden: int = 16) -> None:
        super().__init__()
        self.hidden = nn.LazyLinear(n_hidden, bias=False)
        self.gain = nn.Parameter(torch.zeros(n_hidden))

    def forward(self, points: Tensor) -> Tensor:
        """Map (..., n, p) points to (..., n, p) points."""
        codes = self.gain * self.hidden(points).tanh()
        return points + codes @ self.hidden.weight


@storable
class PrognosticIndex(nn.Module):
    """One score per omic: the sum of its standardised features, each times its association with survival."""

    directions: Tensor
    shifts: Tensor

    def __init__(self, values: list[Tensor], present: Tensor, scores: list[Tensor]) -> None:
        """Scale to variance 1 on (n, p) omics with (n, V) presence, given their features' (p,) z-scores."""
        super().__init__()
        directions, shifts = [], []
        for x, there, z in zip(values, present.T, scores, strict=True):
            shares = sum_to_one(there.to(x.dtype))
            means = shares @ x
            centred = x - means
            direction = z * reciprocal(shares @ centred.square()).sqrt()
            direction = direction * reciprocal(shares @ (centred @ direction).square()).sqrt()
            directions.append(direction)
            shifts.append(means @ direction)
        self.register_buffer("directions", torch.cat(directions))
        self.register_buffer("shifts", torch.stack(shifts))

    def forward(self, values: list[Tensor], present: Tensor) -> Tensor:
        """Map (m, p) omics with (m, V) presence to (m, V) scores, 0 for an absent omic."""
        directions = self.directions.split([x.shape[1] for x in values])
        scores = torch.stack([x @ direction for x, direction in zip(values, directions, strict=True)], 1)
        return (scores - self.shifts) * present
