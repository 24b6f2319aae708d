"""The recommended subtyping method."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.functional.eigen import principal_components
from stratify.functional.graphs import neighbour_count
from stratify.methods.subtyping.graph import fused_partitions, graph_clustering, largest_auto_k
from stratify.methods.subtyping.subtyper import Clustering, PlainSubtyper
from stratify.nn.affinity import NeighbourGraph
from stratify.nn.fusion import MessagePassingFusion, mean_graph
from stratify.nn.graph_scores import OmicWeights, SubtypeStability
from stratify.nn.mixture import MixtureRefinement
from stratify.nn.view import View, Views

STABLE = 0.8
_TIE = 0.02
_BINARY_WEIGHT = 0.25  # at full weight, the sharp groups that a few lesions form outvote any continuous omic
_COMPONENTS = 30


class Stratifier(PlainSubtyper):
    """Subtypes from correlation graphs of each omic, fused as in iCluF and sharpened by a mixture model.

    Uninformative omics count for less. `n_clusters="auto"` starts at the most stable K, and goes up for as
    long as every subtype stays stable.
    """

    def _cluster(
        self, prepared: Prepared, k: int | None, others: Sequence[int], generator: torch.Generator
    ) -> Clustering:
        present = prepared.present.T
        binary = [prepared.kinds[name] == "binary" for name in prepared.omics]
        views = _views(prepared, binary)
        graphs = _graphs(views, binary)
        weights = OmicWeights()(graphs, present)
        if not all(binary):
            weights = weights * weights.new_tensor([_BINARY_WEIGHT if flag else 1 for flag in binary])
        scores = None
        notes: list[str] = []
        if k is None:
            k, scores, notes = _finest_stable_k(
                mean_graph(graphs, present, weights), largest_auto_k(prepared)
            )

        ks = list(dict.fromkeys([k, *others]))
        partitions = fused_partitions(
            MessagePassingFusion(), graphs, present, ks, generator, weights=weights, diffusion_time=0
        )
        last_views = dict(zip(views.omics, views.points, strict=True))
        features = [
            values if binary[omic] else _leading_components(last_views[omic], present[omic])
            for omic, values in enumerate(prepared.omics.values())
        ]
        for count, found in partitions.items():
            labels = MixtureRefinement()(
                found.labels, found.similarity, features, binary, weights[:, None] * present
            )
            partitions[count] = found._replace(labels=labels)

        view_weights = torch.stack([weights[omic] / views.omics.count(omic) for omic in views.omics])
        shares = weights / weights.sum()
        return graph_clustering(
            k, partitions, views, view_weights, k_scores=scores, omic_weights=shares, notes=notes
        )


def _views(prepared: Prepared, binary: list[bool]) -> Views:
    """A continuous omic is seen twice, with its patients centred and with its features z-scored."""
    values = list(prepared.omics.values())
    modules: list[nn.Module] = []
    omics = []
    for omic, is_binary in enumerate(binary):
        settings: list[dict[str, bool]] = (
            [{}] if is_binary else [{"centre_patients": True}, {"standardize": True}]
        )
        # With a handful of features, a direction alone says too little about a patient.
        unit = values[omic].shape[1] >= 10
        modules += [
            View(unit=unit, **options).fit(values[omic], prepared.present[:, omic]) for options in settings
        ]
        omics += [omic] * len(settings)
    return Views.of(modules, omics, values, prepared.present)


def _graphs(views: Views, binary: list[bool]) -> Tensor:
    """(V, n, n) graphs, each the mean over an omic's views."""
    n = views.present.shape[-1]
    graphs = []
    for omic, is_binary in enumerate(binary):
        # Patients with the same few lesions would fill small neighbourhoods and split the graph into cliques.
        count = min(max(n // 10, 10), 50) if is_binary else min(max(n // 40, 10), 20)
        own = [view for view, source in enumerate(views.omics) if source == omic]
        stage = NeighbourGraph(n_neighbours=count if n >= 60 else neighbour_count(n))
        graphs.append(stage(views.distances[own], views.present[own]).mean(0))
    return torch.stack(graphs)


def _finest_stable_k(graph: Tensor, largest: int) -> tuple[int, pd.Series, list[str]]:
    stability = SubtypeStability()(graph, torch.arange(2, largest + 1, device="cpu"))
    scores = pd.Series(
        stability.tolist(), pd.RangeIndex(2, largest + 1, name="k"), name="lowest subtype stability"
    )
    k = int(scores.index[scores >= scores.max() - _TIE].max())
    if scores[k] < STABLE:
        return (
            k,
            scores,
            [f"No K from 2 to {largest} gave subtypes that are all stable. K = {k} came closest."],
        )
    while scores.get(k + 1, 0) >= STABLE:
        k += 1
    return k, scores, []


def _leading_components(points: Tensor, present: Tensor) -> Tensor:
    rows = points[present]
    count = max(1, min(_COMPONENTS, len(rows) // 3, points.shape[1]))
    components = points.new_zeros(len(points), count)
    if len(rows):
        components[present] = principal_components(rows - rows.mean(0))[:, :count]
    return components
