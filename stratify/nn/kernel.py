"""Kernels that turn distances into similarities."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from stratify.nn.stage import Stage
from stratify.storable import storable


def log_parameter(value: float, learnable: bool) -> nn.Parameter:
    """A positive number held as its logarithm. It is a float64 scalar, so inputs keep their own dtype."""
    return nn.Parameter(
        torch.tensor(math.log(value), dtype=torch.float64, device="cpu"), requires_grad=learnable
    )


@storable
class GaussianKernel(Stage):
    """Patient similarity exp(-alpha * d^2), equation 1 of the iCluF paper."""

    def __init__(self, alpha: float = 1.5, *, learnable: bool = False) -> None:
        super().__init__()
        self.log_alpha = log_parameter(alpha, learnable)

    def constructor_arguments(self) -> dict[str, Any]:
        return {"alpha": self.log_alpha.exp().item(), "learnable": self.log_alpha.requires_grad}

    def forward(self, squared_distances: Tensor) -> Tensor:
        """Map (..., n, m) squared distances to (..., n, m) similarities."""
        return (-self.log_alpha.exp() * squared_distances).exp_()
