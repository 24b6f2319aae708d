"""Metrics that span batches and ranks."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.classification import MulticlassAccuracy
from torchmetrics.regression import ExplainedVariance
from torchmetrics.utilities import dim_zero_cat

from stratify.functional.concordance import concordance_index

SCORE_NAMES = {"classes": "balanced_accuracy", "number": "explained_variance", "survival": "c_index"}


class ConcordanceIndex(Metric):
    """Harrell's C over all the patients of all updates and ranks. A higher risk means an earlier event."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    patients: list[Tensor]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("patients", [], dist_reduce_fx="cat")

    def update(self, risk: Tensor, time: Tensor, event: Tensor) -> None:
        """Add (n,) patients. Every rank must call this, if need be with n = 0."""
        self.patients.append(torch.stack([column.detach().double() for column in (risk, time, event)], 1))

    def compute(self) -> Tensor:
        return concordance_index(*dim_zero_cat(self.patients).T)


def metric_of(kind: str, n_outputs: int) -> Metric:
    """The score of a head of this kind, for patients who are already gathered from all ranks."""
    if kind == "classes":
        return MulticlassAccuracy(max(n_outputs, 2), average="macro", sync_on_compute=False)
    return (ConcordanceIndex if kind == "survival" else ExplainedVariance)(sync_on_compute=False)
