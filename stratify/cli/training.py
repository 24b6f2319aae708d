"""Fit a method that Lightning trains: its logs, its checkpoints and its other ranks."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override

from stratify.cli.build import read_data, with_defaults
from stratify.cli.output import RESUMABLE, Output
from stratify.cli.run import Run, signature
from stratify.cli.terminal import Terminal
from stratify.data.cohort import Cohort

# Lightning starts the other ranks by running this command again. They learn the folder from here.
_FOLDER_VARIABLE = "STRATIFY_TRAINING_FOLDER"
_FOR_SEVERAL_PROCESSES = ("strategy", "devices", "num_nodes")


def fit_with_checkpoints(run: Run, model: Any, cohort: Cohort, output: Output) -> None:
    """Fit. Training goes on from the checkpoint of an interrupted run with the same settings and data."""
    if "trainer" not in model.get_params(deep=False):
        model.fit(cohort)
        return
    trainer = model.trainer or {}
    folder = _checkpoints(output.resumable, run, model)
    if any(folder.rglob("*.ckpt")):
        run.terminal.progress("Resuming from the checkpoint of an interrupted run")
    with env_override({_FOLDER_VARIABLE: str(folder)}):
        _fit_in(folder, model, cohort)
    if folder.exists():
        shutil.copytree(folder, output.staged / "training")
    # The refits for the evidence run in this process alone, and the saved model holds no path.
    model.set_params(trainer={k: v for k, v in trainer.items() if k not in _FOR_SEVERAL_PROCESSES} or None)


def is_assisting_rank(run: Run) -> bool:
    """Whether this is a DDP process other than rank 0."""
    if "strategy" not in run.settings["trainer"]:
        return False
    from pytorch_lightning.utilities import rank_zero_only

    return bool(getattr(rank_zero_only, "rank", 0))


def assist_training(run: Run, model: Any) -> None:
    """Take this rank's share of the training, and write nothing."""
    named = _checkpoints(run.folder() / RESUMABLE, run, model)
    cohort = read_data(replace(run, terminal=Terminal(quiet=True)))
    _fit_in(Path(os.environ.get(_FOLDER_VARIABLE, named)), model, cohort)


def _checkpoints(parent: Path, run: Run, model: Any) -> Path:
    return parent / signature(with_defaults(run.settings, model))


def _fit_in(folder: Path, model: Any, cohort: Cohort) -> None:
    model.set_params(trainer={**(model.trainer or {}), "default_root_dir": str(folder)}).fit(cohort)
