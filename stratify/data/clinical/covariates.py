"""Clinical columns as variables: numeric, ordered (stage, grade) or categorical."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import find_column, level_key
from stratify.data.wording import examples
from stratify.errors import InputError
from stratify.storable import storable

ColumnType = Literal["numeric", "ordered", "categorical"]

ROMAN = {"0": 0, "i": 1, "ii": 2, "iii": 3, "iv": 4}
WORD_RANKS = {"low": 1, "intermediate": 2, "medium": 2, "high": 3}
RANK = re.compile(
    r"(?:(?:stage|grade|figo|who|g|[cp]?[tnm])[ _]?([0-4])|(?:(?:stage|grade|figo|who|g)[ _]?)?(iv|i{1,3}|0))"
    r"(?:[a-e]\d?|s|mi)?(?: ?\(.*\))?|([0-4])[a-e]?"
)
NOT_ASSESSED = re.compile(r"[cp]?[tnm]?x")
BATCH_NAME = re.compile(r"batch|plate|site|cent(er|re)|run|lane|plex|study|trial|cohort", flags=re.IGNORECASE)


def column_type(column: pd.Series) -> ColumnType:
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return "ordered"
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        return "numeric"
    levels = column.dropna().astype(str).str.casefold()
    levels = levels[~levels.str.fullmatch(NOT_ASSESSED)]
    # A few stray values, such as "I/II NOS", do not make a stage column unordered.
    ranks = ordered_ranks(levels)
    return "ordered" if ranks.nunique() > 1 and ranks.notna().mean() >= 0.9 else "categorical"


def ordered_ranks(column: pd.Series) -> pd.Series:
    """Stage IIB is 2, G3 is 3, T1a is 1. What has no rank is missing."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return column.cat.codes.where(column.notna()) + 1.0
    column = column.astype(object)
    return column.map({level: _rank(level) for level in column.dropna().unique()}).astype(float)


def _rank(level: object) -> float:
    text = level_key(level)
    if match := RANK.fullmatch(text):
        return int(match[1] or match[3]) if match[2] is None else ROMAN[match[2]]
    return WORD_RANKS.get(text.removesuffix(" grade"), np.nan)


@storable
class CovariateEncoder:
    """Turn clinical columns into numbers.

    Numeric and ordered columns give one number, with gaps at the training median. A categorical column
    gives an indicator for each level but the commonest; a gap or an unseen level gets the training shares.
    With `codes_as_levels`, ordered columns and whole numbers that look like batch codes are categorical.
    """

    def __init__(self, columns: Iterable[str], *, codes_as_levels: bool = False) -> None:
        self.columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
        self.codes_as_levels = codes_as_levels

    def fit(self, clinical: pd.DataFrame | None) -> "CovariateEncoder":
        self.types_: dict[str, str] = {}
        self.levels_: dict[str, list[str]] = {}  # the reference level first, or in rank order
        self.fill_: dict[str, list[float]] = {}
        for name in self.columns:
            column = find_column(clinical, name)
            if column.isna().all():
                raise InputError(f"The clinical column {name!r} is empty for these patients. Leave it out.")
            self.types_[name] = self._type(column)
            if self.types_[name] == "categorical":
                shares = _spelled_alike(column).value_counts(normalize=True).sort_index()
                shares = shares.sort_values(ascending=False, kind="stable")
                _refuse_identifiers(name, column, len(shares))
                self.levels_[name], self.fill_[name] = list(shares.index), shares.iloc[1:].tolist()
                continue
            if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
                self.levels_[name] = [str(level) for level in column.cat.categories]
            self.fill_[name] = [float(np.nanmedian(self._numbers(name, column)))]
        return self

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

    def unseen_levels(self, clinical: pd.DataFrame | None) -> dict[str, list[str]]:
        """The values of categorical columns that training did not have."""
        columns = {
            n: find_column(clinical, n).dropna() for n in self.columns if self.types_[n] == "categorical"
        }
        unseen = {name: column[self._codes(name, column) < 0] for name, column in columns.items()}
        return {name: sorted(column.astype(str).unique()) for name, column in unseen.items() if len(column)}

    def _type(self, column: pd.Series) -> ColumnType:
        kind, known = column_type(column), column.dropna()
        if not self.codes_as_levels:
            return kind
        if kind == "numeric":
            few = known.nunique() <= min(12, len(known) / 3)
            if not ((known % 1 == 0).all() and (few or BATCH_NAME.search(str(column.name)))):
                return "numeric"
        return "categorical"

    def _codes(self, name: str, column: pd.Series) -> np.ndarray:
        levels = pd.Index([level_key(level) for level in self.levels_[name]])
        return levels.get_indexer(column.astype(object).map(level_key, na_action="ignore"))

    def _numbers(self, name: str, column: pd.Series) -> np.ndarray:
        if name in self.levels_:
            codes = self._codes(name, column)
            return np.where(codes < 0, np.nan, codes + 1.0)
        numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
        if self.types_[name] == "ordered" or column_type(column) == "ordered":
            return ordered_ranks(column).to_numpy()
        if len(bad := column[column.notna() & ~np.isfinite(numbers)]):
            raise InputError(
                f"The clinical column {name!r} must hold finite numbers, but {str(bad.index[0])!r} has "
                f"{examples(bad[:1])}. Correct it, or leave the cell empty."
            )
        return numbers.to_numpy()


def _spelled_alike(column: pd.Series) -> pd.Series:
    text = column.dropna().astype(str).str.strip().str.removesuffix(".0").reset_index(drop=True)
    keys = text.str.casefold()
    return keys.map(text.sort_values().groupby(keys).first())


def _refuse_identifiers(name: str, column: pd.Series, n_levels: int) -> None:
    known = column.dropna().astype(str)
    is_number = pd.to_numeric(known, errors="coerce").notna()
    if n_levels > 12 and 0.8 < is_number.mean() < 1:
        raise InputError(
            f"The clinical column {name!r} holds numbers and also {examples(known[~is_number].unique())}. "
            "Replace that text with a number, or leave those cells empty."
        )
    if n_levels > max(12, len(known) / 2):
        raise InputError(
            f"The clinical column {name!r} has {n_levels} levels among {len(known)} patients, too many to "
            "estimate. Group its levels, or leave it out."
        )
