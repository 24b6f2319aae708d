"""Patients as points, from the leading eigenvectors of their similarity."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from stratify.functional.distances import safe_sqrt, unit_rows
from stratify.functional.eigen import differentiable_eigenpairs, leading_subspace
from stratify.functional.graphs import reciprocal, scale_both_sides
from stratify.functional.kmeans import active_clusters
from stratify.nn.stage import Stage
from stratify.storable import storable

DIFFUSION_TIME = 1.5  # the last eigenvectors change most between samples of patients, so they count for less


class Spectrum(NamedTuple):
    vectors: Tensor  # (..., n, K)
    values: Tensor  # (..., K), largest first
    basis: Tensor  # a start for the next, similar matrix

    def points(
        self, n_components: int | Tensor, diffusion_time: float = 0, first_weight: float = 1
    ) -> Tensor:
        """Unit rows of the first eigenvectors. A tensor of counts gives a batch, padded with zeros."""
        active = active_clusters(n_components, self.vectors.device)
        k = active.shape[-1]
        weights = (
            active * self.values[..., :k].clamp_min(1e-2) ** diffusion_time if diffusion_time else active
        )
        if first_weight != 1:
            weights = torch.cat([first_weight * weights[..., :1], weights[..., 1:]], -1)
        # In a graph of over K components, some rows are only rounding errors. Scaled up, they would be noise.
        rounding = max(500 * torch.finfo(self.vectors.dtype).eps, 1e-12)
        return unit_rows(self.vectors[..., :k] * weights.unsqueeze(-2), rounding)


@dataclass
class WarmStart:
    """Carries the eigensolver's basis from one matrix to the next, similar one."""

    basis: Tensor | None = None


@storable
class SpectralEmbedding(Stage):
    """Unit rows of the leading eigenvectors of deg^-1/2 A deg^-1/2.

    `multiply_by_degree` takes deg A deg, as the iCluF authors' program does. Each eigenvector is weighted by
    its eigenvalue to the power `diffusion_time`. The first is nearly constant, so a `first_weight` under 1 lets
    a patient's direction count for more, and its distance from the centre for less. `tolerance` bounds the
    eigenvectors' residual; by default it is near the precision of the input.
    """

    def __init__(
        self,
        *,
        multiply_by_degree: bool = False,
        diffusion_time: float = 0,
        first_weight: float = 1,
        tolerance: float | None = None,
    ) -> None:
        super().__init__()
        self.multiply_by_degree = multiply_by_degree
        self.diffusion_time = diffusion_time
        self.first_weight = first_weight
        # The eigenvalues of deg A deg span too many magnitudes for an iterative solver.
        self.tolerance = 0 if multiply_by_degree else tolerance

    def forward(
        self, affinities: Tensor, n_components: int | Tensor, *, warm_start: WarmStart | None = None
    ) -> Tensor:
        """Map symmetric (..., n, n) affinities to (..., n, K) points."""
        warm_start = warm_start or WarmStart()
        spectrum = self.spectrum(affinities, n_components, warm_start.basis)
        warm_start.basis = spectrum.basis
        return spectrum.points(n_components, self.diffusion_time, self.first_weight)

    def spectrum(
        self, affinities: Tensor, n_components: int | Tensor, start: Tensor | None = None
    ) -> Spectrum:
        k = n_components if isinstance(n_components, int) else int(n_components.max())
        degrees = affinities.sum(-1)
        factors = degrees if self.multiply_by_degree else safe_sqrt(reciprocal(degrees))
        values, basis = leading_subspace(
            affinities, k, start=start, tolerance=self.tolerance, factors=factors
        )
        # Only the backward pass needs the scaled matrix written out.
        matrix = scale_both_sides(affinities, factors) if affinities.requires_grad else affinities
        values, vectors = differentiable_eigenpairs(matrix, values[..., :k], basis[..., :k])
        return Spectrum(vectors * (degrees > 0).unsqueeze(-1), values, basis)
