"""Fit a method that Lightning trains: its logs, its checkpoints and its other ranks."""

import shutil
from dataclasses import replace
from pathlib import Path

from stratify.cli.cohorts import read_data
from stratify.cli.inputs import fingerprint
from stratify.cli.output import Output
from stratify.cli.run import Run
from stratify.cli.settings.trainer import rank_and_world_size, trainer_arguments
from stratify.cli.terminal import Terminal
from stratify.data.cohort import Cohort
from stratify.data.prepare.prepared import Prepared
from stratify.methods.estimator import Estimator
from stratify.training.options import without_placement


def fit_with_checkpoints(run: Run, model: Estimator, prepared: Prepared, output: Output) -> None:
    """Fit. Training goes on from the checkpoint of an interrupted run with the same settings and data."""
    if "trainer" not in model.get_params(deep=False):
        model.fit(prepared)
        return
    folder = _training_folder(run, output)
    if any(folder.rglob("*.ckpt")):
        run.terminal.progress("Resuming from the checkpoint of an interrupted run")
    if run.is_distributed:
        count = rank_and_world_size(run.settings.as_config(), run.device)[1]
        run.terminal.progress(
            f"Training in {count} processes"
            if count > 1
            else "Training in one process: trainer.devices=N starts more"
        )
    _fit_in(folder, run, model, prepared)
    if folder.exists():
        shutil.copytree(folder, output.staged / "training")


def is_secondary_rank(run: Run) -> bool:
    """Whether this is a DDP process other than rank 0."""
    return run.is_distributed and rank_and_world_size(run.settings.as_config(), run.device)[0] > 0


def train_on_secondary_rank(run: Run, model: Estimator, output: Output) -> None:
    """Take this rank's share of the training, and write nothing."""
    output.check()  # if rank 0 refuses the folder, this rank would wait for it in vain
    cohort = read_data(replace(run, terminal=Terminal(quiet=True)))
    _fit_in(_training_folder(run, output), run, model, cohort)


def _training_folder(run: Run, output: Output) -> Path:
    return output.resumable / fingerprint(run.settings.as_config())


def _fit_in(folder: Path, run: Run, model: Estimator, patients: Cohort | Prepared) -> None:
    arguments = trainer_arguments(run.settings.as_config(), folder)
    model.set_params(trainer={**arguments, "default_root_dir": str(folder)}).fit(patients)
    model.set_params(trainer=without_placement(arguments) or None)  # refits run here, and record nothing
