"""SCFA's subtypes for any patient."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stratify.nn.factor_projection import FactorProjection, Representations
from stratify.nn.kmeans import centroid_distances
from stratify.nn.meta_clustering import MetaClustering
from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class FactorVote(Stage):
    """Each representation votes on a patient's subtype, through the centroid that is nearest in it."""

    centroids: Tensor  # (R, C, k) each representation's clusters
    occupied: Tensor  # (R, C) bool: the cluster has patients
    cluster_votes: Tensor  # (R, C, K) each cluster's vote for each subtype

    def __init__(self, factors: FactorProjection, meta: nn.Module | None = None) -> None:
        super().__init__()
        self.factors = factors
        self.meta = MetaClustering() if meta is None else meta

    def forward(self, omics: Sequence[Tensor], present: Tensor) -> tuple[Tensor, Tensor]:
        """Map (m, p) omics and their (m, V) presence to (m,) labels and shares of the vote."""
        count_votes = getattr(self.meta, "vote", MetaClustering.vote)
        vote = count_votes(self.nearest(self.factors(omics, present)), self.cluster_votes)
        return vote.labels, vote.confidence

    def nearest(self, patients: Representations) -> Tensor:
        """(R, m) each patient's nearest cluster; -1 for an absent patient."""
        distances = centroid_distances(patients.loadings, self.centroids)
        nearest = distances.masked_fill(~self.occupied.unsqueeze(1), torch.inf).argmin(-1)
        return torch.where(patients.present, nearest, -1)
