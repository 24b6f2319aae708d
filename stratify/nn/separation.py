"""How many subtypes a graph of patients holds."""

import torch
from torch import Tensor

from stratify.functional.graphs import sum_to_one
from stratify.nn.kmeans import KMeans
from stratify.nn.spectral import DIFFUSION_TIME, SpectralEmbedding
from stratify.nn.stage import Stage
from stratify.storable import storable

_EIGENGAP_SHARE = 0.75


@storable
class Separation(Stage):
    """How well K subtypes divide a graph: the modularity of its spectral clusters, plus part of its eigengap.

    The modularity is the share of the edges' weight that lies within subtypes, less the share that chance gives.
    Alone it would halve a large, uniform group; the eigengap rewards a K that has no good split to follow.
    """

    def __init__(self, first_weight: float = 1) -> None:
        super().__init__()
        self.first_weight = first_weight

    def forward(self, graph: Tensor, ks: Tensor) -> Tensor:
        """Map an (n, n) graph and (C,) values of K to (C,) scores."""
        spectrum = SpectralEmbedding(tolerance=1e-3).spectrum(graph, int(ks.max()) + 1)
        points = spectrum.points(ks, DIFFUSION_TIME, self.first_weight)
        # Fixed draws, so that the choice of K does not vary with a seed.
        members = KMeans()(points, ks, generator=torch.Generator().manual_seed(0)).memberships.transpose(0, 1)
        neighbours = (sum_to_one(graph) @ members.flatten(1)).view_as(members)
        modularity = ((members * neighbours).mean(0) - members.mean(0).square()).sum(-1)
        return modularity - _EIGENGAP_SHARE * spectrum.values.diff()[ks - 1]
