"""The callbacks of the learned fusion's own training."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from torch import Tensor

from stratify.errors import InputError
from stratify.training.optimizers import MONITORED

_LEAST_PROGRESS = 1e-3  # a loss that only creeps towards 0 has stalled


class KeepBest(Callback):
    """Records each validation's scores in `history`, and the weights of the one with the lowest loss."""

    def __init__(self) -> None:
        self.history: list[dict[str, float]] = []
        self.best_epoch = 0
        self.best_state: dict[str, Tensor] = {}
        self._losses: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._losses.append(float(trainer.callback_metrics["loss"]))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        scores = {
            name: float(value)
            for name, value in trainer.callback_metrics.items()
            if name.startswith("held_out")
        }
        best = self.history[self.best_epoch - 1][MONITORED] if self.best_epoch else math.inf
        self.history.append({"loss": fmean(self._losses or [math.nan]), **scores})
        self._losses = []
        if scores[MONITORED] < best:
            self.best_epoch = len(self.history)
            self.best_state = {name: values.clone() for name, values in pl_module.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best_epoch": self.best_epoch, "best_state": self.best_state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class StopWhenStalled(EarlyStopping):
    def __init__(self, patience: int) -> None:
        super().__init__(MONITORED, _LEAST_PROGRESS, patience=patience, check_finite=False, strict=False)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning would train one more epoch after the checkpoint of a run that had already stopped.
        trainer.should_stop |= self.wait_count >= self.patience


class SeedSteps(Callback):
    """Seeded by the step, dropout in a custom stage draws the same in a resumed run."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        reseed = torch.cuda.manual_seed if pl_module.on_gpu else torch.default_generator.manual_seed
        reseed(self.seed + trainer.current_epoch * int(trainer.num_training_batches) + batch_idx)


class Resumable(ModelCheckpoint):
    """Writes last.ckpt after each epoch, and refuses one that another run wrote.

    Runs are the same if their `fingerprint` is, and their `start_loss`, which also reflects the stages' code.
    """

    def __init__(self, folder: Path, fingerprint: str, start_loss: float) -> None:
        super().__init__(folder, "last", enable_version_counter=False, save_on_train_epoch_end=True)
        self.path, self.run = folder / "last.ckpt", (fingerprint, start_loss)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.path.exists():
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            fingerprint, start_loss = saved.get("run", (None, None))
            if (
                fingerprint != self.run[0]
                or not math.isclose(start_loss, self.run[1], rel_tol=1e-3)  # another machine rounds otherwise
                or saved["epoch"] >= (trainer.max_epochs or 0)
            ):
                raise InputError(
                    f"{self.path} is from a training on other data or settings, with other stages, or by another "
                    "release. Choose another default_root_dir, or delete that file."
                )
        super().setup(trainer, pl_module, stage)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["run"] = self.run
