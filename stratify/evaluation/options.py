"""What the evidence covers, and how much work goes into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike

import pandas as pd
import torch
from pandas.api.types import is_list_like

from stratify.data.clinical.covariates import CovariateEncoder
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.leaks import refuse_outcome_columns
from stratify.data.wording import examples
from stratify.errors import InputError, whole_number
from stratify.evaluation.times import parse_time
from stratify.functional.sampling import seeded_generator

_MINIMA = {"seed": 0, "permutations": 99, "resamples": 0, "trees": 0, "markers": 0}
_LISTS = ("covariates", "crosstabs", "kaplan_meier", "batch", "gene_sets")


@dataclass(frozen=True)
class EvidenceOptions:
    """Options of `evaluate_subtypes`, `evaluate_risk` and `validate_risk`. A count of 0 leaves that analysis out."""

    seed: int = 0
    permutations: int = 10_000
    """The most permutations that one log-rank test may use."""
    covariates: Sequence[str] | None = None
    """Clinical columns that hazard ratios are adjusted for. None: a risk model's own, or age, sex and stage."""
    crosstabs: Sequence[str] = ()
    """Clinical columns to cross-tabulate with the subtypes, besides `label`."""
    kaplan_meier: Sequence[str] = ()
    """Clinical columns that get their own survival curves."""
    batch: Sequence[str] = ()
    """Clinical columns to test as confounders even if they are numbers, or are named like a diagnosis."""
    resamples: int | None = None
    """Refits for stability. None: 10 for up to 300 patients, else 5, each on a limited number of patients."""
    trees: int = 0
    """Trees in the iCluF paper's random forest. Its ranking of features is noisy with under a few thousand."""
    markers: int = 20
    """Marker features listed per subtype, omic and direction."""
    gene_sets: Sequence[str] = ("hallmark",)
    """GMT files, or "hallmark" for MSigDB's Hallmark sets."""
    omic_subsets: bool = False
    """Refit on subsets of the omics."""
    times: Sequence[float | str] | None = None
    """When a risk model is judged: numbers in its unit of time, or text such as "2y". None: 1, 3 and 5 years."""

    def __post_init__(self) -> None:
        for name, minimum in _MINIMA.items():
            value = getattr(self, name)
            if value is not None or name != "resamples":
                object.__setattr__(self, name, whole_number(name, value, minimum))
        if self.omic_subsets not in (True, False):
            raise InputError(f"omic_subsets must be true or false, not {self.omic_subsets!r}.")
        for name in _LISTS:
            value = getattr(self, name)
            if value is not None or name != "covariates":
                names = [value] if isinstance(value, str | Integral | PathLike) else value or ()
                object.__setattr__(self, name, tuple(dict.fromkeys(map(str, names))))
        if self.times is not None:
            times = tuple(self.times) if is_list_like(self.times) else (self.times,)
            for time in times:
                parse_time(time)
            object.__setattr__(self, "times", times)

    def check_covariates(self, clinical: pd.DataFrame | None) -> None:
        """Refuse covariates that the table lacks, that cannot be encoded, or that hold the outcome."""
        if outcomes := [name for name in self.covariates or () if is_survival_column(name)]:
            raise InputError(f"covariates cannot hold the outcome {examples(outcomes)}. Leave it out.")
        CovariateEncoder(self.covariates or ()).fit(clinical)
        refuse_outcome_columns(clinical, self.covariates or (), "covariates")

    def generator(self) -> torch.Generator:
        """A fresh generator for each analysis, so that leaving one out does not change another."""
        return seeded_generator(self.seed)
