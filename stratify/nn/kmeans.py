"""k-means as a stage that gradients pass through."""

from typing import NamedTuple

import torch
from torch import Tensor

from stratify.functional.graphs import reciprocal
from stratify.functional.kmeans import active_clusters, kmeans
from stratify.functional.scores import indicators
from stratify.nn.stage import Stage
from stratify.storable import storable


class Clusters(NamedTuple):
    labels: Tensor  # (..., n)
    memberships: Tensor  # (..., n, K); a row sums to 1, or to 0 for an absent patient
    centroids: Tensor  # (..., K, d)


def cluster_means(memberships: Tensor, points: Tensor) -> Tensor:
    """(..., K, d) means of (..., n, d) points under (..., n, K) memberships."""
    return memberships.mT @ points * reciprocal(memberships.sum(-2)).unsqueeze(-1)


def centroid_distances(points: Tensor, centroids: Tensor) -> Tensor:
    """(..., n, K) squared distances. Differences are exact where a Gram matrix would cancel."""
    return (points.unsqueeze(-2) - centroids.unsqueeze(-3)).square().sum(-1)


@storable
class KMeans(Stage):
    """k-means, hard at `temperature` 0 and otherwise with memberships softmax(-distance^2 / temperature)."""

    def __init__(self, n_starts: int = 10, *, temperature: float = 0.0) -> None:
        super().__init__()
        self.n_starts = n_starts
        self.temperature = temperature

    def forward(
        self,
        points: Tensor,
        n_clusters: int | Tensor,
        *,
        generator: torch.Generator,
        present: Tensor | None = None,
        start: Tensor | None = None,
    ) -> Clusters:
        """Cluster the (..., n) `present` among (..., n, d) points, from (..., n, K) `start` memberships."""
        found = kmeans(
            points,
            n_clusters,
            generator=generator,
            n_starts=self.n_starts,
            weights=present,
            start=None if start is None else cluster_means(start, points),
        )
        counted = 1 if present is None else present.unsqueeze(-1)
        memberships = indicators(found.labels, found.centroids.shape[-2], points.dtype) * counted
        centroids = cluster_means(memberships, points)
        if self.temperature > 0:
            active = active_clusters(n_clusters, points.device).unsqueeze(-2)
            logits = torch.where(
                active, -centroid_distances(points, centroids) / self.temperature, -torch.inf
            )
            memberships = logits.softmax(-1) * counted
            centroids = cluster_means(memberships, points)
        return Clusters(found.labels, memberships, centroids)
