"""Outcomes among the features, which would leak into a fit."""

import pandas as pd

from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.wording import examples
from stratify.errors import InputError


def refuse_outcome_names(features: pd.Index, source: str) -> None:
    """Survival or labels among the features would leak into the fit. They stand at either end of a table."""
    ends = [str(name) for name in features[:100].append(features[100:][-100:])]
    survival = [name for name in ends if is_survival_column(name)]
    # One name alone, such as DSS, can be a gene.
    outcomes = (survival if len(survival) > 1 else []) + [name for name in ends if name.lower() == "label"]
    if outcomes:
        raise InputError(
            f"{source} is read as an omic, but has the clinical columns {examples(outcomes)}. Keep those in "
            "the clinical table: in a folder, that is a file with 'clinical' in its name."
        )
