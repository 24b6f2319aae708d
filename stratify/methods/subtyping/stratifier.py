"""The recommended subtyping method."""

import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.functional.eigen import principal_components
from stratify.functional.graphs import neighbour_count
from stratify.methods.subtyping.fusion import FusionSubtyper, final_head
from stratify.methods.subtyping.graph import Partition
from stratify.nn.affinity import NeighbourGraph
from stratify.nn.fusion import MessagePassingFusion, mean_graph
from stratify.nn.graph_scores import OmicWeights, SubtypeStability
from stratify.nn.mixture import MixtureRefinement
from stratify.nn.network import FusionNetwork, OmicGraphs
from stratify.nn.spectral import SpectralEmbedding
from stratify.nn.view import View

STABLE = 0.8
_TIE = 0.02  # stabilities this close count as equal, and the larger K wins
_BINARY_WEIGHT = 0.25  # at full weight, the sharp groups that a few lesions form outvote any continuous omic
_COMPONENTS = 30


class Stratifier(FusionSubtyper):
    """Subtypes from correlation graphs of each omic, fused as in iCluF and sharpened by a mixture model.

    Uninformative omics count for less. `n_clusters="auto"` starts at the most stable K, and goes up for as
    long as every subtype stays stable.
    """

    description = (
        "stratify's default method (Stratifier), which weights the omics' nearest-neighbour graphs of patients "
        "by their structure, fuses them, and refines their spectral clusters with a mixture model, the fusion "
        "being that of iCluF"
    )

    def build_network(self, prepared: Prepared) -> FusionNetwork:
        binary, views, sources = _binary_omics(prepared), [], []
        for omic, values in enumerate(prepared.omics.values()):
            for view in _views(values.shape[1], binary[omic]):
                views.append(view.fit(values, prepared.present[:, omic]))
                sources.append(omic)
        graphs = [NeighbourGraph(n_neighbours=_neighbours(len(prepared.patients), flag)) for flag in binary]
        fusion = MessagePassingFusion()
        head = final_head(fusion.clustering)
        network = FusionNetwork(
            views, graphs, fusion, SpectralEmbedding(), head, sources=sources, weighting=OmicWeights()
        )
        if not all(binary):
            network.relevance[binary] = _BINARY_WEIGHT
        return network.to(prepared.present.device)

    def choose_k(
        self, connected: OmicGraphs, present: Tensor, largest: int
    ) -> tuple[int, pd.Series, list[str]]:
        graph, ks = (
            mean_graph(connected.graphs, present, connected.weights),
            pd.RangeIndex(2, largest + 1, name="k"),
        )
        stability = SubtypeStability()(graph, torch.tensor(ks, device="cpu"))
        scores = pd.Series(stability.tolist(), ks, name="lowest subtype stability")
        k = int(ks[scores >= scores.max() - _TIE].max())
        if scores[k] < STABLE:
            note = f"No K from 2 to {largest} gave subtypes that are all stable. K = {k} came closest."
            return k, scores, [note]
        while scores.get(k + 1, 0) >= STABLE:
            k += 1
        return k, scores, []

    def refine(
        self, partitions: dict[int, Partition], prepared: Prepared, connected: OmicGraphs
    ) -> dict[int, Partition]:
        binary, present = _binary_omics(prepared), prepared.present.T
        z_scores = dict(
            zip(connected.views.omics, connected.views.points, strict=True)
        )  # each omic's last view
        features = [
            values if binary[omic] else _leading_components(z_scores[omic], present[omic])
            for omic, values in enumerate(prepared.omics.values())
        ]
        mixture, weights = MixtureRefinement(), connected.weights[:, None] * present
        return {
            k: found._replace(labels=mixture(found.labels, found.similarity, features, binary, weights))
            for k, found in partitions.items()
        }


def _binary_omics(prepared: Prepared) -> list[bool]:
    return [prepared.kinds[name] == "binary" for name in prepared.omics]


def _views(n_features: int, is_binary: bool) -> list[View]:
    """A continuous omic is seen twice, with its patients centred and with its features z-scored."""
    unit = n_features >= 10  # with fewer, the direction of a profile alone says too little about a patient
    if is_binary:
        return [View(unit=unit)]
    return [View(centre_patients=True, unit=unit), View(standardize=True, unit=unit)]


def _neighbours(n_patients: int, is_binary: bool) -> int:
    if n_patients < 60:
        return neighbour_count(n_patients)
    # Patients with the same few lesions would fill small neighbourhoods and split the graph into cliques.
    return min(max(n_patients // 10, 10), 50) if is_binary else min(max(n_patients // 40, 10), 20)


def _leading_components(points: Tensor, present: Tensor) -> Tensor:
    rows = points[present]
    count = max(1, min(_COMPONENTS, len(rows) // 3, points.shape[1]))
    components = points.new_zeros(len(points), count)
    if len(rows):
        components[present] = principal_components(rows - rows.mean(0))[:, :count]
    return components
