"""Clinical columns as the numbers of a regression."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import find_column, level_key, standard_columns
from stratify.data.clinical.variables import (
    MAX_CODES,
    ColumnType,
    column_type,
    has_stated_order,
    is_quantity,
    ordered_ranks,
)
from stratify.data.wording import examples
from stratify.errors import InputError
from stratify.storable import storable

USUAL_COVARIATES = ("age", "sex", "stage")


@storable
class CovariateEncoder:
    """Turn clinical columns into numbers.

    Numeric and ordered columns give one number, with gaps at the training median. A categorical column
    gives an indicator for each level but the commonest; a gap or an unseen level gets the training shares.
    With `codes_as_levels`, every column that is not numeric gets indicators.
    """

    types_: dict[str, str]  # how each column is encoded
    levels_: dict[str, list[str]]  # the reference level first, or in rank order
    fill_: dict[str, list[float]]  # the value of each encoded column at a gap

    def __init__(self, columns: Iterable[str], *, codes_as_levels: bool = False) -> None:
        self.columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
        self.codes_as_levels = codes_as_levels

    def fit(self, clinical: pd.DataFrame | None) -> "CovariateEncoder":
        self.types_, self.levels_, self.fill_ = {}, {}, {}
        for name in self.columns:
            column = find_column(clinical, name)
            if column.isna().all():
                raise InputError(f"The clinical column {name!r} is empty for these patients. Leave it out.")
            self.types_[name] = self._encoding(column)
            if self.types_[name] == "categorical":
                shares = _spelled_alike(column).value_counts(normalize=True).sort_index()
                shares = shares.sort_values(ascending=False, kind="stable")
                _refuse_identifiers(name, column, len(shares))
                self.levels_[name], self.fill_[name] = list(shares.index), shares.iloc[1:].tolist()
                continue
            if has_stated_order(column):
                self.levels_[name] = [str(level) for level in column.cat.categories]
            self.fill_[name] = [float(np.nanmedian(self._numbers(name, column)))]
        return self

    @property
    def names(self) -> list[str]:
        """The columns that `transform` returns."""
        names = []
        for name in self.columns:
            is_categorical = self.types_[name] == "categorical"
            names += [f"{name}={level}" for level in self.levels_[name][1:]] if is_categorical else [name]
        return names

    def transform(self, clinical: pd.DataFrame | None) -> pd.DataFrame:
        encoded = {}
        for name in self.columns:
            column = find_column(clinical, name)
            if self.types_[name] == "categorical":
                codes = self._codes(name, column)
                for code, level in enumerate(self.levels_[name][1:], start=1):
                    encoded[f"{name}={level}"] = np.where(
                        codes < 0, self.fill_[name][code - 1], codes == code
                    )
            else:
                numbers = self._numbers(name, column)
                encoded[name] = np.where(np.isnan(numbers), self.fill_[name][0], numbers)
        return pd.DataFrame(encoded, index=None if clinical is None else clinical.index, dtype=float)

    def n_filled(self, clinical: pd.DataFrame | None) -> dict[str, int]:
        """For each column with gaps or unseen levels, the number of patients whose value `transform` fills."""
        counts = {}
        for name in self.columns:
            column, is_categorical = find_column(clinical, name), self.types_[name] == "categorical"
            gaps = self._codes(name, column) < 0 if is_categorical else np.isnan(self._numbers(name, column))
            counts[name] = int(gaps.sum())
        return {name: n for name, n in counts.items() if n}

    def unseen_levels(self, clinical: pd.DataFrame | None) -> dict[str, list[str]]:
        """The values of categorical columns that training did not have."""
        columns = {
            n: find_column(clinical, n).dropna() for n in self.columns if self.types_[n] == "categorical"
        }
        unseen = {name: column[self._codes(name, column) < 0] for name, column in columns.items()}
        return {name: sorted(column.astype(str).unique()) for name, column in unseen.items() if len(column)}

    def _encoding(self, column: pd.Series) -> ColumnType:
        kind = column_type(column)
        if self.codes_as_levels:
            return "numeric" if kind == "numeric" else "categorical"
        # A Cox model has few events to spend, so a score from 0 to 4 gets one coefficient, as a stage does.
        return "numeric" if is_quantity(column) else kind

    def _codes(self, name: str, column: pd.Series) -> np.ndarray:
        levels = pd.Index([level_key(level) for level in self.levels_[name]])
        return levels.get_indexer(column.astype(object).map(level_key, na_action="ignore"))

    def _numbers(self, name: str, column: pd.Series) -> np.ndarray:
        if name in self.levels_:
            codes = self._codes(name, column)
            return np.where(codes < 0, np.nan, codes + 1.0)
        numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
        if self.types_[name] == "ordered" or (column_type(column) == "ordered" and not is_quantity(column)):
            return ordered_ranks(column).to_numpy()
        if len(bad := column[column.notna() & ~np.isfinite(numbers)]):
            raise InputError(
                f"The clinical column {name!r} must hold finite numbers, but {str(bad.index[0])!r} has "
                f"{examples(bad[:1])}. Correct it, or leave the cell empty."
            )
        return numbers.to_numpy()


def usual_covariates(clinical: pd.DataFrame | None) -> list[str]:
    """The columns of age, sex and stage, under any portal's name, that vary and that most patients have."""
    if clinical is None:
        return []
    found = []
    for role in USUAL_COVARIATES:
        found += [name for name in standard_columns(clinical, role) if _is_usable(clinical[name])][:1]
    return found


def _is_usable(column: pd.Series) -> bool:
    # Free text, such as ages with a "90 or older" among them, cannot go into a model.
    most = MAX_CODES if column_type(column) == "categorical" else len(column)
    if column.notna().mean() > 0.5 and 1 < column.nunique() <= most:
        with suppress(InputError):
            CovariateEncoder([str(column.name)]).fit(column.to_frame())
            return True
    return False


def _spelled_alike(column: pd.Series) -> pd.Series:
    text = column.dropna().astype(str).str.strip().str.removesuffix(".0").reset_index(drop=True)
    keys = text.str.casefold()
    return keys.map(text.sort_values().groupby(keys).first())


def _refuse_identifiers(name: str, column: pd.Series, n_levels: int) -> None:
    known = column.dropna().astype(str)
    is_number = pd.to_numeric(known, errors="coerce").notna()
    if n_levels > MAX_CODES and 0.8 < is_number.mean() < 1:
        raise InputError(
            f"The clinical column {name!r} holds numbers and also {examples(known[~is_number].unique())}. "
            "Replace that text with a number, or leave those cells empty."
        )
    if n_levels > max(MAX_CODES, len(known) / 2):
        raise InputError(
            f"The clinical column {name!r} has {n_levels} levels among {len(known)} patients, too many to "
            "estimate. Group its levels, or leave it out."
        )
