"""One run of the fusion's training, with its logs and its checkpoint."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger

from stratify.errors import InputError
from stratify.training.callbacks import KeepBest, Resumable, SeedSteps, StopWhenStalled
from stratify.training.data import CohortData
from stratify.training.fingerprint import fingerprint
from stratify.training.fusion import FusionTraining
from stratify.training.optimizers import MONITORED
from stratify.training.options import without_placement
from stratify.training.runner import quiet_trainer

PRECISIONS = ("32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed")


class Trained(NamedTuple):
    history: pd.DataFrame  # a row for each epoch, after one for the untrained network
    best_epoch: int
    rank: int


@torch.no_grad()
def held_out_scores(training: FusionTraining, data: CohortData) -> dict[str, float]:
    """What a validation would log, without a Trainer."""
    for batch in data.val_dataloader():
        training.eval().validation_step(batch)
    return {f"held_out_{name}": value for name, value in training.collect_scores().items()}


def fit_fusion(
    training: FusionTraining,
    data: CohortData,
    options: Mapping[str, Any],
    *,
    patience: int,
    untrained: Mapping[str, float],
    settings: Any,
) -> Trained:
    """Train with these Trainer arguments until the held-out loss stalls, and keep the best epoch.

    `default_root_dir` receives the logs and last.ckpt. A run resumes from that checkpoint if it has the same
    data, `settings` and `untrained` scores.
    """
    if str(options.get("precision") or 32) not in PRECISIONS:
        raise InputError(
            f"precision={options['precision']} is not supported. Use 32, bf16-mixed or 16-mixed."
        )
    device, best, resume = data.prepared.present.device, KeepBest(), None
    arguments = {"log_every_n_steps": 1, **options}
    callbacks: list[Callback] = [best, SeedSteps(data.seed), StopWhenStalled(patience)]
    if options.get("default_root_dir") is not None:
        folder = Path(options["default_root_dir"]).expanduser()
        loggers = [
            CSVLogger(folder, name="csv"),
            TensorBoardLogger(folder, name="tensorboard", default_hp_metric=False),
        ]
        arguments = {"logger": loggers, "enable_checkpointing": True, **arguments}
        if arguments["enable_checkpointing"]:
            effective = without_placement(options) | {"max_epochs": None}  # a run may be given more
            patients = data.patients.omics, data.patients.outcomes, data.held_out
            saver = Resumable(folder, fingerprint(settings, effective, patients), untrained[MONITORED])
            callbacks.append(saver)
            resume = saver.path if saver.path.exists() else None
    given = options.get("callbacks") or []
    arguments["callbacks"] = [*callbacks, *(given if isinstance(given, list | tuple) else [given])]

    with quiet_trainer(device, **arguments) as trainer:
        warnings.filterwarnings("ignore", "Checkpoint directory .* exists and is not empty")
        trainer.fit(training.train(), datamodule=data, ckpt_path=resume, weights_only=True)
    if not best.best_epoch:
        raise InputError(
            "Training gave no finite loss on the held-out patients. Check any custom stage or loss, and that "
            "the trainer's settings let validation run."
        )
    training.load_state_dict(best.best_state)
    training.to(device).eval().zero_grad()
    history = pd.DataFrame([dict(untrained), *best.history]).rename_axis("epoch")
    return Trained(history, best.best_epoch, trainer.global_rank)
