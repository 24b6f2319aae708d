"""How many clusters SCFA looks for: in each representation, and in their consensus."""

from statistics import NormalDist

import torch
from torch import Tensor, nn

from stratify.functional.distances import unit_rows
from stratify.functional.kmeans import active_clusters, kmeans
from stratify.functional.scores import adjusted_rand_index, indicators
from stratify.nn.spectral import SpectralEmbedding
from stratify.nn.stage import Stage
from stratify.storable import storable

N_NEIGHBOURS = 7
LARGEST_TRIED = 10
SAMPLE_SIZE = 500
_CPU_BATCH_ENTRIES = (
    2**19
)  # more graphs would fall out of the cache, and all wait for the slowest to converge


@storable
class ClusterCount(Stage):
    """Chooses each representation's K from how tightly spectral clusterings at K = 2..10 fit."""

    def __init__(self, max_k: int = 5, *, n_starts: int = 5, embedding: nn.Module | None = None) -> None:
        super().__init__()
        self.max_k = max_k
        self.n_starts = n_starts
        self.embedding = embedding or SpectralEmbedding(tolerance=1e-3)

    @torch.no_grad()
    def forward(
        self, loadings: Tensor, present: Tensor, n_factors: Tensor, *, generator: torch.Generator
    ) -> Tensor:
        """Map (R, n, k) loadings, (R, n) presence and (R,) factor counts to (R,) numbers of clusters."""
        if present.shape[1] > SAMPLE_SIZE:
            priority = torch.rand(present.shape, generator=generator, device="cpu").to(loadings)
            sample = (priority + present).topk(SAMPLE_SIZE).indices
            loadings, present = loadings.take_along_dim(sample.unsqueeze(-1), 1), present.gather(1, sample)
        tried = range(2, max(min(LARGEST_TRIED, present.shape[1] - 1), 3) + 1)
        sizes = torch.tensor(tried, device=loadings.device)
        size = max(1, _CPU_BATCH_ENTRIES // present.shape[1] ** 2) if loadings.is_cpu else len(loadings)
        batches = zip(*(part.split(size) for part in (loadings, present, n_factors)), strict=True)
        graphs = (_neighbour_graph(*batch) for batch in batches)
        points = torch.cat([self.embedding(graph, sizes.cpu().unsqueeze(-1)) for graph in graphs], 1)

        # One k-means over all K, each padded to the largest, would nearly triple the work.
        within = torch.stack(
            [self._within(x[..., :k], present, generator) for k, x in zip(tried, points, strict=True)], 1
        )
        tightest = sizes[(within / sizes).argmin(1)]
        steepest = sizes[1:][(within[:, 1:] / within[:, :-1]).argmax(1)]
        return ((tightest + steepest + 1) // 2).clamp(max=self.max_k)

    def _within(self, points: Tensor, present: Tensor, generator: torch.Generator) -> Tensor:
        """The within-cluster sum of squares, with columns standardised so that each adds 1 to the total."""
        mask = present.unsqueeze(-1)
        centred = (points - points.sum(1, keepdim=True) / mask.sum(1, keepdim=True)) * mask
        k = points.shape[-1]
        found = kmeans(
            unit_rows(centred.mT).mT, k, generator=generator, n_starts=self.n_starts, weights=present
        )
        return found.inertia.clamp(min=1e-5)  # a smaller sum is only rounding error


def _neighbour_graph(loadings: Tensor, present: Tensor, n_factors: Tensor) -> Tensor:
    """Locally scaled affinities between neighbours, by the correlation of their loadings."""
    used = active_clusters(n_factors, loadings.device).unsqueeze(1)
    loadings = loadings[..., : used.shape[-1]]
    rows = unit_rows((loadings - loadings.sum(-1, keepdim=True) / n_factors[:, None, None]) * used)
    distances = (1 - rows @ rows.mT).clamp_(min=1e-6)
    apart = ~(present.unsqueeze(1) & present.unsqueeze(2))
    apart.diagonal(dim1=1, dim2=2).fill_(True)
    m = min(N_NEIGHBOURS, present.shape[1] - 1)
    nearest, neighbours = distances.masked_fill(apart, torch.inf).topk(m, largest=False)
    linked = nearest.isfinite()
    nearest = torch.where(linked, nearest, 1e-6)
    scales = nearest.amax(-1)
    products = scales.unsqueeze(-1) * scales.gather(1, neighbours.flatten(1)).view_as(neighbours)
    quantile = NormalDist().inv_cdf(1 / (2 * m + 2))
    weights = torch.exp(-0.5 * (quantile * nearest.square() / products).square()) * linked
    graph = distances.zero_().scatter_(2, neighbours, weights)
    return torch.maximum(graph, graph.mT)


def consensus_cluster_count(labels: Tensor, counts: Tensor, *, generator: torch.Generator) -> int:
    """One more than the mean K of the group that agrees best among (R, n) clusterings; absent is -1."""
    if len(labels) < 2:
        return int(counts[0]) + 1
    present = (labels >= 0).float()
    agreement = adjusted_rand_index(labels.unsqueeze(1), labels) * (present @ present.mT > 1)
    diagonal = agreement.diagonal()
    diagonal.copy_((agreement.sum(1) - diagonal) / (len(labels) - 1))
    for n_groups in range(1 if agreement.min() >= 0.7 else 2, min(4, len(labels)) + 1):
        groups = kmeans(agreement, n_groups, generator=generator).labels
        members = indicators(groups, n_groups, agreement.dtype).mT
        sizes = members.sum(1)
        within = torch.where(sizes > 1, ((members @ agreement) * members).sum(1) / sizes.square(), -1)
        if within.max() > 0.8:
            break
    best = members[within.argmax()].bool()
    return int(counts[best].sum()) // int(best.sum()) + 1
