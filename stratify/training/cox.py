"""Training of a Cox head on top of any module."""

from collections.abc import Sequence

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from stratify.nn.cox import CoxHead
from stratify.training.gather import gather_rows
from stratify.training.metrics import ConcordanceIndex


class CoxTraining(LightningModule):
    """Trains `backbone` and `head` on batches of (inputs, time, event). Risk sets span a batch on all ranks."""

    def __init__(self, backbone: nn.Module, head: CoxHead, learning_rate: float = 0.01) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.learning_rate = learning_rate
        self.c_index = ConcordanceIndex()

    def forward(self, inputs: Tensor) -> Tensor:
        """The (n,) log hazards."""
        features = self.backbone(inputs)
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.to(self.head.weight.dtype))

    def training_step(self, batch: Sequence[Tensor], batch_index: int) -> Tensor:
        inputs, time, event = batch
        loss = self.head.loss(*map(gather_rows, (self(inputs), time, event)))
        self.log("loss", loss)
        return loss

    def validation_step(self, batch: Sequence[Tensor], batch_index: int) -> None:
        inputs, time, event = batch
        self.c_index.update(self(inputs), time, event)
        self.log("held_out_c_index", self.c_index, batch_size=len(time))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.learning_rate)
