"""Patients unlike those that a model was fitted on."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from stratify.functional import low_rank
from stratify.functional.blocks import Columns
from stratify.nn.stage import Stage
from stratify.storable import storable

FALSE_ALARMS = 0.05  # the share of patients like the training ones who are flagged, in all omics together
_RANK = 16
_FLOOR = 0.1  # of the omic's mean variance, so that a nearly constant feature does not decide alone
_FOLDS = 3
_MAX_PATIENTS = 900


@storable
class Novelty(Stage):
    """Flags a patient whose Mahalanobis distance, in some omic, is beyond that of held-out training patients.

    The covariance is that of probabilistic PCA on z-scores. Another tissue has ordinary values in most
    features, but in combinations that the training patients do not show.
    """

    centres: Tensor  # (P,) the training means of the omics side by side
    scales: Tensor  # (P,) give unit variance to what the factors leave
    factors: Tensor  # (P, rank) of the scaled features
    limits: Tensor  # (V,) the largest usual distance

    @torch.no_grad()
    def fit(self, omics: Sequence[Tensor | Columns], present: Tensor) -> Self:
        """Learn from (n, p) omics with (n, V) presence."""
        models, limits = [], []
        for values, has in zip(map(Columns.of, omics), present.T, strict=True):
            rows = has.nonzero()[:, 0]
            # In this order, neither the sample nor the folds depend on the order of the rows.
            rows = rows[values.sum(lambda block, _: block.sum(1))[rows].argsort(stable=True)]
            rows = rows[:: max(1, math.ceil(len(rows) / _MAX_PATIENTS))]
            folds = torch.arange(len(rows), device=rows.device) % _FOLDS
            held_out = [
                _distances(values.of_rows(rows[folds == i]), *_fit(values, rows[folds != i]))
                for i in range(_FOLDS)
            ]
            place = math.ceil((len(rows) + 1) * (1 - FALSE_ALARMS / len(omics)))
            limits.append(
                torch.cat([values.source.new_zeros(1), *held_out]).sort().values[min(place, len(rows))]
            )
            centres, scales, factors = _fit(values, rows)
            models.append((centres, scales, factors.half()))  # the factors are most of a saved model
        self.centres, self.scales, self.factors = map(torch.cat, zip(*models, strict=True))
        self.limits = torch.stack(limits)
        return self

    def forward(
        self, omics: Sequence[Tensor], present: Tensor, measured: Sequence[Tensor] | None = None
    ) -> Tensor:
        """(m,) flags for (m, p) omics with (m, V) presence, from the (p,) `measured` features of each."""
        sizes, flags = [values.shape[-1] for values in omics], torch.zeros_like(present)
        models = zip(
            *(part.split(sizes) for part in (self.centres, self.scales, self.factors.to(self.scales))),
            strict=True,
        )
        for omic, (values, model) in enumerate(zip(omics, models, strict=True)):
            kept = slice(None) if measured is None or measured[omic].all() else measured[omic]
            values = values[:, kept]
            if n_kept := values.shape[1]:
                # A mean of fewer squares varies more: by three standard deviations of chi-squared.
                allowance = 1 + 3 * (math.sqrt(2 / n_kept) - math.sqrt(2 / sizes[omic]))
                limit = self.limits[omic] * math.sqrt(allowance * n_kept / sizes[omic])
                flags[:, omic] = _distances(Columns(values), *(part[kept] for part in model)) > limit * (
                    1 + 1e-4
                )
        return (flags & present).any(-1)


def _fit(values: Columns, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    chosen, freedom = values.of_rows(rows), max(len(rows) - 1, 1)

    def moments(block: Tensor, _: slice) -> Tensor:
        centres = block.sum(0) / max(len(rows), 1)
        return torch.stack([centres, (block - centres).square_().sum(0) / freedom])

    centres, variances = chosen.join(moments)
    scales = (variances + _FLOOR * variances.mean()).clamp_min(1e-24).rsqrt()
    factors = low_rank.leading_factors(_standardized(chosen, centres, scales / freedom**0.5), _RANK)
    noise = ((variances @ scales.square() - factors.square().sum()) / len(scales)).clamp_min(0.01).sqrt()
    return centres, scales / noise, factors.div_(noise)


def _standardized(values: Columns, centres: Tensor, scales: Tensor) -> Columns:
    return values.map(lambda block, part: (block - centres[part]).mul_(scales[part]))


def _distances(values: Columns, centres: Tensor, scales: Tensor, factors: Tensor) -> Tensor:
    points = _standardized(values, centres, scales)
    scores = points @ low_rank.solve(torch.ones_like(scales), factors, factors)
    left = points.sum(lambda block, part: block.addmm(scores, factors[part].T, alpha=-1).square_().sum(1))
    return (left + scores.square().sum(1)).sqrt()
