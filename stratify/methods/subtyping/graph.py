"""Spectral clustering of a graph of patients, and the choice of K by its eigengap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from stratify.methods.subtyping.clustering import Clustering
from stratify.nn.kmeans import KMeans
from stratify.nn.spectral import SpectralEmbedding

FINAL_STARTS = 30


class Partition(NamedTuple):
    """The result at one K."""

    labels: Tensor  # (n,)
    similarity: Tensor  # (n, n)
    embedding: Tensor  # (n, K)


def eigengaps(graph: Tensor, largest: int) -> pd.Series:
    """For K = 2..largest, the drop from the K-th eigenvalue of the normalised (n, n) graph to the next."""
    values = SpectralEmbedding(tolerance=1e-3).spectrum(graph, largest + 1).values
    return pd.Series(
        (values[1:-1] - values[2:]).tolist(), pd.RangeIndex(2, largest + 1, name="k"), name="eigengap"
    )


def spectral_partitions(
    similarity: Tensor, ks: Sequence[int], generator: torch.Generator
) -> dict[int, Partition]:
    """Spectral clustering of an (n, n) similarity at each K."""
    counts = torch.tensor(ks, device="cpu")
    points = SpectralEmbedding()(similarity, counts)
    return partitions_by_k(
        ks, KMeans(FINAL_STARTS)(points, counts, generator=generator).labels, similarity, points
    )


def partitions_by_k(
    ks: Sequence[int], labels: Tensor, similarity: Tensor, points: Tensor
) -> dict[int, Partition]:
    """Split results that have K as a batch dimension. One (n, n) similarity may serve every K."""
    similarity = similarity.expand(len(ks), -1, -1)
    return {k: Partition(labels[i], similarity[i], points[i, :, :k]) for i, k in enumerate(ks)}


def clustering_of(k: int, partitions: dict[int, Partition], **details: Any) -> Clustering:
    """The labels at every K, with the similarity and embedding of the chosen one."""
    labels = {count: partition.labels for count, partition in partitions.items()}
    return Clustering(
        labels, k, similarity=partitions[k].similarity, embedding=partitions[k].embedding, **details
    )
