"""Steps shared by the methods that cluster a graph of patients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from stratify.data.prepared import Prepared
from stratify.methods.subtyper import MAX_AUTO_K, Clustering, distinct_patients
from stratify.nn.kmeans import KMeans
from stratify.nn.spectral import SpectralEmbedding
from stratify.nn.view import Views
from stratify.nn.vote import NeighbourVote

FINAL_STARTS = 30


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


def fork(generator: torch.Generator) -> torch.Generator:
    """A generator that will draw what this one would."""
    return torch.Generator().set_state(generator.get_state())
