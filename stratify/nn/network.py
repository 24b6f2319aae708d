"""iCluF as one network, from the omics' features to soft subtypes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stratify.functional.distances import squared_distances
from stratify.nn.affinity import NeighbourGraph
from stratify.nn.fusion import MessagePassingFusion
from stratify.nn.spectral import SpectralEmbedding
from stratify.storable import storable


class Fused(NamedTuple):
    """What the network makes of n patients."""

    points: list[Tensor]  # (n, d) for each omic
    graphs: Tensor  # (V, n, n), before the fusion
    weights: Tensor  # (V,)
    similarity: Tensor  # (n, n), after it
    embedding: Tensor  # (n, K)
    memberships: Tensor  # (n, K); the order of the subtypes is arbitrary


class _OmicKernels(nn.ModuleList):
    def forward(self, squared_distances: Tensor) -> Tensor:
        return torch.stack(
            [kernel(d) for kernel, d in zip(self, squared_distances.unbind(-3), strict=True)], -3
        )


@storable
class FusionNetwork(nn.Module):
    """An encoder, a kernel and a weight for each omic, then fusion, spectral embedding and a clustering head."""

    relevance: Tensor

    def __init__(
        self,
        encoders: Sequence[nn.Module],
        kernels: Sequence[nn.Module],
        fusion: MessagePassingFusion,
        embedding: SpectralEmbedding,
        head: nn.Module,
        n_neighbours: int | None = None,
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.kernels = nn.ModuleList(kernels)
        self.fusion = fusion
        self.embedding = embedding
        self.head = head
        self.n_neighbours = n_neighbours
        zeros = torch.zeros(len(encoders), dtype=torch.float32, device="cpu")
        self.log_weights = nn.Parameter(zeros)
        self.register_buffer("relevance", zeros + 1)

    @property
    def weights(self) -> Tensor:
        """(V,) weights of the omics: their estimated relevance times a trained factor."""
        return self.relevance * self.log_weights.exp()

    def forward(
        self, omics: Sequence[Tensor], present: Tensor, n_clusters: int, *, generator: torch.Generator
    ) -> Fused:
        """Cluster the patients of (n, p) omics with (n, V) presence."""
        return self.fuse(self.encode(omics), present, n_clusters, generator=generator)

    def encode(self, omics: Sequence[Tensor]) -> list[Tensor]:
        """The only step that treats each patient alone, and the only one that may run in half precision."""
        points = [encoder(values) for encoder, values in zip(self.encoders, omics, strict=True)]
        return [rows.to(torch.promote_types(rows.dtype, torch.float32)) for rows in points]

    def fuse(
        self, points: list[Tensor], present: Tensor, n_clusters: int, *, generator: torch.Generator
    ) -> Fused:
        with torch.autocast(present.device.type, enabled=False):
            distances = torch.stack([squared_distances(rows) for rows in points])
            graphs, weights = self.graphs(distances, present.T, range(len(points))), self.weights
            similarity = self.fusion(
                graphs, n_clusters, generator=generator, present=present.T, weights=weights
            )
            embedding = self.embedding(similarity, n_clusters)
            memberships = self.head(embedding, n_clusters, generator=generator).memberships
        return Fused(points, graphs, weights, similarity, embedding, memberships)

    def graphs(self, squared_distances: Tensor, present: Tensor, omics: Sequence[int]) -> Tensor:
        """Graphs from the (W, n, n) distances and (W, n) presence of the omics at these positions."""
        kernels = _OmicKernels(self.kernels[omic] for omic in omics)
        return NeighbourGraph(kernels, self.n_neighbours)(squared_distances, present)
