"""Subtypes for new patients, from their neighbours among the training patients."""

import torch
from torch import Tensor, nn

from stratify.functional import graphs
from stratify.functional.distances import squared_distances
from stratify.functional.scores import indicators
from stratify.nn.kernel import GaussianKernel
from stratify.nn.mixture import STRANGER_VOTE, TEMPERATURE, linear_discriminant
from stratify.nn.view import Views
from stratify.storable import storable


@storable
class NeighbourVote(nn.Module):
    """In each view that a patient has, its neighbours among the training patients vote for their subtypes.

    Neighbours are those nearest to the patient, and those to whom the patient would be among the nearest.
    Votes are noisy and favour large subtypes, so the patient's mean distance to each subtype counts too.

    A patient identical to a training patient gets that patient's subtype. The module holds the training
    patients' points. Leading dimensions of the (..., n) `labels` carry over to the results.
    """

    present: Tensor
    scales: Tensor
    weights: Tensor
    totals: Tensor
    thresholds: Tensor
    ballots: Tensor
    members: Tensor
    shares: Tensor
    averages: Tensor
    slopes: Tensor
    intercepts: Tensor

    def __init__(self, views: Views, labels: Tensor, weights: Tensor | None = None) -> None:
        super().__init__()
        self.views = nn.ModuleList(views.modules)
        self.omics = views.omics
        self.kernel = GaussianKernel()
        self.n_neighbours = graphs.neighbour_count(labels.shape[-1])
        for index, points in enumerate(views.points):
            self.register_buffer(f"points_{index}", points.detach())
        distances = views.distances.detach()
        pairs = graphs.comparable_pairs(views.present, distances.dtype)
        self.register_buffer("present", views.present)
        self.register_buffer("scales", graphs.local_scales(distances, self.n_neighbours, pairs))
        self.register_buffer(
            "weights", distances.new_ones(len(distances)) if weights is None else weights.detach()
        )
        self.register_buffer("members", indicators(labels, dtype=distances.dtype))

        nearest = graphs.keep_largest(self._affinities(distances, pairs, self.scales), self.n_neighbours)
        self.register_buffer("totals", nearest.sum(-1))
        self.register_buffer("thresholds", (1 - nearest.sign()).mul_(1e30).add_(nearest).amin(-1))
        nearest = graphs.sum_to_one(nearest)
        # A patient who is many others' neighbour has less say with each.
        say = (1 + nearest.sum(-2)).rsqrt()
        self.register_buffer("ballots", self.members.unsqueeze(-3) * say.unsqueeze(-1))
        # The training patients' own votes leave each patient out.
        self.register_buffer("shares", self._count(nearest @ self.ballots + nearest.mT @ self.ballots))

        members = self.members.unsqueeze(-3) * views.present.unsqueeze(-1)
        sizes = members.sum(-2, keepdim=True)
        typical = (self.scales * views.present).sum(-1) / views.present.sum(-1).clamp_min(1)
        self.register_buffer(
            "averages", graphs.sum_to_one(members, -2) * graphs.reciprocal(typical.square())[:, None, None]
        )
        # Mean distances to the subtypes, each patient again left out of its own.
        to_others = distances @ self.averages * sizes / (sizes - members).clamp_min(1)
        slopes, intercepts = linear_discriminant(to_others - to_others.mean(-1, keepdim=True), members)
        self.register_buffer("slopes", slopes - slopes.mean(-2, keepdim=True))
        self.register_buffer("intercepts", intercepts)

    def confidence(self) -> Tensor:
        """(n,) share of the vote that each training patient's subtype wins."""
        return (self.shares * self.members).sum(-1)

    def forward(self, omics: list[Tensor], present: Tensor) -> tuple[Tensor, Tensor]:
        """Labels (m,) and their shares of the vote (m,), for (m, p) omics with (m, V) presence."""
        references = [self.get_buffer(f"points_{index}") for index in range(len(self.views))]
        distances = torch.stack(
            [
                squared_distances(view(omics[omic].to(points.dtype)), points, centred=True)
                for view, omic, points in zip(self.views, self.omics, references, strict=True)
            ]
        )
        has = present.T[self.omics]
        pairs = has.unsqueeze(-1).to(distances.dtype) * self.present.unsqueeze(-2).to(distances.dtype)
        affinities = self._affinities(
            distances, pairs, graphs.local_scales(distances, self.n_neighbours, pairs)
        )
        nearest = graphs.sum_to_one(graphs.keep_largest(affinities, self.n_neighbours))
        listed = affinities * (affinities > self.thresholds.unsqueeze(-2))
        links = nearest + listed / (self.totals.unsqueeze(-2) + listed).clamp_min(graphs.TINY)
        shares = self._count(links @ self.ballots)
        likelihoods = distances @ self.averages @ self.slopes + self.intercepts
        evidence = (likelihoods * (has * self.weights.unsqueeze(-1) / self.weights.max()).unsqueeze(-1)).sum(
            -3
        )
        labels = ((shares + STRANGER_VOTE).log() + evidence / TEMPERATURE).argmax(-1)
        confidence = shares.gather(-1, labels.unsqueeze(-1)).squeeze(-1)

        same_omics = (has.unsqueeze(-1) == self.present.unsqueeze(-2)).all(0)
        is_twin, twin = (same_omics & ((distances * pairs).sum(0) == 0)).max(-1)
        return (
            torch.where(is_twin, self.members.argmax(-1)[..., twin], labels),
            torch.where(is_twin, self.confidence()[..., twin], confidence),
        )

    def _affinities(self, distances: Tensor, pairs: Tensor, scales: Tensor) -> Tensor:
        scaled = (distances / scales.unsqueeze(-1)).div_(self.scales.unsqueeze(-2))
        return self.kernel(scaled).clamp_min_(1e-20).mul_(pairs)

    def _count(self, votes: Tensor) -> Tensor:
        """Shares (..., m, K) from each view's (..., W, m, K) votes."""
        return graphs.sum_to_one((self.weights.to(votes)[:, None, None] * graphs.sum_to_one(votes)).sum(-3))
