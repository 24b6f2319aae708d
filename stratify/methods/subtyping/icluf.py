"""iCluF: iterative cluster fusion (Shakyawar et al. 2024)."""

from collections.abc import Sequence
from copy import deepcopy

import pandas as pd
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.errors import InputError, positive_number, whole_number
from stratify.methods.subtyping.fusion import FusionSubtyper, final_head
from stratify.nn.affinity import DenseAffinity, NeighbourGraph
from stratify.nn.fusion import MessagePassingFusion, Neighbourhood
from stratify.nn.kernel import GaussianKernel
from stratify.nn.network import FusionNetwork, OmicGraphs
from stratify.nn.spectral import DIFFUSION_TIME, SpectralEmbedding
from stratify.nn.view import View

_SETTINGS = {
    "default": {"alpha": 1.5, "beta": 1.0, "mu": 1.0},
    "original": {"alpha": 7.5, "beta": 1.5, "mu": 0.05},
}


class ICluF(FusionSubtyper):
    """Subtypes from message passing between the omics' patient graphs.

    `setting="original"` has the numerics of the authors' program. `alpha`, `beta` and `mu` default to the
    setting's values. `along_edges=False` lets messages pass between all patients, not only neighbours.
    `track_silhouette` fills `silhouette_by_iteration_`. `kernel`, `messages` and `clustering` replace stages.
    """

    description = "iterative cluster fusion (iCluF)"
    weighs_omics = False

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
        super().__init__(n_clusters, compare=compare, adjust=adjust, random_state=random_state, device=device)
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

    @classmethod
    def like(cls, method: FusionSubtyper) -> "ICluF":
        """iCluF with the graph, iterations and stages of a method that builds on it."""
        names = ("n_neighbours", "n_iterations", "kernel", "messages", "clustering")
        return cls(**{name: getattr(method, name) for name in names})

    @property
    def is_original(self) -> bool:
        if self.setting not in _SETTINGS:
            raise InputError(f"Unknown setting {self.setting!r}. Use 'default' or 'original'.")
        return self.setting == "original"

    @property
    def keeps_best_iteration(self) -> bool:
        return self.is_original

    def make_preprocessor(self) -> Preprocessor:
        if self.is_original:
            return Preprocessor(adjust=self.adjust, max_zero_share=0.2, cap_wild=False)
        return super().make_preprocessor()

    def stages(self) -> tuple[NeighbourGraph | DenseAffinity, MessagePassingFusion]:
        """The graph stage and the fusion, with copies of the user's stages in them."""
        original = self.is_original
        alpha, beta, mu = (
            positive_number(name, default if getattr(self, name) is None else getattr(self, name))
            for name, default in _SETTINGS[self.setting].items()
        )
        kernel, messages, clustering = deepcopy((self.kernel, self.messages, self.clustering))
        kernel = GaussianKernel(alpha) if kernel is None else kernel
        neighbours = None if self.n_neighbours is None else whole_number("n_neighbours", self.n_neighbours, 1)
        fusion = MessagePassingFusion(
            whole_number("n_iterations", self.n_iterations, 0),
            neighbourhood=Neighbourhood(beta, mu, original=original),
            messages=messages,
            clustering=clustering,
            along_edges=self.along_edges,
            original=original,
        )
        return _DoubleAffinity(kernel) if original else NeighbourGraph(kernel, neighbours), fusion

    def build_network(self, prepared: Prepared) -> FusionNetwork:
        original, (graph, fusion) = self.is_original, self.stages()
        omics = zip(prepared.omics.values(), prepared.present.T, strict=True)
        views = [View(centre_patients=not original).fit(values, present) for values, present in omics]
        embedding = SpectralEmbedding(
            multiply_by_degree=original, diffusion_time=0 if original else DIFFUSION_TIME
        )
        network = FusionNetwork(views, graph, fusion, embedding, final_head(fusion.clustering))
        return network.to(prepared.present.device)

    def choose_k(self, connected: OmicGraphs, present: Tensor, largest: int) -> pd.Series:
        if self.is_original:  # its dense graphs isolate outliers, and their eigengaps would count those
            connected = connected._replace(graphs=NeighbourGraph()(connected.views.distances, present))
        return super().choose_k(connected, present, largest)


class _DoubleAffinity(DenseAffinity):
    """The original kernel reaches exp(-75), whose square float32 cannot hold."""

    def forward(self, squared_distances: Tensor, present: Tensor) -> Tensor:
        return super().forward(squared_distances.double(), present)
