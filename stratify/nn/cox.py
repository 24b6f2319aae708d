"""A Cox proportional-hazards layer for the end of any network."""

from typing import Self

import torch
from torch import Tensor, nn

from stratify.functional.cox import Ties, cox_loss, elastic_net_penalty
from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class CoxHead(Stage):
    """Linear log hazard with an elastic-net penalty of strength `penalty`.

    `penalty_factors` scales the penalty feature by feature; 0 leaves a covariate unpenalised.
    There is no bias, since the partial likelihood does not depend on one.
    """

    penalty_factors: Tensor  # (p,)

    def __init__(
        self,
        n_features: int,
        *,
        ties: Ties = "efron",
        penalty: float = 0.0,
        l1_ratio: float = 0.5,
        penalty_factors: Tensor | None = None,
    ) -> None:
        super().__init__()
        factors = torch.ones(n_features) if penalty_factors is None else torch.as_tensor(penalty_factors)
        if factors.shape != (n_features,):
            raise ValueError(f"penalty_factors must be {n_features} numbers, one per feature.")
        self.ties, self.penalty, self.l1_ratio = ties, penalty, l1_ratio
        self.weight = nn.Parameter(torch.zeros(n_features, device=factors.device))
        self.penalty_factors = factors.to(self.weight.dtype, copy=True)

    @classmethod
    def unfitted(cls) -> Self:
        """A head whose size and weights are to come from `set_weights`, or from a `state_dict`."""
        return cls(0, penalty_factors=torch.ones(0, device="cpu")).requires_grad_(False)

    @property
    def n_features(self) -> int:
        return len(self.weight)

    def set_weights(self, weights: Tensor) -> None:
        """Take (p,) weights that a solver has fitted, with their dtype and device."""
        self.weight = nn.Parameter(weights.clone(), self.weight.requires_grad)
        self.penalty_factors = torch.ones_like(weights)

    def forward(self, features: Tensor) -> Tensor:
        """Map (..., n, p) features to (..., n) log hazards."""
        # A matrix product rounds rows differently, and would break the ties between identical patients.
        return (features * self.weight).sum(-1)

    def loss(self, scores: Tensor, time: Tensor, event: Tensor) -> Tensor:
        """Negative log partial likelihood per event of `forward`'s scores, plus the penalty."""
        size = elastic_net_penalty(self.weight, self.l1_ratio, self.penalty_factors)
        return cox_loss(scores, time, event, ties=self.ties) + self.penalty * size
