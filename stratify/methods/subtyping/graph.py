"""Steps shared by the methods that cluster a graph of patients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.functional.distances import squared_distances
from stratify.functional.sampling import fork
from stratify.functional.scores import silhouette_samples
from stratify.methods.subtyping.profiles import distinct_patients
from stratify.methods.subtyping.subtyper import MAX_AUTO_K, Clustering
from stratify.nn.fusion import MessagePassingFusion, mean_graph
from stratify.nn.kmeans import KMeans
from stratify.nn.spectral import SpectralEmbedding
from stratify.nn.view import Views
from stratify.nn.vote import NeighbourVote

FINAL_STARTS = 30
DIFFUSION_TIME = 1.5  # the last eigenvectors change most between samples of patients, so they count for less
_BATCH_ENTRIES = 2**21  # more values of K at once than this allows would fall out of a CPU's cache


class Partition(NamedTuple):
    """The result at one K."""

    labels: Tensor  # (n,)
    similarity: Tensor  # (n, n)
    embedding: Tensor  # (n, K)
    silhouette_by_iteration: list[float] | None = None


def largest_auto_k(prepared: Prepared) -> int:
    """The search for K stops where subtypes would average fewer than three distinct patients."""
    return max(2, min(MAX_AUTO_K, distinct_patients(prepared) // 3))


def eigengaps(graph: Tensor, largest: int) -> pd.Series:
    """For K = 2..largest, the drop from the K-th eigenvalue of the normalised (n, n) graph to the next."""
    values = SpectralEmbedding(tolerance=1e-3).spectrum(graph, largest + 1).values
    return pd.Series(
        (values[1:-1] - values[2:]).tolist(), pd.RangeIndex(2, largest + 1, name="k"), name="eigengap"
    )


def spectral_partitions(
    similarity: Tensor,
    ks: Sequence[int],
    generator: torch.Generator,
    embedding: SpectralEmbedding | None = None,
    clustering: nn.Module | None = None,
) -> dict[int, Partition]:
    """Spectral clustering at each K, of one (n, n) similarity or of (len(ks), n, n), one for each."""
    counts = torch.tensor(ks, device="cpu")
    points = (embedding or SpectralEmbedding())(similarity, counts)
    labels = (clustering or KMeans(FINAL_STARTS))(points, counts, generator=generator).labels
    similarity = similarity.expand(len(ks), -1, -1)
    return {k: Partition(labels[i], similarity[i], points[i, :, :k]) for i, k in enumerate(ks)}


def fused_partitions(
    fusion: MessagePassingFusion,
    graphs: Tensor,
    present: Tensor,
    ks: Sequence[int],
    generator: torch.Generator,
    *,
    weights: Tensor | None = None,
    track: bool = False,
    diffusion_time: float = DIFFUSION_TIME,
) -> dict[int, Partition]:
    """Fuse (V, n, n) graphs and cluster the result, at each K. `track` follows the first K's silhouette."""
    embedding = SpectralEmbedding(
        multiply_by_degree=fusion.original, diffusion_time=0 if fusion.original else diffusion_time
    )
    head = fusion.clustering if type(fusion.clustering) is not KMeans else None
    size = max(1, _BATCH_ENTRIES * (1 if graphs.is_cpu else 64) // graphs.numel())
    partitions: dict[int, Partition] = {}
    for first in range(0, len(ks), size):
        batch = ks[first : first + size]
        states = fusion.iterate(
            graphs,
            torch.tensor(batch, device="cpu"),
            generator=fork(generator),
            present=present,
            weights=weights,
        )
        follow = fusion.original or (track and first == 0)
        silhouettes: dict[int, list[float]] = {k: [] for k in batch}
        for iteration, state in enumerate(states):
            if not follow and iteration < fusion.n_iterations:
                continue
            found = spectral_partitions(
                mean_graph(state, present, weights), batch, fork(generator), embedding, head
            )
            for k, partition in found.items():
                if follow:
                    distances = squared_distances(partition.embedding).sqrt()
                    silhouettes[k].append(float(silhouette_samples(distances, partition.labels).mean()))
                if not fusion.original or silhouettes[k][-1] > max(silhouettes[k][:-1], default=-2):
                    partitions[k] = partition._replace(silhouette_by_iteration=silhouettes[k] or None)
    return partitions


def graph_clustering(
    k: int, partitions: dict[int, Partition], views: Views, view_weights: Tensor | None = None, **details: Any
) -> Clustering:
    """The result of a graph method, with the vote that assigns new patients."""
    labels, similarity, embedding, silhouettes = partitions[k]
    vote = NeighbourVote(views, labels, view_weights)
    return Clustering(
        k=k,
        labels={count: partition.labels for count, partition in partitions.items()},
        confidence=vote.confidence(),
        assigner=vote,
        similarity=similarity,
        embedding=embedding,
        silhouette_by_iteration=silhouettes,
        **details,
    )
