"""The real cohorts that the accuracy scripts read. STRATIFY_SHARED names their folder."""

import os
import sys
from functools import cache
from pathlib import Path

import pandas as pd

import stratify
from stratify.data import datasets
from stratify.data.cohort import Cohort
from stratify.data.synthetic import make_cohort

# Those on which the R programs were run.
LABELLED = ("acc", "esca", "sarc", "thym", "uvm", "brca_jive", "kidney")
# Those on which known labels are learned.
TCGA = ["blca", "brca", "gbmlgg", "kirc", "kirp", "luad", "ov", "prad", "skcm", "stad", "thca"]
CLASSIFIED = [
    "cptac_brca",
    "medulloblastoma_kool",
    "rosmap",
    "stomach_acrg",
    *(f"tcga_{name}" for name in TCGA),
]


def shared_folder() -> Path:
    if not os.environ.get("STRATIFY_SHARED"):
        sys.exit(
            "Set STRATIFY_SHARED to the folder that holds cohorts/, benchmark/, reference/ and upstream/."
        )
    return Path(os.environ["STRATIFY_SHARED"])


def folders() -> dict[str, Path]:
    paths = (path for part in ("cohorts", "benchmark") for path in sorted((shared_folder() / part).iterdir()))
    return {path.name: path for path in paths if path.is_dir()}


@cache
def read(name: str) -> Cohort:
    """One of the `folders`, or brca or demo."""
    if name in ("brca", "demo"):
        return datasets.load_brca() if name == "brca" else make_cohort()
    return stratify.read_cohort(folders()[name])


def labels_of(cohort: Cohort) -> pd.Series:
    assert cohort.clinical is not None
    return cohort.clinical["label"].dropna()


def known_k(cohort: Cohort) -> int:
    return min(labels_of(cohort).nunique(), 5)
