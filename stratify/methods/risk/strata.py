"""Strata: groups of patients, such as cancers or sites, that each have their own baseline hazard."""

from collections.abc import Sequence

import pandas as pd

from stratify.data.clinical.columns import find_column, level_key
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.leaks import refuse_outcome_columns
from stratify.data.wording import count, examples
from stratify.errors import InputError


def stratum_names(clinical: pd.DataFrame | None, column: str, known: Sequence[str] = ()) -> pd.Series:
    """Each patient's stratum as text, in one spelling, which is that of `known` if it has one. None at a gap."""
    values = find_column(clinical, column).astype(object)
    spellings = [*known, *sorted(str(value).strip().removesuffix(".0") for value in values.dropna().unique())]
    names = {level_key(name): name for name in reversed(spellings)}
    found = [None if pd.isna(value) else names[level_key(value)] for value in values]
    return pd.Series(found, values.index, dtype=object, name="stratum")


def training_strata(clinical: pd.DataFrame, column: str, covariates: Sequence[str]) -> pd.Series:
    """The strata of the patients in a survival fit, or an error if the column cannot give any."""
    if not isinstance(column, str):
        raise InputError(f"strata={column!r} must name one clinical column. Join several into one first.")
    names, found = stratum_names(clinical, column), find_column(clinical, column).name
    if is_survival_column(str(found)):
        raise InputError(f"strata={column!r} is the outcome itself. Name a column such as the site.")
    refuse_outcome_columns(clinical, [column], "strata")
    if found in [find_column(clinical, name).name for name in covariates]:
        raise InputError(f"{column!r} is in both strata and covariates. Leave it out of one.")
    if len(gaps := names.index[names.isna()]):
        raise InputError(
            f"strata={column!r} is empty for {count(len(gaps), 'patient')} ({examples(gaps)}). "
            "Give them a stratum, or leave them out."
        )
    if names.nunique() > len(names) / 2:
        raise InputError(
            f"strata={column!r} has {names.nunique()} levels among {len(names)} patients, and only patients of "
            "one stratum are compared. Group its levels, or name it in covariates."
        )
    return names
