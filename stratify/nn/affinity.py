"""Stages that turn each omic's (..., n, n) squared distances and (..., n) presence into a patient graph."""

import math

import torch
from torch import Tensor, nn

from stratify.functional import graphs
from stratify.functional.distances import safe_sqrt
from stratify.nn.kernel import GaussianKernel
from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class NeighbourGraph(Stage):
    """A balanced graph of each patient's nearest neighbours, with distances scaled by the local density."""

    def __init__(self, kernel: nn.Module | None = None, n_neighbours: int | None = None) -> None:
        super().__init__()
        self.kernel = GaussianKernel() if kernel is None else kernel
        self.n_neighbours = n_neighbours

    def forward(self, squared_distances: Tensor, present: Tensor) -> Tensor:
        if (
            squared_distances.shape[:-1] == present.shape
            and present.ndim == 2
            and present.shape[-1] > graphs.BATCHED_SIZE
        ):
            return torch.stack(list(map(self._graph, squared_distances, present)))
        return self._graph(squared_distances, present)

    def _graph(self, squared_distances: Tensor, present: Tensor) -> Tensor:
        count = self.n_neighbours or graphs.neighbour_count(present.shape[-1])
        pairs = graphs.comparable_pairs(present, squared_distances.dtype)
        scales = graphs.local_scales(squared_distances, count, pairs)
        affinities = self.kernel(graphs.scale_both_sides(squared_distances, 1 / scales))
        # The floor keeps a far outlier, whose affinities all underflow, in the graph.
        nearest = graphs.sum_to_one(graphs.keep_largest(affinities.clamp_min(1e-20).mul_(pairs), count))
        return graphs.balance(nearest + nearest.mT)


@storable
class DenseAffinity(Stage):
    """The kernel of squared distances that were min-max scaled to 0..10, as in the iCluF authors' program."""

    def __init__(self, kernel: nn.Module | None = None) -> None:
        super().__init__()
        self.kernel = GaussianKernel(7.5) if kernel is None else kernel

    def forward(self, squared_distances: Tensor, present: Tensor) -> Tensor:
        pairs = present.unsqueeze(-1) & present.unsqueeze(-2)
        return self.kernel(10 * graphs.min_max(squared_distances * pairs)) * pairs


@storable
class DensityAffinity(Stage):
    """SNF's affinity: the normal density of a distance, with a width set by both patients' neighbourhoods.

    NEMO passes `squared=True`, and so takes the density of the squared distance.
    """

    def __init__(self, n_neighbours: int = 20, width: float = 0.5, *, squared: bool = False) -> None:
        super().__init__()
        self.n_neighbours = n_neighbours
        self.width = width
        self.squared = squared

    def forward(self, squared_distances: Tensor, present: Tensor) -> Tensor:
        distances = squared_distances if self.squared else safe_sqrt(squared_distances)
        pairs = graphs.comparable_pairs(present, distances.dtype)
        scales = graphs.local_scales(distances.square(), self.n_neighbours, pairs)
        deviation = self.width * (scales.unsqueeze(-1) + scales.unsqueeze(-2) + distances) / 3
        density = torch.exp(-0.5 * (distances / deviation).square()) / (deviation * math.sqrt(2 * math.pi))
        return density * (pairs + torch.diag_embed(present.to(pairs.dtype)))
