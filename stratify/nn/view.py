"""The space in which an omic's distances are measured."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from stratify.functional.distances import squared_distances, unit_rows
from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class View(Stage):
    """Centres features on the training patients.

    By option it first centres each patient, z-scores the features, or scales each point to `unit` length, which
    turns squared distances into 2 (1 - cosine).
    """

    shift: Tensor  # (p,) the features' training means
    scale: Tensor  # (p,) their reciprocal standard deviations, with `standardize`

    def __init__(
        self, *, centre_patients: bool = False, standardize: bool = False, unit: bool = False
    ) -> None:
        super().__init__()
        self.centre_patients = centre_patients
        self.standardize = standardize
        self.unit = unit
        self.shift, self.scale = torch.zeros((), device="cpu"), torch.ones((), device="cpu")

    def fit(self, values: Tensor, present: Tensor) -> "View":
        """Learn from the (n,) present rows of (n, p) values."""
        shares = present.to(values.dtype) / present.sum().clamp_min(1)
        means = shares @ values
        self.shift = means - means.mean() if self._centres(values) else means
        if self.standardize:
            count = present.sum()
            variances = shares @ self._centred(values).square_() * count / (count - 1).clamp_min(1)
            self.scale = torch.where(variances > 1e-12 * variances.max(), variances, torch.inf).rsqrt()
        return self

    def forward(self, values: Tensor) -> Tensor:
        """Map (..., n, p) values to (..., n, p) points."""
        points = self._centred(values)
        if self.standardize:
            points = points.mul_(self.scale)
        return unit_rows(points) if self.unit else points

    def _centred(self, values: Tensor) -> Tensor:
        points = values - self.shift
        return points.sub_(values.mean(-1, keepdim=True)) if self._centres(values) else points

    def _centres(self, values: Tensor) -> bool:
        return self.centre_patients and values.shape[-1] > 1  # a lone feature would vanish


class Views(NamedTuple):
    """A cohort's W views. An omic may have several."""

    modules: list[nn.Module]  # each maps an omic's values to points
    omics: list[int]  # the omic that each reads
    points: list[Tensor]  # (n, d) each, centred
    present: Tensor  # (W, n)
    distances: Tensor  # (W, n, n), squared


def fit_views(values: list[Tensor], present: Tensor, **options: bool) -> Views:
    """One `View` with these options for each of the (n, p) omics, given (n, V) presence."""
    modules: list[nn.Module] = [View(**options).fit(*omic) for omic in zip(values, present.T, strict=True)]
    points = [module(omic) for module, omic in zip(modules, values, strict=True)]
    distances = torch.stack([squared_distances(rows, centred=True) for rows in points])
    return Views(modules, list(range(len(values))), points, present.T.contiguous(), distances)
