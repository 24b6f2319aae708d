"""Losses of the learned fusion. Each maps `Fused` and `Targets` to a scalar."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stratify.errors import InputError
from stratify.functional.graphs import comparable_pairs, mix_omics, other_omics
from stratify.nn.cox import CoxHead
from stratify.nn.network import Fused
from stratify.nn.stage import Stage
from stratify.storable import storable


class Targets(NamedTuple):
    """What a loss knows of n patients besides their fusion."""

    present: Tensor  # (n, V)
    scored: Tensor  # (n,) the patients whom the loss covers: in validation, the held-out ones
    profiles: Tensor  # (n, V, d) principal components of each omic's relevant features
    # The rest is None unless the objective includes survival.
    prognosis: Tensor | None = None  # (n, V) each omic's closed-form index; see `nn.heads.IndexStart`
    time: Tensor | None = None  # (n,), NaN without usable follow-up
    event: Tensor | None = None  # (n,)


@storable
class AgreementLoss(Stage):
    """The share of each omic's profile that other patients fail to predict: 0 is perfect, and 1 is chance.

    It averages two predictions: the patient's neighbours in the other omics, and the rest of its subtype.
    """

    def forward(self, fused: Fused, targets: Targets) -> Tensor:
        present, profiles = targets.present.T, targets.profiles.transpose(0, 1)
        neighbours = mix_omics(fused.graphs, other_omics(fused.weights.to(fused.graphs)), present)
        counted = (present & targets.scored).unsqueeze(-1)
        errors = torch.stack([_mean_of(links, profiles, present) for links in (neighbours, _peers(fused))])
        errors = (errors - profiles).square().mean(0)
        return (errors * counted).sum() / (profiles.square() * counted).sum().clamp_min(1e-12)


@storable
class SurvivalLoss(Stage):
    """The Cox loss of a risk that knows a patient only through its subtype and its fused neighbours.

    In a `LearnedFusion`, its `head` weighs the omics' indices for the predicted risk too.
    """

    def __init__(self, head: CoxHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, fused: Fused, targets: Targets) -> Tensor:
        if targets.prognosis is None or targets.time is None or targets.event is None:
            raise InputError("SurvivalLoss needs follow-up: set objective to 'survival' or 'mixed'.")
        means = neighbour_means(fused, targets.prognosis.T.unsqueeze(-1), targets.present.T)
        counted = targets.scored & targets.time.isfinite()
        return self.head.loss(
            self.head(means[..., 0].T)[counted], targets.time[counted], targets.event[counted]
        )


@storable
class MixedLoss(Stage):
    """A weighted sum of losses."""

    def __init__(self, losses: Sequence[nn.Module] | nn.ModuleList, weights: Sequence[float]) -> None:
        super().__init__()
        self.losses = nn.ModuleList(losses)
        self.weights = list(weights)

    def forward(self, fused: Fused, targets: Targets) -> Tensor:
        terms = [
            weight * loss(fused, targets) for loss, weight in zip(self.losses, self.weights, strict=True)
        ]
        return torch.stack(terms).sum()


def neighbour_means(fused: Fused, values: Tensor, present: Tensor) -> Tensor:
    """What a patient's fused neighbours and the rest of its subtype say of its (V, n, d) values."""
    return (_mean_of(fused.similarity, values, present) + _mean_of(_peers(fused), values, present)) / 2


def _peers(fused: Fused) -> Tensor:
    """(n, n) probabilities that two patients share a subtype."""
    return fused.memberships @ fused.memberships.T


def _mean_of(links: Tensor, values: Tensor, present: Tensor) -> Tensor:
    """For each omic, the means of the other patients' (V, n, d) values, weighted by (..., n, n) links."""
    links = links * comparable_pairs(present, links.dtype)
    # The small term keeps the gradient bounded for a patient without links, whose mean is 0.
    return links @ values / (links.sum(-1, keepdim=True) + 1e-3)
