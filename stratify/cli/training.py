"""Fit a method that Lightning trains: its logs, its checkpoints and its other ranks."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from hydra.core.utils import env_override

from stratify.cli.cohorts import read_data
from stratify.cli.inputs import fingerprint
from stratify.cli.output import RESUMABLE, Output
from stratify.cli.run import Run
from stratify.cli.terminal import Terminal
from stratify.data.cohort import Cohort
from stratify.data.prepare.prepared import Prepared
from stratify.methods.estimator import Estimator

# Lightning starts the other ranks by running this command again. They learn the folder from this variable.
_FOLDER_VARIABLE = "STRATIFY_TRAINING_FOLDER"
_DDP_ARGUMENTS = ("strategy", "devices", "num_nodes")


def fit_with_checkpoints(run: Run, model: Estimator, prepared: Prepared, output: Output) -> None:
    """Fit. Training goes on from the checkpoint of an interrupted run with the same settings and data."""
    parameters = model.get_params(deep=False)
    if "trainer" not in parameters:
        model.fit(prepared)
        return
    folder = output.resumable / fingerprint(run.settings.as_config())
    if any(folder.rglob("*.ckpt")):
        run.terminal.progress("Resuming from the checkpoint of an interrupted run")
    with env_override({_FOLDER_VARIABLE: str(folder)}):
        _fit_in(folder, model, prepared)
    if folder.exists():
        shutil.copytree(folder, output.staged / "training")
    # The refits for the evidence run in this process alone, and the saved model holds no path.
    trainer = parameters["trainer"] or {}
    model.set_params(trainer={name: trainer[name] for name in trainer if name not in _DDP_ARGUMENTS} or None)


def is_secondary_rank(run: Run) -> bool:
    """Whether this is a DDP process other than rank 0."""
    if "strategy" not in run.settings.trainer:
        return False
    from pytorch_lightning.utilities import rank_zero_only

    return bool(getattr(rank_zero_only, "rank", 0))


def train_on_secondary_rank(run: Run, model: Estimator) -> None:
    """Take this rank's share of the training, and write nothing."""
    # Under srun or torchrun, rank 0 did not start this process, and so did not set the variable.
    folder = run.folder() / RESUMABLE / fingerprint(run.settings.as_config())
    cohort = read_data(replace(run, terminal=Terminal(quiet=True)))
    _fit_in(Path(os.environ.get(_FOLDER_VARIABLE, folder)), model, cohort)


def _fit_in(folder: Path, model: Estimator, patients: Cohort | Prepared) -> None:
    trainer = model.get_params(deep=False)["trainer"] or {}
    model.set_params(trainer={**trainer, "default_root_dir": str(folder)}).fit(patients)
