"""The preparation of one omic, as it is learned on training patients. `replay` applies it to new ones."""

import numpy as np
import pandas as pd

from stratify.data.limits import check_memory
from stratify.data.matrix import row_blocks
from stratify.data.prepare.choice import FeatureChoice
from stratify.data.prepare.features import COUNTING_SUMMARIES, merge_columns
from stratify.data.prepare.kinds import EXPRESSION, UNLOGGED, detect_kind
from stratify.data.prepare.logarithm import library_shares, library_sizes, log_in_place
from stratify.data.prepare.rows import patients_with_omic, submatrix, typical_rows
from stratify.data.prepare.shape import unit_factor
from stratify.data.prepare.statistics import (
    column_medians,
    column_moments,
    column_range,
    count_per_column,
    order_statistics,
)
from stratify.data.prepare.wild import capped, caps, tail_size, without_lone_extreme
from stratify.errors import InputError
from stratify.storable import storable

MAX_FEATURE_GAPS = 0.2
MIN_DETECTED_SHARE, MIN_DETECTED = 0.05, 3


@storable
class OmicRecipe:
    """`fit` returns the prepared rows, and a mask of the table's rows that they belong to."""

    kind_: str
    features_: pd.Index  # (p,) those that are usable
    dropped_features_: pd.Index
    dropped_: dict[str, int]  # their number, by reason
    n_features_read_: int
    n_patients_: int
    n_filled_: int
    minimum_: float  # of the values as given
    maximum_: float
    median_: np.ndarray  # (p,) after any logarithm, as are the next two
    mean_: np.ndarray
    spread_: np.ndarray
    library_shares_: np.ndarray  # for counts: (p,) each feature's share of all reads
    library_size_: float  # for counts: the median total
    # Models that were saved without these take the defaults.
    unit_factor_: float = 1.0  # multiplies the values before the logarithm
    chosen_: np.ndarray | None = None  # (p,) marks the features that are kept, if not all are
    caps_: np.ndarray | None = None  # (2, p) the least and the greatest value, after any logarithm
    n_capped_: int = 0

    def __init__(self, name: str, source: str) -> None:
        self.name, self.source = name, source

    def fit(
        self,
        frame: pd.DataFrame,
        kind: str | None,
        choice: FeatureChoice,
        *,
        max_zero_share: float | None = None,
        cap_wild: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        given, names = frame.to_numpy(), frame.columns
        check_memory(f"Preparing {self.source}", given.nbytes)
        self.n_features_read_ = len(names)
        values = given
        if not names.is_unique:
            codes, names = pd.factorize(names)
            are_calls = all(np.isin(np.nan_to_num(given[rows]), (0, 1)).all() for rows in row_blocks(given))
            merge_as = "binary" if are_calls else "continuous"
            values = merge_columns(values, np.arange(len(codes)), codes, len(names), merge_as)
        low, high, has_gaps = column_range(values)
        rows = patients_with_omic(values) if has_gaps else np.ones(len(values), dtype=bool)
        if not rows.all():
            values = values[rows]
            low, high, has_gaps = column_range(values)
        gaps = count_per_column(values, np.isnan) if has_gaps else np.zeros(len(names), dtype=int)

        self.dropped_ = {}
        kept = np.ones(len(names), dtype=bool)
        summaries = np.zeros(len(names), dtype=bool)
        positions = names.get_indexer(COUNTING_SUMMARIES)
        summaries[positions[positions >= 0]] = True
        self._drop(kept, summaries, "counting summaries")
        self._drop(kept, gaps > MAX_FEATURE_GAPS * len(values), "missing in over 20%")
        self._drop(kept, ~(high > low), "constant")

        sample = typical_rows(frame.index[rows])
        self._learn_kind(kind, submatrix(values, sample, kept), low[kept], high[kept])
        if self.kind_ in EXPRESSION:
            floor = min(self.minimum_, 0) if self.kind_ == "log" else 0
            detected = count_per_column(values, lambda block: block > floor)
            needed = max(MIN_DETECTED, MIN_DETECTED_SHARE * len(values))
            self._drop(kept, detected < needed, "rarely detected")
            if max_zero_share is not None:
                zeros = len(values) - gaps - detected
                self._drop(kept, zeros > max_zero_share * len(values), f"zero in over {max_zero_share:.0%}")
        self.features_, self.dropped_features_ = names[kept], names[~kept]
        self.n_patients_, self.n_filled_ = len(values), int(gaps[kept].sum())

        if not kept.all():
            values = values.compress(kept, axis=1)
        elif values is given and (self.kind_ in UNLOGGED or self.n_filled_):
            values = values.copy()
        if self.kind_ in UNLOGGED:
            self.unit_factor_ = unit_factor(values[sample])
        if self.kind_ == "counts":
            self.library_shares_ = library_shares(values)
            self.library_size_ = float(np.median(library_sizes(values, self.library_shares_)))
        self.take_logarithm(values)
        gaps = gaps[kept]
        least, usual_low, median, usual_high, greatest = order_statistics(
            values, gaps, tail_size(len(values))
        )
        self.median_ = median if gaps.all() else np.where(gaps > 0, median, column_medians(values[sample]))
        if self.n_filled_:
            self.fill(values)
        if cap_wild and (self.kind_ != "binary" or greatest.max() > 1 or least.min() < 0):
            self.caps_ = caps(usual_low, usual_high)
        values, wild = capped(values, self.caps_, least, greatest, in_place=values is not given)
        self.mean_, self.spread_ = column_moments(values, self.median_)
        self._choose(choice)
        self.n_filled_, self.n_capped_ = int(self.of_kept(gaps).sum()), int(self.of_kept(wild).sum())
        return self.of_kept(values), rows

    def of_kept(self, values: np.ndarray) -> np.ndarray:
        """Narrow the last axis from the usable features to the kept ones."""
        return values if self.chosen_ is None else values.compress(self.chosen_, axis=-1)

    @property
    def kept_features(self) -> pd.Index:
        return self.features_ if self.chosen_ is None else self.features_[self.chosen_]

    @property
    def transform_name(self) -> str:
        if self.kind_ == "counts":
            size = self.library_size_ * self.unit_factor_
            return f"scaled to a library size of {size:,.0f}, then log2(x + 1)"
        if self.kind_ != "linear":
            return "none"
        return "log2(x + 1)" if self.unit_factor_ == 1 else f"log2({self.unit_factor_:,.12g} x + 1)"

    def _learn_kind(self, kind: str | None, sample: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        sample, low, high = without_lone_extreme(sample, low, high)
        self.minimum_, self.maximum_ = float(low.min()), float(high.max())
        self.kind_ = kind or detect_kind(sample, low, high, self.name, self.source)

    def _drop(self, kept: np.ndarray, unwanted: np.ndarray, reason: str) -> None:
        if n_dropped := int(np.count_nonzero(kept & unwanted)):
            self.dropped_[reason] = n_dropped
            kept &= ~unwanted
        if not kept.any():
            reasons = ", ".join(f"{n:,} {why}" for why, n in self.dropped_.items())
            raise InputError(
                f"{self.source} has no usable feature ({reasons}). "
                "Check its values and its number of patients, or leave this omic out."
            )

    def _choose(self, choice: FeatureChoice) -> None:
        chosen, listed = np.ones(len(self.features_), dtype=bool), choice.listed(self.features_)
        self._drop(chosen, ~listed, "not listed")
        self._drop(chosen, ~choice.most_variable(self.features_, self.spread_, listed), "less variable")
        self.chosen_ = None if chosen.all() else chosen

    def take_logarithm(self, values: np.ndarray) -> None:
        if self.kind_ == "counts":
            sizes = library_sizes(values, self.library_shares_)
            log_in_place(values, self.unit_factor_ * self.library_size_ / sizes)
        elif self.kind_ == "linear":
            log_in_place(values, self.unit_factor_)

    def fill(self, values: np.ndarray) -> None:
        for rows in row_blocks(values):
            np.copyto(values[rows], self.median_, where=np.isnan(values[rows]))
