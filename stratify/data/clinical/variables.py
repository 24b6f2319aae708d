"""The type of a clinical column: numeric, ordered (stage, grade) or categorical."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import level_key
from stratify.data.clinical.groups import as_groups, as_levels

ColumnType = Literal["numeric", "ordered", "categorical"]

MAX_CODES = 12  # whole numbers with more values than this are measurements, unless their name says otherwise
ROMAN = {"0": 0, "i": 1, "ii": 2, "iii": 3, "iv": 4}
WORD_RANKS = {"low": 1, "intermediate": 2, "medium": 2, "high": 3}
RANK = re.compile(
    r"(?:(?:stage|grade|figo|who|g|[cp]?[tnm])[ _]?([0-4])|(?:(?:stage|grade|figo|who|g)[ _]?)?(iv|i{1,3}|0))"
    r"(?:[a-e]\d?|s|mi)?(?: ?\(.*\))?|([0-4])[a-e]?"
)
NOT_ASSESSED = re.compile(r"[cp]?[tnm]?x")

# These are matched against the words of a column's name.
_BATCH = r"batch|plate|plex|platform|lane|flow ?cell|cent(er|re)|hospital|institution|trial|tss"
BATCH_NAME = re.compile(rf"\b({_BATCH})(es|s|id|\d+)?\b|source site|^(site|study|cohort|run|lab)( id)?$")
# Whole numbers are codes under a name that ends so. "Days in hospital" and "site count" are measurements.
CODE_NAME = re.compile(
    rf"(?!.*\b(to|on|in|at|since|from|per)\b)(.*batch|(.* )?(seq|rna|dna|tmt|array)?({_BATCH}|run|site|study|cohort))"
    r" ?(id|no|nr|num|number|code|name|\d+)?"
)
GRADED_NAME = re.compile(r"\b(stage|grade)\b")


def column_type(column: pd.Series) -> ColumnType:
    """The one typing that adjustment, covariates, the report and `task=inspect` share."""
    if has_stated_order(column):
        return "ordered"
    known = column.dropna()
    if not _holds_numbers(column):
        levels = known.astype(str).str.casefold()
        ranks = ordered_ranks(levels[~levels.str.fullmatch(NOT_ASSESSED)])
        # A few stray values, such as "I/II NOS", do not make a stage column unordered.
        return "ordered" if ranks.nunique() > 1 and ranks.notna().mean() >= 0.9 else "categorical"
    n_values, whole = known.nunique(), _is_whole(known)
    if whole and _is_named_like_codes(column):
        return "categorical"
    if whole and n_values <= MAX_CODES and GRADED_NAME.search(name_words(column)):
        return "ordered"
    most_levels = min(MAX_CODES if whole else 2, len(known) / 3)
    return "categorical" if n_values <= max(most_levels, 1) else "numeric"


def is_quantity(column: pd.Series) -> bool:
    """Whether the column's own numbers can stand for it, as those of an age or of a score from 0 to 4 can."""
    return _holds_numbers(column) and not (_is_whole(column.dropna()) and _is_named_like_codes(column))


def is_batch(column: pd.Series) -> bool:
    """Whether the column's name says that it records where or when the samples were processed."""
    return bool(BATCH_NAME.search(name_words(column)))


def has_stated_order(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.cat.ordered)


def ordered_ranks(column: pd.Series) -> pd.Series:
    """Stage IIB is 2, G3 is 3, T1a is 1. What has no rank is missing."""
    if has_stated_order(column):
        return column.cat.codes.where(column.notna()) + 1.0
    column = column.astype(object)
    return column.map({level: _rank(level) for level in column.dropna().unique()}).astype(float)


@dataclass
class Variable:
    """A clinical column's known values: floats if numeric, otherwise categorical."""

    type: ColumnType
    values: pd.Series

    def levels(self) -> pd.Series:
        """The values as groups; numbers are cut into thirds."""
        if self.type != "numeric":
            return self.values
        thirds = pd.qcut(self.values, 3, duplicates="drop")
        ranges = self.values.groupby(thirds, observed=False).agg(["min", "max"])
        names = [f"{low:.6g} to {high:.6g}" for low, high in ranges.to_numpy()]
        return as_groups(thirds.map(dict(zip(ranges.index, names, strict=True))))


def as_variable(column: pd.Series, *, codes: bool = False) -> Variable:
    """Type a column. `codes` says that it is known to name groups, as labels and stated batches do."""
    known = column.dropna()
    if _holds_numbers(known):
        known = known[np.isfinite(known.astype(float))]
    kind = column_type(known)
    if kind == "numeric" and not (codes and _is_whole(known)):
        return Variable("numeric", known.astype(float))
    if kind != "ordered" or codes:
        return Variable("categorical", as_levels(known))
    if _holds_numbers(known):
        return Variable("ordered", as_groups(known))
    ranks = ordered_ranks(known).dropna()
    spellings = known[ranks.index].astype(str).groupby(ranks).agg(_rank_name)
    return Variable("ordered", as_groups(ranks).cat.rename_categories(list(spellings)))


def _rank_name(spellings: pd.Series) -> str:
    """The name of a rank's spellings together: "Stage II" for Stage IIA and Stage IIB."""
    shortest = min(spellings.unique(), key=len)
    stem = re.sub(r"(?i)(?<=[iv\d])[a-d]\d?$", "", shortest)
    return stem if spellings.str.casefold().nunique() > 1 else shortest


def _rank(level: object) -> float:
    text = level_key(level)
    if match := RANK.fullmatch(text):
        return int(match[1] or match[3]) if match[2] is None else ROMAN[match[2]]
    return WORD_RANKS.get(text.removesuffix(" grade"), np.nan)


def _holds_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def _is_whole(numbers: pd.Series) -> bool:
    return bool((numbers % 1 == 0).all())


def _is_named_like_codes(column: pd.Series) -> bool:
    return bool(CODE_NAME.fullmatch(name_words(column)))


def name_words(column: pd.Series) -> str:
    """A column's name in lower case, with spaces for its punctuation and between camelCase words."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name))).strip().lower()
