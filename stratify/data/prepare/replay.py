"""Preparing one omic of new patients by its recipe, once they are seen to be on the training scale."""

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort
from stratify.data.limits import check_memory
from stratify.data.matrix import row_blocks
from stratify.data.prepare.applied import Applied
from stratify.data.prepare.features import (
    MIN_OVERLAP,
    PAIR_THEM,
    match_features,
    merge_columns,
    too_few_features,
)
from stratify.data.prepare.kinds import GENOMIC_NAME, METHYLATION_NAME, UNLOGGED, detect_kind
from stratify.data.prepare.logarithm import library_shares, library_sizes, log_in_place
from stratify.data.prepare.platforms import BY_PATIENT, Reference, Standardize
from stratify.data.prepare.recipe import OmicRecipe
from stratify.data.prepare.rows import MAX_PATIENT_GAPS, submatrix, typical_rows
from stratify.data.prepare.scale import TrainingScale, off_scale
from stratify.data.prepare.shape import unit_factor
from stratify.data.prepare.statistics import (
    column_medians,
    column_moments,
    column_range,
    count_per_column,
    gap_counts,
)
from stratify.data.prepare.wild import capped
from stratify.data.wording import count, examples
from stratify.errors import InputError

MIN_TO_STANDARDIZE = 10
MIN_TO_BE_EMPTY = 10  # fewer patients can all have a gap in one feature by chance


def replay(
    recipe: OmicRecipe,
    cohort: Cohort,
    name: str,
    pairs: list[tuple[str, str]],
    notes: list[str],
    standardize: Standardize,
) -> tuple[np.ndarray, np.ndarray, Applied]:
    """The prepared rows, a mask of the table's rows that they belong to, and what was done."""
    frame, source = cohort.omics[name], cohort.sources[name]
    check_memory(f"Preparing {source}", 4 * len(frame) * len(recipe.features_))
    columns, targets = match_features(frame.columns, recipe.features_, pairs, recipe.dropped_features_)
    matched = np.bincount(targets, minlength=len(recipe.features_)) > 0
    values = merge_columns(frame.to_numpy(), columns, targets, len(matched), recipe.kind_)
    if cohort.formats[name] == "MAF" and matched.any():  # which lists only the genes that are mutated
        values[:, ~matched], matched[:] = 0, True
    if not (measured := recipe.of_kept(matched)).any():
        found = too_few_features(source, recipe.name, frame.columns, recipe.kept_features, measured)
        raise InputError(f"{found} {PAIR_THEM}")
    if not measured.all():
        notes.append(
            f"{source} has {measured.sum():,} of the model's {len(measured):,} {recipe.name} features."
        )
    standardize = standardize if recipe.kind_ != "binary" else False
    if recipe.kind_ == "counts" and not standardize:
        _check_library(recipe, matched, source)
    rows = gap_counts(values) - (~matched).sum() <= MAX_PATIENT_GAPS * matched.sum()
    values, patients = values if rows.all() else values[rows], frame.index[rows]
    applied = Applied(measured, recipe.transform_name, len(values), frame.shape[1])
    if len(values) >= MIN_TO_BE_EMPTY:
        applied.empty = recipe.of_kept(count_per_column(values, np.isnan) == len(values))
    if len(values) and standardize == "patient":
        _reference(recipe).check_ranks(values[typical_rows(patients)], source, notes)
        values = _reference(recipe).to_training_scale(values)
        applied.transform = "each patient quantile-normalised to the training distribution"
    elif len(values) and standardize:
        offset = _standardize(recipe, values, patients, source, cohort.kinds.get(name))
        applied.offset = None if offset is None else recipe.of_kept(offset)
        applied.transform = "each feature given its training mean and spread"
        if offset is None:
            notes.append(f"{source} is taken to have the training mix of subtypes, which cannot be checked.")
    elif len(values):
        _check_scale(recipe, values, patients, source, notes)
        recipe.take_logarithm(values)
        if _has_steady_distribution(recipe):
            _reference(recipe).check_platform(values[typical_rows(patients)], source, notes)
    if (gaps := count_per_column(values, np.isnan)).any():
        applied.n_filled = int(recipe.of_kept(gaps)[measured].sum())
        recipe.fill(values)
    values, wild = capped(values, recipe.caps_, *column_range(values)[:2], in_place=True)
    applied.n_capped = int(recipe.of_kept(wild).sum())
    return recipe.of_kept(values), rows, applied


