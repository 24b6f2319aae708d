"""The usual tools, built from the same stages: SNF, NEMO, k-means and consensus clustering."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.functional.distances import gram, squared_distances
from stratify.functional.eigen import principal_components
from stratify.functional.graphs import reciprocal
from stratify.functional.kmeans import kmeans
from stratify.functional.sampling import fork, subsample_masks
from stratify.functional.scores import indicators, silhouette_samples
from stratify.methods.subtyping.graph import (
    FINAL_STARTS,
    Partition,
    eigengaps,
    graph_clustering,
    largest_auto_k,
    spectral_partitions,
)
from stratify.methods.subtyping.subtyper import Clustering, PlainSubtyper
from stratify.nn.affinity import DensityAffinity
from stratify.nn.diffusion import CrossDiffusion, NeighbourAverage
from stratify.nn.view import Views, fit_views

_RESAMPLED_SHARE = 0.8
_RESAMPLES = 50
_RESAMPLED_COMPONENTS = 100  # each resample holds its own copy of the points


class _Baseline(PlainSubtyper):
    """All baselines work on z-scored features."""

    def _cluster(
        self, prepared: Prepared, k: int | None, others: Sequence[int], generator: torch.Generator
    ) -> Clustering:
        views = fit_views(list(prepared.omics.values()), prepared.present, standardize=True)
        candidates = range(2, largest_auto_k(prepared) + 1) if k is None else [k]
        partitions, scores = self._partitions(views, candidates, others, generator)
        chosen = self._best(scores) if k is None else k
        partitions = {count: partitions[count] for count in [chosen, *others]}
        return graph_clustering(chosen, partitions, views, k_scores=scores if k is None else None)

    def _partitions(
        self, views: Views, candidates: Sequence[int], others: Sequence[int], generator: torch.Generator
    ) -> tuple[dict[int, Partition], pd.Series]:
        """Scores of the candidate values of K, and the partitions at the best of them and at the others."""
        raise NotImplementedError

    def _best(self, scores: pd.Series) -> int:
        return int(scores.idxmax())


class SNF(_Baseline):
    """Similarity network fusion (Wang et al. 2014), as SNFtool computes it. K is chosen by eigengap."""

    def _partitions(
        self, views: Views, candidates: Sequence[int], others: Sequence[int], generator: torch.Generator
    ) -> tuple[dict[int, Partition], pd.Series]:
        fused = CrossDiffusion()(DensityAffinity()(views.distances, views.present), views.present)
        # Half of each row is on the diagonal, which only compresses the eigenvalues and slows the solver.
        partitions, scores = _spectral(fused - torch.diag(fused.diagonal()), candidates, others, generator)
        return {k: partition._replace(similarity=fused) for k, partition in partitions.items()}, scores


class NEMO(_Baseline):
    """Neighbourhood-based multi-omics clustering (Rappoport and Shamir 2019). K maximises K x eigengap."""

    def _partitions(
        self, views: Views, candidates: Sequence[int], others: Sequence[int], generator: torch.Generator
    ) -> tuple[dict[int, Partition], pd.Series]:
        count = max(2, round(views.present.shape[-1] / 6))
        affinities = DensityAffinity(count, squared=True)(views.distances, views.present)
        fused = NeighbourAverage(count)(affinities, views.present)
        return _spectral(fused, candidates, others, generator, favour_fine=True)


class ConcatenatedKMeans(_Baseline):
    """k-means on all omics side by side; an absent omic counts as average. K maximises the silhouette."""

    def _partitions(
        self, views: Views, candidates: Sequence[int], others: Sequence[int], generator: torch.Generator
    ) -> tuple[dict[int, Partition], pd.Series]:
        points, ks = _principal_components(views), sorted({*candidates, *others})
        labels = kmeans(
            points, torch.tensor(ks, device="cpu"), generator=generator, n_starts=FINAL_STARTS
        ).labels
        distances = squared_distances(points)
        similarity = torch.exp(-distances / distances.mean())
        scores = pd.Series(
            silhouette_samples(distances.sqrt(), labels).mean(-1).tolist(), ks, name="silhouette"
        )
        return {k: Partition(labels[i], similarity, points[:, :k]) for i, k in enumerate(ks)}, scores[
            list(candidates)
        ]


class ConsensusClustering(_Baseline):
    """Consensus of k-means over resampled patients (Monti et al. 2003).

    K maximises the share of pairs that are nearly always or nearly never together.
    """

    def _partitions(
        self, views: Views, candidates: Sequence[int], others: Sequence[int], generator: torch.Generator
    ) -> tuple[dict[int, Partition], pd.Series]:
        points = _principal_components(views)[:, :_RESAMPLED_COMPONENTS]
        sampled = subsample_masks(len(points), _RESAMPLED_SHARE, _RESAMPLES, generator).to(points)
        partitions: dict[int, Partition] = {}
        scores = {}
        for k in sorted({*candidates, *others}):  # one K at a time bounds the memory
            labels = kmeans(points, k, generator=fork(generator), n_starts=3, weights=sampled).labels
            members = (indicators(labels, k) * sampled.unsqueeze(-1)).transpose(0, 1).flatten(1)
            consensus = gram(members) * reciprocal(gram(sampled.T))
            partitions |= spectral_partitions(consensus, [k], fork(generator))
            scores[k] = float(((consensus < 0.1) | (consensus > 0.9)).float().mean())
        return partitions, pd.Series(scores, name="unambiguous pairs")[list(candidates)]

    def _best(self, scores: pd.Series) -> int:
        """The largest of equals: merging two clear clusters can be just as unambiguous as keeping them."""
        return int(scores[::-1].idxmax())


def _spectral(
    fused: Tensor,
    candidates: Sequence[int],
    others: Sequence[int],
    generator: torch.Generator,
    *,
    favour_fine: bool = False,
) -> tuple[dict[int, Partition], pd.Series]:
    scores = eigengaps(fused, max(candidates)) if len(candidates) > 1 else pd.Series(1.0, candidates)
    if favour_fine:
        scores = (scores * scores.index).rename("K x eigengap")
    return spectral_partitions(fused, list(dict.fromkeys([int(scores.idxmax()), *others])), generator), scores


def _principal_components(views: Views) -> Tensor:
    """(n, d) points with the distances of the concatenated omics, the most variable direction first."""
    masked = [rows * has.unsqueeze(-1) for rows, has in zip(views.points, views.present, strict=True)]
    return principal_components(torch.cat(masked, 1))
