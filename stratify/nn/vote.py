"""Subtypes for new patients, from their neighbours among the training patients."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from stratify.functional import graphs
from stratify.functional.distances import squared_distances
from stratify.functional.scores import indicators
from stratify.nn.kernel import GaussianKernel
from stratify.nn.kmeans import cluster_means
from stratify.nn.stage import Stage
from stratify.nn.view import Views
from stratify.storable import storable

_RIDGE = 0.05
TEMPERATURE = 6.0  # divides the discriminant's evidence, which is fitted on the patients that vote
PSEUDOCOUNT = 0.02  # added to each subtype's share of the neighbours, so that a share of 0 is no veto


@storable
class NeighbourVote(Stage):
    """In each view that a patient has, its neighbours among the training patients vote for their subtypes.

    Neighbours are those nearest to the patient, and those to whom the patient would be among the nearest.
    Votes are noisy and favour large subtypes, so the patient's mean distance to each subtype counts too.

    A patient identical to a training patient gets that patient's subtype. The module holds the training
    patients' points. Leading dimensions of the (..., n) `labels` carry over to the results.
    """

    present: Tensor  # (W, n) who has each view
    scales: Tensor  # (W, n) each patient's mean distance to its m nearest
    weights: Tensor  # (W,) of the views
    members: Tensor  # (..., n, K) each patient's subtype, as indicators
    neighbour_totals: Tensor  # (W, n) the sum of a patient's affinities to its m nearest
    neighbour_thresholds: Tensor  # (W, n) the smallest of those affinities
    weighted_memberships: Tensor  # (..., W, n, K) each patient's vote
    shares: Tensor  # (..., n, K) the vote on each training patient, by the others
    subtype_averaging: (
        Tensor  # (..., W, n, K) maps distances to the patients to mean distances to the subtypes
    )
    slopes: Tensor  # (..., W, K, K) of the linear discriminant on those mean distances
    intercepts: Tensor  # (..., W, 1, K)

    def __init__(self, views: Sequence[nn.Module] | nn.ModuleList, omics: Sequence[int]) -> None:
        """Each of the W `views` maps an omic's values to centred points, and `omics` says which omic."""
        super().__init__()
        self.views = nn.ModuleList(views)
        self.omics = list(omics)
        self.kernel = GaussianKernel()
        for view in range(len(views)):  # the training patients' (n, d) points
            self.register_buffer(f"points_{view}", torch.empty(0, device="cpu"))

    @classmethod
    def of(cls, views: Views, labels: Tensor, weights: Tensor | None = None) -> Self:
        """The vote of the training patients in `views`, with their (..., n) labels and (W,) view weights."""
        vote, distances = cls(views.modules, views.omics), views.distances.detach()
        for view, points in enumerate(views.points):
            setattr(vote, f"points_{view}", points.detach())
        vote.present, vote.members = views.present, indicators(labels, dtype=distances.dtype)
        vote.weights = distances.new_ones(len(distances)) if weights is None else weights.detach()
        vote._fit_neighbours(distances)
        vote._fit_discriminant(distances)
        return vote

    @property
    def n_neighbours(self) -> int:
        return graphs.neighbour_count(self.present.shape[-1])

    def _fit_neighbours(self, distances: Tensor) -> None:
        pairs = graphs.comparable_pairs(self.present, distances.dtype)
        self.scales = graphs.local_scales(distances, self.n_neighbours, pairs)
        nearest = graphs.keep_largest(self._affinities(distances, pairs, self.scales), self.n_neighbours)
        self.neighbour_totals = nearest.sum(-1)
        self.neighbour_thresholds = (1 - nearest.sign()).mul_(1e30).add_(nearest).amin(-1)
        nearest = graphs.sum_to_one(nearest)
        # A hub, which is the neighbour of many, would otherwise decide the subtypes of all of them.
        hub_weight = (1 + nearest.sum(-2)).rsqrt()
        votes = self.weighted_memberships = self.members.unsqueeze(-3) * hub_weight.unsqueeze(-1)
        self.shares = self._count(nearest @ votes + nearest.mT @ votes)

    def _fit_discriminant(self, distances: Tensor) -> None:
        members = self.members.unsqueeze(-3) * self.present.unsqueeze(-1)
        sizes = members.sum(-2, keepdim=True)
        typical = (self.scales * self.present).sum(-1) / self.present.sum(-1).clamp_min(1)
        self.subtype_averaging = (
            graphs.sum_to_one(members, -2) * graphs.reciprocal(typical.square())[:, None, None]
        )
        # A patient's distance of 0 to itself is left out of the mean distance to its own subtype.
        to_others = distances @ self.subtype_averaging * sizes / (sizes - members).clamp_min(1)
        slopes, self.intercepts = linear_discriminant(to_others - to_others.mean(-1, keepdim=True), members)
        self.slopes = slopes - slopes.mean(-2, keepdim=True)

    def forward(self, omics: list[Tensor], present: Tensor) -> tuple[Tensor, Tensor]:
        """Labels (m,) and their shares of the vote (m,), for (m, p) omics with (m, V) presence."""
        distances, has = self._distances(omics), present.T[self.omics]
        shares, twin = self._poll(distances, has)
        likelihoods = distances @ self.subtype_averaging @ self.slopes + self.intercepts
        view_weights = has * self.weights.unsqueeze(-1) / self.weights.max()
        evidence = (likelihoods * view_weights.unsqueeze(-1)).sum(-3)
        labels = ((shares + PSEUDOCOUNT).log() + evidence / TEMPERATURE).argmax(-1)
        labels = torch.where(twin >= 0, self.members.argmax(-1)[..., twin], labels)
        return labels, shares.gather(-1, labels.unsqueeze(-1)).squeeze(-1)

    def poll(self, omics: list[Tensor], present: Tensor) -> Tensor:
        """Every subtype's share (m, K) of the neighbours' vote alone."""
        return self._poll(self._distances(omics), present.T[self.omics])[0]

    def _distances(self, omics: list[Tensor]) -> Tensor:
        references = [self.get_buffer(f"points_{index}") for index in range(len(self.views))]
        return torch.stack(
            [
                squared_distances(view(omics[omic].to(points.dtype)), points, centred=True)
                for view, omic, points in zip(self.views, self.omics, references, strict=True)
            ]
        )

    def _poll(self, distances: Tensor, has: Tensor) -> tuple[Tensor, Tensor]:
        """The shares, and the (m,) training patient who is each one's twin, or -1."""
        has, there = has.to(distances.dtype), self.present.to(distances.dtype)
        pairs = has.unsqueeze(-1) * there.unsqueeze(-2)
        affinities = self._affinities(
            distances, pairs, graphs.local_scales(distances, self.n_neighbours, pairs)
        )
        nearest = graphs.sum_to_one(graphs.keep_largest(affinities, self.n_neighbours))
        # The training patients who would count the new one among their nearest.
        reverse = affinities.clone().gt_(self.neighbour_thresholds.unsqueeze(-2)).mul_(affinities)
        totals = reverse + self.neighbour_totals.clamp_min(graphs.TINY).unsqueeze(-2)
        shares = self._count(nearest.addcdiv_(reverse, totals) @ self.weighted_memberships)

        unshared_omics = torch.cat([has, 1 - has]).T @ torch.cat([1 - there, there])
        difference, twin = pairs.mul_(distances).sum(0).add_(unshared_omics).min(-1)
        is_twin = difference == 0
        return torch.where(is_twin[:, None], self.shares[..., twin, :], shares), twin.where(is_twin, -1)

    def _affinities(self, distances: Tensor, pairs: Tensor, scales: Tensor) -> Tensor:
        scaled = (distances / scales.unsqueeze(-1)).div_(self.scales.unsqueeze(-2))
        return self.kernel(scaled).clamp_min_(1e-20).mul_(pairs)

    def _count(self, votes: Tensor) -> Tensor:
        """Shares (..., m, K) from each view's (..., W, m, K) votes."""
        return graphs.sum_to_one((self.weights.to(votes)[:, None, None] * graphs.sum_to_one(votes)).sum(-3))


def linear_discriminant(values: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Fit Gaussians with one covariance to (..., n, d) values with (..., n, K) hard memberships.

    `values @ slopes + intercepts` are then log-likelihoods, up to a constant for each patient.
    """
    means = cluster_means(members, values)
    residuals = values * members.sum(-1, keepdim=True) - members @ means
    covariance = residuals.mT @ residuals / members.sum((-1, -2), keepdim=True).clamp_min(1)
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    ridge = (_RIDGE * variances.mean(-1, keepdim=True)).clamp_min(1e-6).expand_as(variances)
    slopes = torch.linalg.solve_ex(covariance + torch.diag_embed(ridge), means.mT).result
    return slopes, -(means.mT * slopes).sum(-2, keepdim=True) / 2
