"""One run of the fusion's training, with its logs and its checkpoint."""

import hashlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger

from stratify.errors import InputError
from stratify.training.data import FusionData
from stratify.training.fusion import FusionTraining
from stratify.training.runner import quiet_trainer

PRECISIONS = ("32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed")


def fit_fusion(
    training: FusionTraining,
    data: FusionData,
    device: torch.device,
    options: Mapping[str, Any],
    description: str,
    *,
    patience: int,
) -> int:
    """Train with these Trainer arguments, keep the best epoch, and return this process's rank.

    Training stops once the held-out loss has not fallen for `patience` epochs.
    `default_root_dir` receives the logs and last.ckpt, and a run resumes from a last.ckpt that is there
    if it has the same data and `description` of the settings.
    """
    if str(options.get("precision") or 32) not in PRECISIONS:
        raise InputError(
            f"precision={options['precision']} is not supported. Use 32, bf16-mixed or 16-mixed."
        )
    settings = {"use_distributed_sampler": False, "log_every_n_steps": 1, **options}
    checkpoint = None
    callbacks: list[Callback] = [
        _StopWhenStalled("held_out_loss", patience=patience, check_finite=False, strict=False)
    ]
    if options.get("default_root_dir") is not None:
        folder = Path(options["default_root_dir"]).expanduser()
        loggers = [
            CSVLogger(folder, name="csv"),
            TensorBoardLogger(folder, name="tensorboard", default_hp_metric=False),
        ]
        settings = {"logger": loggers, "enable_checkpointing": True, **settings}
        if settings["enable_checkpointing"]:
            checkpoint = folder / "last.ckpt"
            saver = ModelCheckpoint(
                folder, "last", enable_version_counter=False, save_on_train_epoch_end=True
            )
            callbacks += [
                saver,
                _SameRun(_fingerprint(f"{description} {list(training.state_dict())}", data), checkpoint),
            ]
    given = options.get("callbacks") or []
    settings["callbacks"] = [*callbacks, *(given if isinstance(given, list | tuple) else [given])]

    with quiet_trainer(device, **settings) as trainer:
        warnings.filterwarnings("ignore", "Checkpoint directory .* exists and is not empty")
        resume = checkpoint if checkpoint is not None and checkpoint.exists() else None
        trainer.fit(training.train(), datamodule=data, ckpt_path=resume, weights_only=True)
    if not training.best_epoch:
        raise InputError(
            "Training gave no finite loss on the held-out patients. Check any custom stage or loss, and that "
            "the trainer's settings let validation run."
        )
    training.restore_best()
    training.to(device).eval().zero_grad()
    return trainer.global_rank


class _StopWhenStalled(EarlyStopping):
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning would train one more epoch after the checkpoint of a run that had already stopped.
        trainer.should_stop |= self.wait_count >= self.patience


class _SameRun(Callback):
    """Refuses the checkpoint of other data or settings."""

    def __init__(self, fingerprint: str, path: Path) -> None:
        self.fingerprint, self.path = fingerprint, path

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.path.exists():
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            if saved.get("fingerprint") != self.fingerprint:
                raise InputError(
                    f"{self.path} is from a training on other data or settings, or by another release. Choose another "
                    "default_root_dir, or delete that file."
                )

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["fingerprint"] = self.fingerprint


def _fingerprint(description: str, data: FusionData) -> str:
    digest = hashlib.sha256(description.encode())
    targets = data.patients.targets
    for values in (*data.patients.omics, targets.time, targets.event, data.held_out):
        if values is not None:
            digest.update(values.cpu().contiguous().numpy().data)
    return digest.hexdigest()
