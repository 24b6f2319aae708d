"""Patients unlike those that a model was fitted on."""

import torch
from torch import Tensor, nn

from stratify.storable import storable

_ROBUST_DEVIATIONS = 3.5


@storable
class Novelty(nn.Module):
    """Flags a patient who, in some omic, lies farther from the training mean than training patients do.

    The limit is 3.5 robust standard deviations above the median log distance, and at least the 99th percentile.
    """

    limits: Tensor

    def __init__(self, omics: list[Tensor], present: Tensor) -> None:
        super().__init__()
        limits = []
        for index, (values, has) in enumerate(zip(omics, present.T, strict=True)):
            count = has.sum().clamp_min(2)
            self.register_buffer(f"centre_{index}", has.to(values.dtype) @ values / count)
            logs = torch.where(has, self._distances(values, index).clamp_min(1e-12).log(), torch.nan)
            median = logs.nanmedian()
            robust = median + _ROBUST_DEVIATIONS * 1.4826 * (logs - median).abs().nanmedian()
            # A patient is nearer to a mean that it is part of.
            allowance = ((count + 1) / (count - 1)).sqrt()
            limits.append(torch.maximum(robust, logs.nanquantile(0.99)).exp() * allowance)
        self.register_buffer("limits", torch.stack(limits))

    def forward(self, omics: list[Tensor], present: Tensor) -> Tensor:
        """(m,) flags for (m, p) omics with (m, V) presence."""
        distances = torch.stack([self._distances(values, index) for index, values in enumerate(omics)], -1)
        return ((distances > self.limits) & present).any(-1)

    def _distances(self, values: Tensor, index: int) -> Tensor:
        centre = self.get_buffer(f"centre_{index}")
        blocks = values.split(max(1, 2**18 // values.shape[-1]))  # they stay in the cache
        return torch.cat([torch.linalg.vector_norm(block - centre, dim=-1) for block in blocks])
