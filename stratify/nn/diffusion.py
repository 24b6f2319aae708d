"""The fusion steps of SNF and NEMO."""

import torch
from torch import Tensor

from stratify.functional.graphs import Edges, keep_largest, mix_omics, other_omics, propagate, sum_to_one
from stratify.nn.fusion import mean_graph
from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class CrossDiffusion(Stage):
    """Similarity network fusion (Wang et al. 2014), with the normalisation of SNFtool 2.3.1."""

    def __init__(self, n_neighbours: int = 20, n_iterations: int = 20) -> None:
        super().__init__()
        self.n_neighbours = n_neighbours
        self.n_iterations = n_iterations

    def forward(self, affinities: Tensor, present: Tensor) -> Tensor:
        """Fuse (..., V, n, n) affinities into (..., n, n), given (V, n) presence."""
        states = _normalise(affinities, present)
        transitions = sum_to_one(keep_largest(states, self.n_neighbours))
        edges = Edges(transitions)
        mixing = other_omics(states.new_ones(len(present)))
        gaps = None if present.all() else present
        for _ in range(self.n_iterations):
            states = _normalise(propagate(transitions, mix_omics(states, mixing, gaps), edges), present)
        return _normalise(mean_graph(states, present), present.any(0))


def _normalise(matrix: Tensor, present: Tensor) -> Tensor:
    """Half of each row's weight goes to the diagonal, half to the rest; then the matrix is made symmetric."""
    others = matrix.clone()
    others.diagonal(dim1=-2, dim2=-1).zero_()
    halves = sum_to_one(others) / 4
    halves.diagonal(dim1=-2, dim2=-1).copy_(present / 4)
    return halves + halves.mT


@storable
class NeighbourAverage(Stage):
    """NEMO (Rappoport and Shamir 2019): the mean of the omics' relative similarities among neighbours."""

    def __init__(self, n_neighbours: int) -> None:
        super().__init__()
        self.n_neighbours = n_neighbours

    def forward(self, affinities: Tensor, present: Tensor) -> Tensor:
        """Fuse (..., V, n, n) affinities into (..., n, n), given (V, n) presence."""
        relative = sum_to_one(keep_largest(affinities, self.n_neighbours))
        fused = mean_graph(relative + relative.mT, present)
        there = present.to(fused.dtype)
        compared = there.mT @ there > 0
        return torch.where(compared, fused, fused.sum((-1, -2), keepdim=True) / compared.sum())
