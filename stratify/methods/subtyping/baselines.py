"""The usual tools, built from the same stages: SNF, NEMO, k-means and consensus clustering."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.functional.distances import gram, squared_distances
from stratify.functional.eigen import principal_components
from stratify.functional.graphs import reciprocal
from stratify.functional.kmeans import kmeans
from stratify.functional.sampling import fork, subsample_masks
from stratify.functional.scores import indicators, silhouette_samples
from stratify.methods.citations import CONSENSUS_PAPER, NEMO_PAPER, SNF_PAPER
from stratify.methods.subtyping.clustering import Clustering, ValuesOfK
from stratify.methods.subtyping.graph import (
    FINAL_STARTS,
    Partition,
    clustering_of,
    eigengaps,
    spectral_partitions,
)
from stratify.methods.subtyping.subtyper import Subtyper
from stratify.nn.affinity import DensityAffinity
from stratify.nn.diffusion import CrossDiffusion, NeighbourAverage
from stratify.nn.view import Views, fit_views

_RESAMPLED_SHARE = 0.8
_RESAMPLES = 50
_RESAMPLED_COMPONENTS = 100


class Baseline(Subtyper):
    """A published tool. It sees the values that its program would, wild ones included."""

    def make_preprocessor(self) -> Preprocessor:
        return Preprocessor(adjust=self.adjust, cap_wild=False)


class SNF(Baseline):
    """Similarity network fusion (Wang et al. 2014), as SNFtool computes it. K is chosen by eigengap."""

    description = "similarity network fusion (SNF)"
    citations = (SNF_PAPER,)

    def cluster(self, prepared: Prepared, ks: ValuesOfK, generator: torch.Generator) -> Clustering:
        views = _z_scores(prepared)
        fused = CrossDiffusion()(DensityAffinity()(views.distances, views.present), views.present)
        # Half of each row is on the diagonal, which only compresses the eigenvalues and slows the solver.
        graph = fused - torch.diag(fused.diagonal())
        k, scores = _choose(ks, lambda: eigengaps(graph, max(ks.candidates)))
        partitions = spectral_partitions(graph, ks.after_choosing(k), generator)
        return replace(clustering_of(k, partitions, k_scores=scores, views=views), similarity=fused)


class NEMO(Baseline):
    """Neighbourhood-based multi-omics clustering (Rappoport and Shamir 2019). K maximises K x eigengap."""

    description = "neighbourhood-based multi-omics clustering (NEMO)"
    citations = (NEMO_PAPER,)

    def cluster(self, prepared: Prepared, ks: ValuesOfK, generator: torch.Generator) -> Clustering:
        views, count = _z_scores(prepared), max(2, round(len(prepared.patients) / 6))
        affinities = DensityAffinity(count, squared=True)(views.distances, views.present)
        fused = NeighbourAverage(count)(affinities, views.present)
        k, scores = _choose(
            ks, lambda: (eigengaps(fused, max(ks.candidates)) * ks.candidates).rename("K x eigengap")
        )
        partitions = spectral_partitions(fused, ks.after_choosing(k), generator)
        return clustering_of(k, partitions, k_scores=scores, views=views)


class ConcatenatedKMeans(Baseline):
    """k-means on all omics side by side; an absent omic counts as average. K maximises the silhouette."""

    description = "k-means on the concatenated omics"

    def cluster(self, prepared: Prepared, ks: ValuesOfK, generator: torch.Generator) -> Clustering:
        views = _z_scores(prepared)
        points = _principal_components(views)
        # In one batch, each K would be padded to the largest.
        labels = torch.stack(
            [kmeans(points, k, generator=fork(generator), n_starts=FINAL_STARTS).labels for k in ks]
        )
        distances = squared_distances(points)

        def silhouettes() -> pd.Series:
            widths = silhouette_samples(distances.sqrt(), labels).mean(-1)
            return pd.Series(widths.tolist(), list(ks), name="silhouette")

        k, scores = _choose(ks, silhouettes)
        similarity = torch.exp(-distances / distances.mean())
        by_k = dict(zip(ks, labels, strict=True))
        return Clustering(by_k, k, scores, views=views, similarity=similarity, embedding=points[:, :k])


class ConsensusClustering(Baseline):
    """Consensus of k-means over resampled patients (Monti et al. 2003).

    K maximises the share of pairs that are nearly always or nearly never together.
    """

    description = "consensus clustering"
    citations = (CONSENSUS_PAPER,)

    def cluster(self, prepared: Prepared, ks: ValuesOfK, generator: torch.Generator) -> Clustering:
        views = _z_scores(prepared)
        points = _principal_components(views)[:, :_RESAMPLED_COMPONENTS]
        sampled = subsample_masks(len(points), _RESAMPLED_SHARE, _RESAMPLES, generator).to(points)
        partitions: dict[int, Partition] = {}
        unambiguous = {}
        for k in ks:  # one K at a time bounds the memory
            labels = kmeans(points, k, generator=fork(generator), n_starts=3, weights=sampled).labels
            members = (indicators(labels, k) * sampled.unsqueeze(-1)).transpose(0, 1).flatten(1)
            consensus = gram(members) * reciprocal(gram(sampled.T))
            partitions |= spectral_partitions(consensus, [k], fork(generator))
            unambiguous[k] = float(((consensus < 0.1) | (consensus > 0.9)).float().mean())
        _, scores = _choose(ks, lambda: pd.Series(unambiguous, name="unambiguous pairs"))
        # The largest of equals: merging two clear clusters can be just as unambiguous as keeping them.
        k = max(reversed(ks.candidates), key=unambiguous.__getitem__)
        return clustering_of(k, partitions, k_scores=scores, views=views)


def _z_scores(prepared: Prepared) -> Views:
    return fit_views(list(prepared.omics.values()), prepared.present, standardize=True)


def _choose(ks: ValuesOfK, score: Callable[[], pd.Series]) -> tuple[int, pd.Series | None]:
    """The given K, or else the candidate with the largest score, with the candidates' scores."""
    if ks.given:
        return ks.given, None
    scores = score().loc[list(ks.candidates)]
    return int(scores.idxmax()), scores


def _principal_components(views: Views) -> Tensor:
    """(n, d) points with the distances of the concatenated omics, the most variable direction first."""
    masked = [rows * has.unsqueeze(-1) for rows, has in zip(views.points, views.present, strict=True)]
    return principal_components(torch.cat(masked, 1))
