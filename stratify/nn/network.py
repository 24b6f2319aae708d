"""The wiring that iCluF, Stratifier and the learned fusion share: from the omics' features to subtypes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stratify.functional.distances import squared_distances
from stratify.functional.sampling import fork
from stratify.nn.kmeans import Clusters
from stratify.nn.stage import Stage
from stratify.nn.view import Views
from stratify.storable import storable


class OmicGraphs(NamedTuple):
    """The omics of n patients before the fusion."""

    views: Views
    graphs: Tensor  # (V, n, n)
    weights: Tensor  # (V,)


class Fused(NamedTuple):
    """What the network makes of n patients. A tensor of K adds its dimensions in front of the last four."""

    points: Sequence[Tensor]  # (n, d) for each omic
    graphs: Tensor  # (V, n, n), before the fusion
    weights: Tensor  # (V,)
    similarity: Tensor  # (n, n), after it
    embedding: Tensor  # (n, K)
    memberships: Tensor  # (n, K); the order of the subtypes is arbitrary
    labels: Tensor  # (n,)


@storable
class FusionNetwork(Stage):
    """Encoders, a graph and a weight for each omic, their fusion, a spectral embedding and a clustering head.

    `graph` is one stage for all omics, or a list with one for each.
    """

    relevance: Tensor  # (V,) the part of the omics' weights that is not trained

    def __init__(
        self,
        encoders: Sequence[nn.Module] | nn.ModuleList,
        graph: nn.Module | Sequence[nn.Module],
        fusion: nn.Module,
        embedding: nn.Module,
        head: nn.Module,
    ) -> None:
        super().__init__()
        self.encoders = encoders if isinstance(encoders, nn.ModuleList) else nn.ModuleList(encoders)
        self.graph = graph if isinstance(graph, nn.Module) else nn.ModuleList(graph)
        self.fusion = fusion
        self.embedding = embedding
        self.head = head
        self.relevance = torch.ones(len(encoders), dtype=torch.float32, device="cpu")
        self.log_weights = nn.Parameter(torch.zeros_like(self.relevance))

    @property
    def weights(self) -> Tensor:
        """(V,) weights of the omics: their relevance times a trained factor."""
        return self.relevance * self.log_weights.exp()

    def forward(
        self,
        omics: Sequence[Tensor],
        present: Tensor,
        n_clusters: int | Tensor,
        *,
        generator: torch.Generator,
        head_generator: torch.Generator | None = None,
        connected: OmicGraphs | None = None,
        before_iteration: Callable[[Tensor], None] | None = None,
    ) -> Fused:
        """Cluster the patients of (n, p) omics with (n, V) presence.

        A caller that has chosen K from the graphs, or gathered them from several ranks, passes them as
        `connected`. With a `head_generator`, the head's draws do not depend on how many the fusion made.
        `before_iteration` is called with the mean graph before each of the fusion's iterations.
        """
        views, graphs, weights = connected or self.connect(self.encode(omics), present)
        observer = {"before_iteration": before_iteration} if before_iteration else {}
        with torch.autocast(present.device.type, enabled=False):
            similarity = self.fusion(
                graphs, n_clusters, generator=generator, present=present.T, weights=weights, **observer
            )
            embedding, clusters = self.partition(similarity, n_clusters, head_generator or generator)
        return Fused(
            views.points, graphs, weights, similarity, embedding, clusters.memberships, clusters.labels
        )

    def encode(self, omics: Sequence[Tensor]) -> list[Tensor]:
        """The only step that treats each patient alone, and the only one that may run in half precision."""
        points = [encoder(values) for encoder, values in zip(self.encoders, omics, strict=True)]
        return [rows.to(torch.promote_types(rows.dtype, torch.float32)) for rows in points]

    def connect(self, points: list[Tensor], present: Tensor, *, centred: bool = False) -> OmicGraphs:
        """The graphs of each omic's (n, d) points. `centred` says that they need no centring."""
        with torch.autocast(present.device.type, enabled=False):
            distances = torch.stack([squared_distances(rows, centred=centred) for rows in points])
            views = Views(
                list(self.encoders), list(range(len(points))), points, present.T.contiguous(), distances
            )
            return OmicGraphs(views, self.graphs(distances, views.present), self.weights)

    def graphs(self, squared_distances: Tensor, present: Tensor) -> Tensor:
        """(V, n, n) graphs from the omics' (V, n, n) distances and (V, n) presence."""
        if isinstance(self.graph, nn.ModuleList):
            omics = zip(self.graph, squared_distances, present, strict=True)
            return torch.stack([graph(distances, there) for graph, distances, there in omics])
        return self.graph(squared_distances, present)

    def partition(
        self, similarity: Tensor, n_clusters: int | Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Clusters]:
        """The (..., n, K) embedding of an (..., n, n) similarity, and its clusters."""
        embedding = self.embedding(similarity, n_clusters)
        return embedding, self.head(embedding, n_clusters, generator=fork(generator))
