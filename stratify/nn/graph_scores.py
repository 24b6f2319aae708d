"""What patient graphs say about themselves: which omics are informative, and which K are stable."""

import torch
from torch import Tensor

from stratify.functional.graphs import comparable_pairs, reciprocal, scale_both_sides
from stratify.functional.sampling import subsample_masks
from stratify.functional.scores import indicators
from stratify.nn.kmeans import KMeans
from stratify.nn.spectral import SpectralEmbedding
from stratify.nn.stage import Stage
from stratify.storable import storable

_CLEAR_STRUCTURE = 0.2  # a second eigenvalue this far above a random graph's earns the full weight
_CLEAR_AGREEMENT = 0.3  # so does this share of the best omic's agreement with another
_LEAST_WEIGHT = 0.01  # patients who have no other omic still need this one
_BATCH_ENTRIES = 2**22


@storable
class OmicWeights(Stage):
    """Weights in 0..1. An omic loses weight if its graph looks random, or is unrelated to all the others."""

    def forward(self, graphs: Tensor, present: Tensor) -> Tensor:
        """Map balanced (V, n, n) graphs with (V, n) presence to (V,) weights."""
        second = SpectralEmbedding(tolerance=1e-3).spectrum(graphs, 2).values[:, 1]
        # The eigenvalues of a random graph with these weights end at twice the root of a row's sum of squares.
        random_edge = 2 * (graphs.square().sum((-1, -2)) / present.sum(-1).clamp_min(1)).sqrt()
        weights = ((second - random_edge) / _CLEAR_STRUCTURE).clamp(_LEAST_WEIGHT, 1)
        if len(graphs) > 2:  # of two that disagree, neither is known to be the odd one
            agreement = _agreement(graphs, present).amax(-1).clamp_min(1e-6)
            weights = weights * (agreement / (_CLEAR_AGREEMENT * agreement.max())).clamp(max=1)
        return (weights / weights.max()).clamp_min(_LEAST_WEIGHT)


def _agreement(graphs: Tensor, present: Tensor) -> Tensor:
    """(V, V) correlations between the omics' two-step similarities, with 0 on the diagonal."""
    pairs = comparable_pairs(present, graphs.dtype).flatten(1)
    steps = (graphs @ graphs).flatten(1) * pairs
    steps = steps - pairs * (steps.sum(-1) * reciprocal(pairs.sum(-1))).unsqueeze(-1)
    squares = steps.square() @ pairs.T
    return (steps @ steps.T * reciprocal((squares * squares.T).sqrt())).fill_diagonal_(0)


@storable
class SubtypeStability(Stage):
    """For each K, how well the least stable subtype survives when a fifth of the patients leave the graph.

    The score is that subtype's mean Jaccard index with its best match in each subsample.
    """

    def __init__(self, n_subsamples: int = 25) -> None:
        super().__init__()
        self.n_subsamples = n_subsamples

    def forward(self, graph: Tensor, ks: Tensor) -> Tensor:
        """Map an (n, n) graph and (C,) values of K to (C,) scores."""
        # One fixed design of subsamples, so that the choice of K does not vary with a seed.
        generator = torch.Generator().manual_seed(0)
        embedding, largest = SpectralEmbedding(tolerance=2e-3), int(ks.max())
        whole = embedding.spectrum(graph, largest)
        subtypes = KMeans(20)(whole.points(ks), ks, generator=generator).memberships.unsqueeze(1)

        kept = subsample_masks(len(graph), 0.8, self.n_subsamples, generator).to(graph)
        batches = kept.split(max(1, _BATCH_ENTRIES // graph.numel()))
        spectra = [
            embedding.spectrum(scale_both_sides(graph, rows), largest, whole.basis) for rows in batches
        ]
        points = torch.cat([spectrum.points(ks.unsqueeze(-1)) for spectrum in spectra], 1)
        labels = KMeans(3)(points, ks.unsqueeze(-1), generator=generator, present=kept).labels

        before, after = (
            subtypes * kept.unsqueeze(-1),
            indicators(labels, largest, graph.dtype) * kept.unsqueeze(-1),
        )
        common = before.mT @ after
        union = before.sum(-2).unsqueeze(-1) + after.sum(-2).unsqueeze(-2) - common
        jaccard = (common / union.clamp_min(1)).amax(-1).mean(1)
        return torch.where(subtypes.squeeze(1).sum(-2) > 0, jaccard, 1).amin(-1)
