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

    points: list[Tensor]  # (n, d) for each view
    graphs: Tensor  # (V, n, n), before the fusion
    weights: Tensor  # (V,)
    similarity: Tensor  # (n, n), after it
    embedding: Tensor  # (n, K)
    memberships: Tensor  # (n, K); the order of the subtypes is arbitrary
    labels: Tensor  # (n,)


@storable
class FusionNetwork(Stage):
    """Encoders, a graph and a weight for each omic, their fusion, a spectral embedding and a clustering head.

    Each encoder gives one view of an omic. `sources` names the omic of each; by default every omic has one.
    `graph` is one stage for all omics, or a list with one for each. An omic's graph is the mean over its views.
    `weighting` maps the (V, n, n) graphs and (V, n) presence to (V,) factors of the omics' weights.
    """

    relevance: Tensor  # (V,) the part of the omics' weights that is not trained

    def __init__(
        self,
        encoders: Sequence[nn.Module] | nn.ModuleList,
        graph: nn.Module | Sequence[nn.Module],
        fusion: nn.Module,
        embedding: nn.Module,
        head: nn.Module,
        *,
        sources: Sequence[int] | None = None,
        weighting: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.encoders = encoders if isinstance(encoders, nn.ModuleList) else nn.ModuleList(encoders)
        self.graph = graph if isinstance(graph, nn.Module) else nn.ModuleList(graph)
        self.fusion = fusion
        self.embedding = embedding
        self.head = head
        self.sources = list(range(len(encoders)) if sources is None else sources)
        self.weighting = weighting
        self.relevance = torch.ones(max(self.sources) + 1, dtype=torch.float32, device="cpu")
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
        points = [encoder(omics[omic]) for encoder, omic in zip(self.encoders, self.sources, strict=True)]
        return [rows.to(torch.promote_types(rows.dtype, torch.float32)) for rows in points]

    def connect(self, points: list[Tensor], present: Tensor, *, centred: bool = False) -> OmicGraphs:
        """The graphs of each view's (n, d) points. `centred` says that they need no centring."""
        with torch.autocast(present.device.type, enabled=False):
            distances = torch.stack([squared_distances(rows, centred=centred) for rows in points])
            views = Views(list(self.encoders), self.sources, points, present.T[self.sources], distances)
            graphs, weights = self.graphs(distances, views.present, self.sources), self.weights
            if self.weighting is not None:
                weights = weights * self.weighting(graphs, present.T)
        return OmicGraphs(views, graphs, weights)

    def graphs(self, squared_distances: Tensor, present: Tensor, sources: Sequence[int]) -> Tensor:
        """(V, n, n) graphs from the (W, n, n) distances and (W, n) presence of views of these omics."""
        views = {omic: [view for view, source in enumerate(sources) if source == omic] for omic in sources}
        if isinstance(self.graph, nn.ModuleList):
            parts = [self.graph[omic](squared_distances[own], present[own]) for omic, own in views.items()]
            return torch.stack([part.mean(0) for part in parts])
        graphs = self.graph(squared_distances, present)
        return (
            graphs
            if len(views) == len(graphs)
            else torch.stack([graphs[own].mean(0) for own in views.values()])
        )

    def partition(
        self, similarity: Tensor, n_clusters: int | Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Clusters]:
        """The (..., n, K) embedding of an (..., n, n) similarity, and its clusters."""
        embedding = self.embedding(similarity, n_clusters)
        return embedding, self.head(embedding, n_clusters, generator=fork(generator))
