"""Patients unlike those that a model was fitted on."""

from typing import Self

import torch
from torch import Tensor

from stratify.nn.stage import Stage
from stratify.storable import storable

_ROBUST_DEVIATIONS = 3.5
_MAD_TO_DEVIATION = 1.4826  # of a normal distribution
_BLOCK_VALUES = 2**18  # a block of patients stays in the cache


@storable
class Novelty(Stage):
    """Flags a patient who, in some omic, lies farther from the training mean than training patients do.

    The limit is 3.5 robust standard deviations above the median log distance, and at least the 99th percentile.
    """

    centres: Tensor  # (features,) the training means of the omics side by side
    limits: Tensor  # (V,) the largest usual distance from them

    def fit(self, omics: list[Tensor], present: Tensor) -> Self:
        """Learn from (n, p) omics with (n, V) presence."""
        centres, limits = [], []
        for values, has in zip(omics, present.T, strict=True):
            count = has.sum().clamp_min(2)
            centres.append(has.to(values.dtype) @ values / count)
            logs = torch.where(has, _distances(values, centres[-1]).clamp_min(1e-12).log(), torch.nan)
            median = logs.nanmedian()
            robust = median + _ROBUST_DEVIATIONS * _MAD_TO_DEVIATION * (logs - median).abs().nanmedian()
            # A training patient is nearer to the mean than a new one, since it is part of that mean.
            allowance = ((count + 1) / (count - 1)).sqrt()
            limits.append(torch.maximum(robust, logs.nanquantile(0.99)).exp() * allowance)
        self.centres, self.limits = torch.cat(centres), torch.stack(limits)
        return self

    def forward(self, omics: list[Tensor], present: Tensor) -> Tensor:
        """(m,) flags for (m, p) omics with (m, V) presence."""
        centres = self.centres.split([values.shape[-1] for values in omics])
        distances = torch.stack(list(map(_distances, omics, centres)), -1)
        return ((distances > self.limits) & present).any(-1)


def _distances(values: Tensor, centre: Tensor) -> Tensor:
    blocks = values.split(max(1, _BLOCK_VALUES // values.shape[-1]))
    return torch.cat([torch.linalg.vector_norm(block - centre, dim=-1) for block in blocks])
