"""The patients that each step and each rank of the fusion's training sees."""

from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from stratify.functional.sampling import sample_rows
from stratify.nn.losses import Targets


class Batch(NamedTuple):
    omics: list[Tensor]  # (n, p) each
    targets: Targets

    def select(self, rows: Tensor) -> "Batch":
        targets: list[Any] = [None if values is None else values[rows] for values in self.targets]
        return Batch([values[rows] for values in self.omics], Targets(*targets))


class FusionData(LightningDataModule):
    """An epoch is one step, on at most `batch_size` training patients. Each rank gets a share of them.

    Validation places the (n,) `held_out` patients among training patients, and scores the held-out ones.
    """

    def __init__(self, patients: Batch, held_out: Tensor, batch_size: int, seed: int) -> None:
        super().__init__()
        self.patients = patients
        self.held_out = held_out.cpu()
        self.batch_size = batch_size
        self.seed = seed

    def training_batch(self, step: int) -> Batch:
        return self.patients.select(self._draw(self.batch_size, step + 1))

    def validation_batch(self) -> Batch:
        rows = self.held_out.nonzero()[:, 0]
        rows = torch.cat([rows, self._draw(self.batch_size - len(rows), 0)]).sort().values
        omics, targets = self.patients.select(rows)
        return Batch(omics, targets._replace(scored=self.held_out[rows].to(targets.scored.device)))

    def train_dataloader(self) -> list[str]:
        return ["training"]

    def val_dataloader(self) -> list[str]:
        return ["validation"]

    def on_before_batch_transfer(self, batch: str, dataloader_idx: int) -> Batch:
        """A batch is drawn here, by the number of the step, so that a resumed run draws the same ones."""
        assert self.trainer is not None
        whole = (
            self.training_batch(self.trainer.global_step) if batch == "training" else self.validation_batch()
        )
        rows = torch.arange(len(whole.targets.scored), device="cpu")
        return whole.select(rows.tensor_split(self.trainer.world_size)[self.trainer.global_rank])

    def _draw(self, count: int, draw: int) -> Tensor:
        rows = (~self.held_out).nonzero()[:, 0]
        return rows[sample_rows(len(rows), count, torch.Generator().manual_seed(self.seed + draw))]
