"""How a `FusionNetwork` finds subtypes. ICluF, Stratifier and LearnedFusion differ in the network."""

from collections.abc import Sequence
from copy import copy, deepcopy
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.functional.distances import squared_distances
from stratify.functional.sampling import fork
from stratify.functional.scores import silhouette_samples
from stratify.methods.citations import ICLUF_PAPER
from stratify.methods.subtyping.clustering import Clustering, ValuesOfK
from stratify.methods.subtyping.graph import (
    FINAL_STARTS,
    Partition,
    clustering_of,
    eigengaps,
    partitions_by_k,
)
from stratify.methods.subtyping.subtyper import Subtyper
from stratify.nn.fusion import mean_graph
from stratify.nn.kmeans import KMeans
from stratify.nn.network import FusionNetwork, OmicGraphs
from stratify.nn.view import View, views_of

_CPU_BATCH_ENTRIES = 2**21  # the graphs of more values of K at once would fall out of the cache
_GPU_BATCH_ENTRIES = 2**27


class FusionSubtyper(Subtyper):
    """A subclass implements `build_network`, and may choose K in its own way."""

    citations = (ICLUF_PAPER,)
    track_silhouette = False
    weighs_omics = True  # so that the report shows the weights

    def build_network(self, prepared: Prepared) -> FusionNetwork:
        """Hook: the network for these patients and omics, on their device."""
        raise NotImplementedError

    def choose_k(self, connected: OmicGraphs, present: Tensor, largest: int) -> pd.Series:
        """Hook: the score of each K from 2 to at most `largest`, of which the best is taken. `present` is (V, n)."""
        return eigengaps(mean_graph(connected.graphs, present, connected.weights), largest)

    @property
    def keeps_best_iteration(self) -> bool:
        """Whether the result is the iteration with the best silhouette, instead of the last."""
        return False

    def recluster(self, prepared: Prepared, ks: Sequence[int], *, seed: int) -> Tensor:
        refit = copy(self)
        refit.track_silhouette = False  # only the labels are used
        return Subtyper.recluster(refit, prepared, ks, seed=seed)

    def cluster(self, prepared: Prepared, ks: ValuesOfK, generator: torch.Generator) -> Clustering:
        network = self.build_network(prepared)
        connected = connect(network, prepared)
        k, scores = ks.given, None
        if k is None:
            scores = self.choose_k(connected, prepared.present.T, max(ks.candidates))
            k = int(scores.idxmax())

        wanted, partitions, trace = ks.after_choosing(k, scores), dict[int, Partition](), None
        entries = _CPU_BATCH_ENTRIES if connected.graphs.is_cpu else _GPU_BATCH_ENTRIES
        size = max(1, entries // connected.graphs.numel())
        for batch in (wanted[first : first + size] for first in range(0, len(wanted), size)):
            track = self.keeps_best_iteration or (self.track_silhouette and k in batch)
            found, silhouettes = _fuse(
                network, prepared, connected, batch, generator, track, self.keeps_best_iteration
            )
            partitions |= found
            trace = silhouettes.get(k, trace)

        views, _, weights = connected
        return clustering_of(
            k,
            partitions,
            k_scores=scores,
            views=views,
            view_weights=weights,
            omic_weights=weights / weights.sum() if self.weighs_omics else None,
            silhouette_by_iteration=trace,
        )


def connect(network: FusionNetwork, prepared: Prepared) -> OmicGraphs:
    """The omics' graphs. The encoders have been centred on the training patients."""
    omics, plain = list(prepared.omics.values()), [stage for stage in network.encoders if type(stage) is View]
    if len(plain) < len(omics):
        return network.connect(network.encode(omics), prepared.present, centred=True)
    views = views_of(plain, omics, prepared.present)
    return OmicGraphs(views, network.graphs(views.distances, views.present), network.weights)


def final_head(clustering: nn.Module) -> nn.Module:
    """The stage for the last clustering. Plain k-means gets more starts there, since it decides the labels."""
    if type(clustering) is not KMeans:
        return clustering
    head = deepcopy(clustering)
    head.n_starts = FINAL_STARTS
    return head


def _fuse(
    network: FusionNetwork,
    prepared: Prepared,
    connected: OmicGraphs,
    ks: Sequence[int],
    generator: torch.Generator,
    track: bool,
    keep_best: bool,
) -> tuple[dict[int, Partition], dict[int, list[float]]]:
    """The partition at each K and, with `track`, its silhouette at the start and after each iteration."""
    counts = torch.tensor(ks, device="cpu")
    partitions: dict[int, Partition] = {}
    silhouettes: dict[int, list[float]] = {}

    def record(labels: Tensor, similarity: Tensor, points: Tensor) -> None:
        for k, partition in partitions_by_k(ks, labels, similarity, points).items():
            if track:
                distances = squared_distances(partition.embedding).sqrt()
                silhouettes.setdefault(k, []).append(
                    float(silhouette_samples(distances, partition.labels).mean())
                )
            if not keep_best or np.argmax(silhouettes[k]) == len(silhouettes[k]) - 1:
                partitions[k] = partition

    def record_iteration(similarity: Tensor) -> None:
        points, clusters = network.partition(similarity, counts, generator)
        record(clusters.labels, similarity, points)

    # Every batch starts from the same state of the generator.
    run = partial(network, generator=fork(generator), head_generator=generator, connected=connected)
    omics = list(prepared.omics.values())
    fused = run(omics, prepared.present, counts, before_iteration=record_iteration if track else None)
    record(fused.labels, fused.similarity, fused.embedding)
    return partitions, silhouettes
