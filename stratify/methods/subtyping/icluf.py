"""iCluF: iterative cluster fusion (Shakyawar et al. 2024)."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import nn

from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.errors import InputError
from stratify.methods.estimator import positive_number, whole_number
from stratify.methods.subtyping.graph import (
    eigengaps,
    fused_partitions,
    graph_clustering,
    largest_auto_k,
)
from stratify.methods.subtyping.subtyper import Clustering, Subtyper
from stratify.nn.affinity import DenseAffinity, NeighbourGraph
from stratify.nn.fusion import MessagePassingFusion, Neighbourhood, mean_graph
from stratify.nn.kernel import GaussianKernel
from stratify.nn.view import fit_views

_SETTINGS = {
    "default": {"alpha": 1.5, "beta": 1.0, "mu": 1.0},
    "original": {"alpha": 7.5, "beta": 1.5, "mu": 0.05},
}


class ICluF(Subtyper):
    """Subtypes from message passing between the omics' patient graphs.

    `setting="original"` has the numerics of the authors' program. `alpha`, `beta` and `mu` default to the
    setting's values. `along_edges=False` lets messages pass between all patients, not only neighbours.
    `track_silhouette` fills `silhouette_by_iteration_`. `kernel`, `messages` and `clustering` replace stages.
    """

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        setting: str = "default",
        alpha: float | None = None,
        beta: float | None = None,
        mu: float | None = None,
        n_neighbours: int | None = None,
        n_iterations: int = 7,
        along_edges: bool = True,
        track_silhouette: bool = False,
        kernel: nn.Module | None = None,
        messages: nn.Module | None = None,
        clustering: nn.Module | None = None,
        compare: Sequence[int] = (),
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.setting = setting
        self.alpha = alpha
        self.beta = beta
        self.mu = mu
        self.n_neighbours = n_neighbours
        self.n_iterations = n_iterations
        self.along_edges = along_edges
        self.track_silhouette = track_silhouette
        self.kernel = kernel
        self.messages = messages
        self.clustering = clustering
        self.compare = compare
        self.adjust = adjust
        self.random_state = random_state
        self.device = device

    def _preprocessor(self) -> Preprocessor:
        if self.setting not in _SETTINGS:
            raise InputError(f"Unknown setting {self.setting!r}. Use 'default' or 'original'.")
        return Preprocessor(adjust=self.adjust, max_zero_share=0.2 if self.setting == "original" else None)

    def _stages(self) -> tuple[nn.Module, MessagePassingFusion]:
        alpha, beta, mu = (
            positive_number(name, default if getattr(self, name) is None else getattr(self, name))
            for name, default in _SETTINGS[self.setting].items()
        )
        original = self.setting == "original"
        kernel = GaussianKernel(alpha) if self.kernel is None else self.kernel
        neighbours = None if self.n_neighbours is None else whole_number("n_neighbours", self.n_neighbours, 1)
        fusion = MessagePassingFusion(
            whole_number("n_iterations", self.n_iterations, 0),
            neighbourhood=Neighbourhood(beta, mu, original=original),
            messages=self.messages,
            clustering=self.clustering,
            along_edges=self.along_edges,
            original=original,
        )
        return DenseAffinity(kernel) if original else NeighbourGraph(kernel, neighbours), fusion

    def _cluster(
        self, prepared: Prepared, k: int | None, others: Sequence[int], generator: torch.Generator
    ) -> Clustering:
        original = self.setting == "original"
        affinity, fusion = deepcopy(self._stages())
        nn.ModuleList([affinity, fusion]).to(prepared.present.device)
        views = fit_views(list(prepared.omics.values()), prepared.present, centre_patients=not original)
        # The original kernel reaches exp(-75), whose square float32 cannot hold.
        graphs = affinity(views.distances.double() if original else views.distances, views.present)
        scores = None
        if k is None:
            sparse = NeighbourGraph()(views.distances, views.present) if original else graphs
            scores = eigengaps(mean_graph(sparse, views.present), largest_auto_k(prepared))
            k = int(scores.idxmax())
        ks = list(dict.fromkeys([k, *others]))
        partitions = fused_partitions(
            fusion, graphs, views.present, ks, generator, track=self.track_silhouette
        )
        return graph_clustering(k, partitions, views, k_scores=scores)
