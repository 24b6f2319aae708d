"""The preparation of one omic: learned on training patients, replayed on new ones."""

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort
from stratify.data.matrix import row_blocks
from stratify.data.prepare.applied import Applied
from stratify.data.prepare.choice import FeatureChoice
from stratify.data.prepare.features import (
    COUNTING_SUMMARIES,
    MIN_OVERLAP,
    PAIR_THEM,
    match_features,
    merge_columns,
    too_few_features,
)
from stratify.data.prepare.kinds import EXPRESSION, GENOMIC_NAME, METHYLATION_NAME, UNLOGGED, detect_kind
from stratify.data.prepare.platforms import BY_PATIENT, Reference, Standardize
from stratify.data.prepare.scale import TrainingScale, off_scale
from stratify.data.prepare.shape import unit_factor
from stratify.data.prepare.statistics import (
    column_medians,
    column_moments,
    column_range,
    count_per_column,
    gap_counts,
)
from stratify.data.prepare.wild import caps, count_wild, without_lone_extreme
from stratify.data.wording import count, examples
from stratify.errors import InputError
from stratify.storable import storable

MAX_PATIENT_GAPS = 0.5
MAX_FEATURE_GAPS = 0.2
MIN_DETECTED_SHARE, MIN_DETECTED = 0.05, 3
MIN_TO_STANDARDIZE = 10
MIN_TO_BE_EMPTY = 10  # fewer patients can all have a gap in one feature by chance
SAMPLE_SIZE = 101


