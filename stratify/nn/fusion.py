"""iCluF's fusion of the omics' patient graphs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stratify.functional.distances import safe_sqrt
from stratify.functional.graphs import (
    Edges,
    balance,
    min_max,
    mix_omics,
    other_omics,
    propagate,
    reciprocal,
)
from stratify.nn.kernel import log_parameter
from stratify.nn.kmeans import Clusters, KMeans, centroid_distances
from stratify.nn.spectral import SpectralEmbedding, WarmStart
from stratify.nn.stage import Stage, accepts
from stratify.storable import storable


@storable
class Neighbourhood(Stage):
    """Squared affinities, damped between clusters that lie far apart: equations 2 and 3 of the iCluF paper."""

    def __init__(
        self, beta: float = 1.0, mu: float = 1.0, *, original: bool = False, learnable: bool = False
    ) -> None:
        super().__init__()
        self.log_beta = log_parameter(beta, learnable)
        self.log_mu = log_parameter(mu, learnable)
        self.original = original

    def constructor_arguments(self) -> dict[str, Any]:
        beta, mu = self.log_beta.exp().item(), self.log_mu.exp().item()
        return {"beta": beta, "mu": mu, "original": self.original, "learnable": self.log_beta.requires_grad}

    def forward(
        self, affinities: Tensor, points: Tensor, clusters: Clusters, edges: Edges | None = None
    ) -> Tensor:
        """Map (..., n, n) affinities and their clustered (..., n, K) embedding to a normalised (..., n, n) N.

        With `edges`, N is zero off those.
        """
        _, memberships, centroids = clusters
        sizes = memberships.sum(-2)
        to_centroids = safe_sqrt(centroid_distances(points, centroids))
        radii = (to_centroids * memberships).sum(-2) / sizes.clamp_min(1e-12)
        spread = radii.unsqueeze(-1) + radii.unsqueeze(-2)
        apart = safe_sqrt(centroid_distances(centroids, centroids))
        occupied = (sizes > 0).unsqueeze(-1) & (sizes > 0).unsqueeze(-2)
        if self.original:
            apart = 10 * min_max(apart * occupied)
        eta = (spread + apart) / 3
        log_separation = self.log_beta.exp() * apart.square() / (eta + (0.001 if self.original else 1))
        if self.original:
            log_separation = log_separation - (log_separation - 1e30 * ~occupied).logsumexp(-1, keepdim=True)
        damping = 2 * torch.exp(-log_separation * occupied) / (self.log_mu.exp() + spread)
        weights = (memberships @ damping @ memberships.mT).mul_(affinities).mul_(affinities)
        if edges is not None:
            weights.mul_(edges.linked)
        return weights.mul_(reciprocal(weights.sum(-2 if self.original else -1, keepdim=True)))


@storable
class CrossOmicMessages(Stage):
    """Each omic receives the other omics' affinities through its neighbourhoods: equation 4."""

    def forward(
        self,
        neighbourhoods: Tensor,
        affinities: Tensor,
        *,
        weights: Tensor,
        present: Tensor | None = None,
        edges: Edges | None = None,
    ) -> Tensor:
        """Map two (..., V, n, n) stacks to the new, symmetric (..., V, n, n) affinities."""
        return propagate(neighbourhoods, mix_omics(affinities, other_omics(weights), present), edges)


@storable
class MessagePassingFusion(Stage):
    """Cluster each omic, pass messages between the omics, repeat, and average them.

    With `along_edges`, messages travel only between patients who are neighbours in an omic's starting graph,
    which takes a fraction of the work. `original` rescales as the iCluF authors' program does. `checkpointing`
    recomputes each iteration in the backward pass instead of keeping it in memory.
    """

    def __init__(
        self,
        n_iterations: int = 7,
        *,
        neighbourhood: nn.Module | None = None,
        messages: nn.Module | None = None,
        embedding: nn.Module | None = None,
        clustering: nn.Module | None = None,
        along_edges: bool = True,
        original: bool = False,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.n_iterations = n_iterations
        self.neighbourhood = Neighbourhood(original=original) if neighbourhood is None else neighbourhood
        self.messages = CrossOmicMessages() if messages is None else messages
        # The iterations use eigenvectors only for coarse clusters.
        default = SpectralEmbedding(multiply_by_degree=original, tolerance=5e-3)
        self.embedding = default if embedding is None else embedding
        self.clustering = KMeans() if clustering is None else clustering
        self.along_edges = along_edges and not original
        self.original = original
        self.checkpointing = checkpointing

    def forward(
        self,
        graphs: Tensor,
        n_clusters: int | Tensor,
        *,
        generator: torch.Generator,
        present: Tensor | None = None,
        weights: Tensor | None = None,
        before_iteration: Callable[[Tensor], None] | None = None,
    ) -> Tensor:
        """Fuse (..., V, n, n) graphs into (..., n, n), given (V, n) presence and (V,) weights of the omics.

        A tensor of `n_clusters` adds its dimensions to the batch. `before_iteration` is called with the omics'
        mean graph before each iteration.
        """
        counts = torch.as_tensor(n_clusters, device="cpu").unsqueeze(-1)
        batched = graphs.expand(*np.broadcast_shapes(counts.shape, graphs.shape[:-2]), -1, -1)
        step = partial(
            self._step,
            start=graphs,
            counts=counts,
            present=None if present is None or present.all() else present,
            weights=graphs.new_ones(graphs.shape[-3]) if weights is None else weights.to(graphs),
            edges=Edges(batched) if self.along_edges else None,
        )
        if self.checkpointing and torch.is_grad_enabled():
            step = partial(checkpoint, step, use_reentrant=False)
        affinities, basis, memberships = graphs, None, None
        # Seeds, not the generator, so that a recomputed iteration draws what it drew before.
        for seed in torch.randint(2**62, (self.n_iterations,), generator=generator, device="cpu").tolist():
            if before_iteration:
                before_iteration(mean_graph(affinities.expand_as(batched), present, weights))
            affinities, basis, memberships = step(affinities, basis, memberships, seed)
        return mean_graph(affinities.expand_as(batched), present, weights)

    def _step(
        self,
        affinities: Tensor,
        basis: Tensor | None,
        memberships: Tensor | None,
        seed: int,
        *,
        start: Tensor,
        counts: Tensor,
        present: Tensor | None,
        weights: Tensor,
        edges: Edges | None,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        warm_start = WarmStart(basis)
        shortcut = {"warm_start": warm_start} if accepts(self.embedding, "warm_start") else {}
        points = self.embedding(affinities, counts, **shortcut)
        generator = torch.Generator().manual_seed(seed)
        clusters = self.clustering(points, counts, generator=generator, present=present, start=memberships)
        neighbourhoods = self.neighbourhood(affinities, points, clusters, edges)
        updated = self.messages(
            neighbourhoods,
            affinities.expand_as(neighbourhoods),
            weights=weights,
            present=present,
            edges=edges,
        ).to(start.dtype)
        del neighbourhoods  # the next matrices then reuse its memory
        if self.original:
            return min_max(updated), None, None
        # Anchored to the start, the graphs change little, so each clustering begins from the last.
        return balance(updated).lerp_(start, 0.5), warm_start.basis, clusters.memberships.detach()


def mean_graph(graphs: Tensor, present: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
    """Average (..., V, n, n) graphs into (..., n, n), each pair over the omics that both patients have."""
    weights = graphs.new_ones(graphs.shape[-3]) if weights is None else weights.to(graphs)
    present = None if present is None or present.all() else present
    return mix_omics(graphs, weights.unsqueeze(0), present).squeeze(-3)
