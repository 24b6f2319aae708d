"""The space in which an omic's distances are measured."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stratify.functional.blocks import Columns
from stratify.functional.distances import distances_from_products, unit_rows
from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class View(Stage):
    """Centres features on the training patients.

    By option it first centres each patient, z-scores the features, or scales each point to `unit` length, which
    turns squared distances into 2 (1 - cosine). `centre_patients` may be a share of the patient's mean.
    """

    shift: Tensor  # (p,) the features' training means
    scale: Tensor  # (p,) their weights, if any: with `standardize`, the reciprocal standard deviations

    def __init__(
        self, *, centre_patients: float = False, standardize: bool = False, unit: bool = False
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
        self.shift = means - self._share(values) * means.mean()
        if self.standardize:
            count, self.scale = present.sum(), values.new_ones(())
            variances = self._columns(values).join(lambda block, _: shares @ block.square())
            variances = variances * count / (count - 1).clamp_min(1)
            self.scale = torch.where(variances > 1e-12 * variances.max(), variances, torch.inf).rsqrt()
        return self

    def forward(self, values: Tensor, *, distances: bool = False) -> Tensor:
        """Map (..., n, p) values to (..., n, p) points.

        `distances` asks for the (n, n) squared distances between those instead, which needs no copy of the values.
        """
        if distances:
            return self._distances(values)
        points = self._points(values, self._levels(values), slice(None))
        return unit_rows(points) if self.unit else points

    def _distances(self, values: Tensor) -> Tensor:
        products = self._columns(values).gram()
        if self.unit:
            squares = products.diagonal()
            factors = torch.where(squares > 1e-24, squares, 1).rsqrt()
            products *= factors[:, None] * factors
        return distances_from_products(products)

    def _columns(self, values: Tensor) -> Columns:
        levels = self._levels(values)
        return Columns(values, lambda part: self._points(values, levels, part))

    def _points(self, values: Tensor, levels: Tensor | None, part: slice) -> Tensor:
        points = values[..., part] - (self.shift[part] if self.shift.ndim else self.shift)
        points = points if levels is None else points.sub_(levels)
        return points.mul_(self.scale[part]) if self.scale.ndim else points

    def _levels(self, values: Tensor) -> Tensor | None:
        return share * values.mean(-1, keepdim=True) if (share := self._share(values)) else None

    def _share(self, values: Tensor) -> float:
        return float(self.centre_patients) * (values.shape[-1] > 1)  # a lone feature would vanish


class _Points(Sequence[Tensor]):
    """Each omic's points, which take as much memory as the omic, and so are made only when asked for."""

    def __init__(self, modules: Sequence[nn.Module], values: Sequence[Tensor]) -> None:
        self.modules, self.values = modules, values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, omic: Any) -> Any:
        return self.modules[omic](self.values[omic])


class Views(NamedTuple):
    """A cohort's W views. An omic may have several."""

    modules: list[nn.Module]  # each maps an omic's values to points
    omics: list[int]  # the omic that each reads
    points: Sequence[Tensor]  # (n, d) each, centred
    present: Tensor  # (W, n)
    distances: Tensor  # (W, n, n), squared


def fit_views(values: list[Tensor], present: Tensor, **options: bool) -> Views:
    """One `View` with these options for each of the (n, p) omics, given (n, V) presence."""
    modules = [View(**options).fit(*omic) for omic in zip(values, present.T, strict=True)]
    return views_of(modules, values, present)


def views_of(modules: Sequence[View], values: Sequence[Tensor], present: Tensor) -> Views:
    """The same from a fitted `View` of each omic."""
    distances = torch.stack([view(omic, distances=True) for view, omic in zip(modules, values, strict=True)])
    return Views(
        list(modules), list(range(len(values))), _Points(modules, values), present.T.contiguous(), distances
    )