@storable
class OmicRecipe:
    """`fit` and `apply` return the prepared rows, and a mask of the table's rows that they belong to."""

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
        self.n_features_read_ = len(names)
        values = given
        if not names.is_unique:
            codes, names = pd.factorize(names)
            merge_as = "binary" if np.isin(given[~np.isnan(given)], (0, 1)).all() else "continuous"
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

        sample = _sample_rows(frame.index[rows])
        typical, least, greatest = without_lone_extreme(_take(values, sample, kept), low[kept], high[kept])
        self.minimum_, self.maximum_ = float(least.min()), float(greatest.max())
        self.kind_ = kind or detect_kind(typical, least, greatest, self.name, self.source)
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
            self.library_shares_ = _library_shares(values)
            self.library_size_ = float(np.median(_library_sizes(values, self.library_shares_)))
        self._take_logarithm(values)
        self.median_ = column_medians(values[sample])
        if len(sample) < len(values) and self.n_filled_:
            self.median_[gaps[kept] > 0] = column_medians(values, np.flatnonzero(gaps[kept]))
        if self.n_filled_:
            self._fill(values)
        if cap_wild and (self.kind_ != "binary" or high[kept].max() > 1 or low[kept].min() < 0):
            self.caps_ = caps(values)
        values, wild = self._capped(values, in_place=values is not given)
        self.mean_, self.spread_ = column_moments(values, self.median_)
        self._choose(choice)
        self.n_filled_, self.n_capped_ = int(self.of_kept(gaps[kept]).sum()), int(self.of_kept(wild).sum())
        return self.of_kept(values), rows

    def apply(
        self,
        cohort: Cohort,
        name: str,
        pairs: list[tuple[str, str]],
        notes: list[str],
        standardize: Standardize,
    ) -> tuple[np.ndarray, np.ndarray, Applied]:
        frame, source = cohort.omics[name], cohort.sources[name]
        columns, targets = match_features(frame.columns, self.features_, pairs, self.dropped_features_)
        matched = np.bincount(targets, minlength=len(self.features_)) > 0
        values = merge_columns(frame.to_numpy(), columns, targets, len(matched), self.kind_)
        if cohort.formats[name] == "MAF" and matched.any():  # which lists only the genes that are mutated
            values[:, ~matched], matched[:] = 0, True
        if not (measured := self.of_kept(matched)).any():
            found = too_few_features(source, self.name, frame.columns, self.kept_features, measured)
            raise InputError(f"{found} {PAIR_THEM}")
        if not measured.all():
            notes.append(
                f"{source} has {measured.sum():,} of the model's {len(measured):,} {self.name} features."
            )
        standardize = standardize if self.kind_ != "binary" else False
        if self.kind_ == "counts" and not standardize:
            self._check_library(matched, source)
        rows = gap_counts(values) - (~matched).sum() <= MAX_PATIENT_GAPS * matched.sum()
        values, patients = values if rows.all() else values[rows], frame.index[rows]
        applied = Applied(measured, self.transform_name, len(values), frame.shape[1])
        if len(values) >= MIN_TO_BE_EMPTY:
            applied.empty = self.of_kept(count_per_column(values, np.isnan) == len(values))
        if len(values) and standardize == "patient":
            self._reference.check_ranks(values[_sample_rows(patients)], source, notes)
            values = self._reference.to_training_scale(values)
            applied.transform = "each patient quantile-normalised to the training distribution"
        elif len(values) and standardize:
            offset = self._standardize(values, patients, source, cohort.kinds.get(name))
            applied.offset = None if offset is None else self.of_kept(offset)
            applied.transform = "each feature given its training mean and spread"
            if offset is None:
                notes.append(
                    f"{source} is taken to have the training mix of subtypes, which cannot be checked."
                )
        elif len(values):
            self._check_scale(values, patients, source, notes)
            self._take_logarithm(values)
            if self._has_steady_distribution:
                self._reference.check_platform(values[_sample_rows(patients)], source, notes)
        applied.n_filled = int(self.of_kept(count_per_column(values, np.isnan))[measured].sum())
        self._fill(values)
        values, wild = self._capped(values, in_place=True)
        applied.n_capped = int(self.of_kept(wild).sum())
        return self.of_kept(values), rows, applied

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

    def _check_library(self, matched: np.ndarray, source: str) -> None:
        """A few features may differ between subtypes, so their total is no measure of depth."""
        if matched.mean() < MIN_OVERLAP:
            raise InputError(
                f"{source} has {count(matched.sum(), 'feature')} of the model's {self.name}, whose counts are "
                f"scaled by each patient's total over all {len(matched):,} features, chosen or not. Give "
                f"the whole table, or set {BY_PATIENT}."
            )

    def _take_logarithm(self, values: np.ndarray) -> None:
        if self.kind_ == "counts":
            sizes = _library_sizes(values, self.library_shares_)
            _log_in_place(values, self.unit_factor_ * self.library_size_ / sizes)
        elif self.kind_ == "linear":
            _log_in_place(values, self.unit_factor_)

    def _fill(self, values: np.ndarray) -> None:
        for rows in row_blocks(values):
            np.copyto(values[rows], self.median_, where=np.isnan(values[rows]))

    def _capped(self, values: np.ndarray, *, in_place: bool) -> tuple[np.ndarray, np.ndarray]:
        """The values within their caps, and how many of each feature's were not."""
        if self.caps_ is None:
            return values, np.zeros(values.shape[1], dtype=int)
        if (wild := count_wild(values, self.caps_)).any():
            values = np.clip(values, *self.caps_, out=values if in_place else np.empty_like(values))
        return values, wild

    def _check_scale(self, values: np.ndarray, patients: pd.Index, source: str, notes: list[str]) -> None:
        training = TrainingScale(
            self.kind_, self.minimum_, self.maximum_, self.median_, self.spread_, self.unit_factor_
        )
        off = np.concatenate([off_scale(values[rows], training) for rows in row_blocks(values)])
        if off.mean() > 0.5:
            raise InputError(
                f"{source} is on another scale than in training: its values run from {np.nanmin(values):.4g} "
                f"to {np.nanmax(values):.4g}, and the model's {self.name} ({self.kind_}) ran from "
                f"{self.minimum_:.4g} to {self.maximum_:.4g}. Give the values in the training form or, if "
                f"they come from another platform, set {BY_PATIENT}. Where one side holds z-scores, "
                "set standardize=True."
            )
        # Scaling to the library size would make logged values pass for an ordinary patient's counts.
        if self.kind_ == "counts" and (logged := patients[off][(values[off] % 1 > 0).any(axis=1)]).size:
            raise InputError(
                f"{source}: the values of {examples(logged)} are on another scale than the counts that the "
                "model was fitted on. Give these patients' counts, or remove them."
            )
        if off.any():
            notes.append(f"{source}: the values of {examples(patients[off])} are not on the training scale.")

    @property
    def _reference(self) -> Reference:
        low, high = (0, np.inf) if self.kind_ in UNLOGGED else (self.minimum_, self.maximum_)
        return Reference(self.mean_, self.spread_, low, high, self.kind_ in UNLOGGED)

    @property
    def _has_steady_distribution(self) -> bool:
        """A tumour can change most of its copy numbers and methylation, which is also what fractions hold."""
        is_fractions = self.kind_ not in UNLOGGED and self.maximum_ <= 1
        is_genomic = GENOMIC_NAME.search(self.name) or METHYLATION_NAME.search(self.name)
        return not (self.kind_ == "binary" or is_fractions or is_genomic)

    def _standardize(
        self, values: np.ndarray, patients: pd.Index, source: str, kind: str | None
    ) -> np.ndarray | None:
        """Give each feature its training mean and spread, after any logarithm. Returns the offset that is lost."""
        if len(values) < MIN_TO_STANDARDIZE:
            raise InputError(
                f"{source} has {count(len(values), 'patient')}, and standardize=True needs a cohort of at least "
                f"{MIN_TO_STANDARDIZE}. Set {BY_PATIENT}, which takes each patient alone."
            )
        low, high, _ = column_range(values)
        known = ~np.isnan(low)
        sample = _take(values, _sample_rows(patients), known)
        kind = kind or detect_kind(sample, low[known], high[known], self.name, source)
        if kind == "counts":
            sizes = _library_sizes(values, _library_shares(values))
            _log_in_place(values, unit_factor(sample) * np.median(sizes) / sizes)
        elif kind == "linear":
            _log_in_place(values, unit_factor(sample))
        mean, spread = column_moments(values, np.nan_to_num(column_medians(values)))
        values -= mean
        values *= self.spread_ / np.where(spread > 0, spread, np.inf)
        values += self.mean_
        return self._reference.offset(mean, spread)


