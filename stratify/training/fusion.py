"""Training of the learned fusion."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torchmetrics import MeanMetric, Metric

from stratify.errors import InputError
from stratify.nn.trainable import Encoded, TrainableFusion
from stratify.training.data import Batch
from stratify.training.gather import gather_rows
from stratify.training.metrics import SCORE_NAMES, metric_of
from stratify.training.optimizers import Setting, as_plain, configure


class FusionTraining(LightningModule):
    """Trains `model` on the batches of `CohortData`, and logs the loss and each head's score.

    Each rank encodes its share of a batch; the fusion, the loss and the scores then cover the patients of all
    ranks. `n_outputs` has, by head, the number of outputs that its score takes.
    """

    def __init__(
        self,
        model: TrainableFusion,
        n_clusters: int,
        n_outputs: Mapping[str, int] | None = None,
        *,
        learning_rate: float = 0.02,
        optimizer: Setting = "Adam",
        scheduler: Setting | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.settings: dict[str, Any] = {"optimizer": as_plain(optimizer), "scheduler": as_plain(scheduler)}
        # Modules and functions stay out, so that a checkpoint holds no code.
        self.save_hyperparameters(ignore=["model", "n_outputs", *self.settings])
        self.hparams.update({name: value for name, value in self.settings.items() if not callable(value)})
        self.hparams["n_outputs"] = self.n_outputs = dict(n_outputs or {})
        self.model = model
        self.mean_loss = MeanMetric(nan_strategy="disable", sync_on_compute=False)
        self.scores = nn.ModuleList(
            metric_of(head.kind, self.n_outputs.get(name, 1)) for name, head in model.named_heads.items()
        )

    def forward(self, batch: Batch) -> Encoded:
        """Each patient's points and the heads' outputs."""
        return self.model(batch.omics, batch.present)

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        loss = self._fuse(batch)[0]
        self.log("loss", loss, prog_bar=True, batch_size=len(batch.rows))
        # DDP wants a gradient for every parameter, also for one that this loss does not reach.
        return loss + 0 * sum(parameter.sum() for parameter in self.parameters())

    def validation_step(self, batch: Batch, batch_index: int = 0) -> None:
        loss, outputs, outcomes, scored = self._fuse(batch)
        self.mean_loss.update(loss, int(scored.sum()))
        for (name, head), metric in zip(self.model.named_heads.items(), self.scores, strict=True):
            assert isinstance(metric, Metric)
            counted = scored & outcomes[name].isfinite().all(1)
            if counted.any() and outputs[name].shape[1] == self.n_outputs.get(name, 1):
                metric.update(*head.arguments(outputs[name][counted], outcomes[name][counted]))

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self._log_scores("held_out")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def predict_step(self, batch: Batch, batch_index: int) -> dict[str, Any]:
        """The patients' `rows` in their cohort, their `points` in each omic, and the `outputs` of each head."""
        encoded = self(batch)
        return {"rows": batch.rows, "points": encoded.points, "outputs": encoded.outputs}

    def configure_optimizers(self) -> Any:
        return configure(self.model.parameters_by_rate(), self.hparams["learning_rate"], **self.settings)

    def collect_scores(self) -> dict[str, float]:
        """The mean loss and the heads' scores since the last call. A second score of a kind names its head."""
        scores = {"loss": self.mean_loss.compute().item()}
        self.mean_loss.reset()
        for (name, head), metric in zip(self.model.named_heads.items(), self.scores, strict=True):
            assert isinstance(metric, Metric)
            if metric.update_called:
                label = SCORE_NAMES[head.kind]
                scores[f"{label}_{name}" if label in scores else label] = metric.compute().item()
            metric.reset()
        return scores

    def _fuse(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor], Tensor]:
        """The loss, and the heads' outputs, the outcomes and the scored patients of all ranks."""
        if lacking := self.model.named_heads.keys() - batch.outcomes.keys():
            raise InputError(
                f"The batches lack {', '.join(sorted(lacking))}. Name it in the data module's outcomes."
            )
        parts = self(batch), batch.outcomes, batch.scored
        # A fit on one device may run inside a process group that is not its own.
        if self._trainer is not None and self.trainer.world_size > 1:
            parts = apply_to_collection(parts, Tensor, gather_rows)
        generator = torch.Generator().manual_seed(self.hparams["seed"])
        loss = self.model.objective(*parts, self.hparams["n_clusters"], generator)
        return loss, parts[0].outputs, *parts[1:]

    def _log_scores(self, prefix: str) -> None:
        # All ranks must stop together, however they round.
        scores = self.trainer.strategy.broadcast(self.collect_scores())
        self.log_dict({f"{prefix}_{name}": value for name, value in scores.items()}, rank_zero_only=True)
