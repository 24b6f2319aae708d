"""The cohorts that the cases run on."""

import os
from pathlib import Path

import torch
from torch import Tensor

from speed_suite.case import Skipped
from stratify.data.clinical.survival import survival_of
from stratify.data.cohort import Cohort
from stratify.data.datasets import load_brca
from stratify.data.io.read import read_cohort
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.errors import InputError

K = 5
SIZES = {"small": 90, "medium": 600, "large": 2000}  # patients
FEATURES = (1000, 1000, 1000)
SEPARATION = 0.5  # clusters that overlap a little, so that iterative solvers have work to do
SEED = 20


def generated(n_patients: int, separation: float = SEPARATION, rare_share: float | None = None) -> Cohort:
    """K subtypes. With `rare_share`, the last holds that share of the patients."""
    shares = None if rare_share is None else [(1 - rare_share) / (K - 1)] * (K - 1) + [rare_share]
    return make_cohort(
        n_patients, K, n_features=FEATURES, proportions=shares, separation=separation, seed=SEED
    )


def shared_folder() -> Path:
    if not os.environ.get("STRATIFY_SHARED"):
        raise Skipped("STRATIFY_SHARED is not set")
    return Path(os.environ["STRATIFY_SHARED"])


def load(source: str | int) -> Cohort:
    """A number of generated patients, "brca", or a folder in STRATIFY_SHARED/cohorts or benchmark."""
    if isinstance(source, int):
        return generated(source)
    if source != "brca":
        folder = shared_folder() / "cohorts" / source
        return read_cohort(folder if folder.exists() else shared_folder() / "benchmark" / source)
    try:
        return load_brca()
    except InputError as error:
        raise Skipped(str(error)) from error


def omics_of(cohort: Cohort) -> dict[str, Tensor]:
    """The (n, p) values that stratify's methods see, which is what the peers are given."""
    return dict(Preprocessor().fit_transform(cohort).omics)


def follow_up(cohort: Cohort) -> tuple[Tensor, Tensor]:
    survival = survival_of(cohort)
    return survival.time, survival.event


def seeded() -> torch.Generator:
    return torch.Generator().manual_seed(SEED)