def patients_with_omic(values: np.ndarray) -> np.ndarray:
    """Those who miss at most half of the values, not counting features that most patients miss.

    Xena writes an undetected miRNA as NA, so that a fully measured patient misses most of the table.
    """
    gaps = gap_counts(values)
    if not gaps.any():
        return np.ones(len(values), dtype=bool)
    n_empty = np.count_nonzero(gaps == values.shape[1])
    usual = count_per_column(values, np.isnan) - n_empty <= (len(values) - n_empty) / 2
    rows = gap_counts(values, usual) <= MAX_PATIENT_GAPS * usual.sum()
    return rows if rows.any() else ~rows


def _sample_rows(patients: pd.Index) -> np.ndarray:
    """Patients spread evenly over the sorted ids, so that the order of the rows does not matter."""
    if len(patients) <= SAMPLE_SIZE:
        return np.arange(len(patients))
    return patients.argsort()[np.linspace(0, len(patients) - 1, SAMPLE_SIZE).astype(int)]


def _take(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    values = values if len(rows) == len(values) else values[rows]
    return values if columns.all() else values.compress(columns, axis=1)


def _library_shares(values: np.ndarray) -> np.ndarray:
    totals = sum(np.fmax(values[rows], 0).sum(axis=0, dtype=np.float64) for rows in row_blocks(values))
    return totals / np.sum(totals)


def _library_sizes(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each patient's total, raised by the usual share of the features that are missing."""
    sizes = np.empty(len(values))
    for rows in row_blocks(values):
        sizes[rows] = np.fmax(values[rows], 0).sum(axis=1, dtype=np.float64)
        if (gaps := np.isnan(values[rows])).any():
            sizes[rows] /= np.maximum(1 - gaps @ shares, 1e-6)
    return np.where(sizes > 0, sizes, 1)


def _log_in_place(values: np.ndarray, factors: np.ndarray | float) -> None:
    """log2(factor * x + 1), with one factor for all rows or one for each."""
    factors = np.broadcast_to(factors, len(values))
    for rows in row_blocks(values):
        block = values[rows]
        if (factors[rows] != 1).any():
            block *= factors[rows, None].astype(np.float32)
        np.maximum(block, 0, out=block)
        block += 1
        np.log2(block, out=block)