def _check_library(recipe: OmicRecipe, matched: np.ndarray, source: str) -> None:
    """A few features may differ between subtypes, so their total is no measure of depth."""
    if matched.mean() < MIN_OVERLAP:
        raise InputError(
            f"{source} has {count(matched.sum(), 'feature')} of the model's {recipe.name}, whose counts are "
            f"scaled by each patient's total over all {len(matched):,} features, chosen or not. Give "
            f"the whole table, or set {BY_PATIENT}."
        )


def _check_scale(
    recipe: OmicRecipe, values: np.ndarray, patients: pd.Index, source: str, notes: list[str]
) -> None:
    training = TrainingScale(
        recipe.kind_, recipe.minimum_, recipe.maximum_, recipe.median_, recipe.spread_, recipe.unit_factor_
    )
    off = np.concatenate([off_scale(values[rows], training) for rows in row_blocks(values)])
    if off.mean() > 0.5:
        raise InputError(
            f"{source} is on another scale than in training: its values run from {np.nanmin(values):.4g} "
            f"to {np.nanmax(values):.4g}, and the model's {recipe.name} ({recipe.kind_}) ran from "
            f"{recipe.minimum_:.4g} to {recipe.maximum_:.4g}. Give the values in the training form or, if "
            f"they come from another platform, set {BY_PATIENT}. Where one side holds z-scores, "
            "set standardize=True."
        )
    # Scaling to the library size would make logged values pass for an ordinary patient's counts.
    if recipe.kind_ == "counts" and (logged := patients[off][(values[off] % 1 > 0).any(axis=1)]).size:
        raise InputError(
            f"{source}: the values of {examples(logged)} are on another scale than the counts that the "
            "model was fitted on. Give these patients' counts, or remove them."
        )
    if off.any():
        notes.append(f"{source}: the values of {examples(patients[off])} are not on the training scale.")


def _reference(recipe: OmicRecipe) -> Reference:
    low, high = (0, np.inf) if recipe.kind_ in UNLOGGED else (recipe.minimum_, recipe.maximum_)
    return Reference(recipe.mean_, recipe.spread_, low, high, recipe.kind_ in UNLOGGED)


def _has_steady_distribution(recipe: OmicRecipe) -> bool:
    """A tumour can change most of its copy numbers and methylation, which is also what fractions hold."""
    is_fractions = recipe.kind_ not in UNLOGGED and recipe.maximum_ <= 1
    is_genomic = GENOMIC_NAME.search(recipe.name) or METHYLATION_NAME.search(recipe.name)
    return not (recipe.kind_ == "binary" or is_fractions or is_genomic)


def _standardize(
    recipe: OmicRecipe, values: np.ndarray, patients: pd.Index, source: str, kind: str | None
) -> np.ndarray | None:
    """Give each feature its training mean and spread, after any logarithm. Returns the offset that is lost."""
    if len(values) < MIN_TO_STANDARDIZE:
        raise InputError(
            f"{source} has {count(len(values), 'patient')}, and standardize=True needs a cohort of at least "
            f"{MIN_TO_STANDARDIZE}. Set {BY_PATIENT}, which takes each patient alone."
        )
    low, high, _ = column_range(values)
    known = ~np.isnan(low)
    sample = submatrix(values, typical_rows(patients), known)
    kind = kind or detect_kind(sample, low[known], high[known], recipe.name, source)
    if kind == "counts":
        sizes = library_sizes(values, library_shares(values))
        log_in_place(values, unit_factor(sample) * np.median(sizes) / sizes)
    elif kind == "linear":
        log_in_place(values, unit_factor(sample))
    mean, spread = column_moments(values, np.nan_to_num(column_medians(values)))
    values -= mean
    values *= recipe.spread_ / np.where(spread > 0, spread, np.inf)
    values += recipe.mean_
    return _reference(recipe).offset(mean, spread)
