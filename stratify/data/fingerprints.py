"""Hashes by which a model recognises the patients of its fit, without holding their ids or their values."""

import heapq
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import DAYS
from stratify.data.cohort import Cohort
from stratify.data.ids import BARCODE, letters_and_numbers
from stratify.data.replicates import REPLICATE_ENDING

# An id such as GSM99432 belongs to one patient anywhere. One such as P017 is given out in every study.
ACCESSION = re.compile(r"tcga.*|(?=.*[^\W\d_])(?:\D*\d){5}.*")
PROFILE_FEATURES, MIN_DISTINCT_VALUES = 32, 12
TIME_STEP = 0.01  # times within about 1% are equal, so that rounding in another unit does not matter
NONE = 0  # stands for a hash that a patient does not have


def fingerprints(cohort: Cohort, patients: pd.Index) -> np.ndarray:
    """The sorted hashes of these patients: of the id, of the id with the follow-up, and of each omic."""
    parts = [table.loc[table.index.isin(patients), "id":].to_numpy().ravel() for table in _tables(cohort)]
    return np.setdiff1d(np.concatenate(parts), [NONE])


def recognised(cohort: Cohort, known: np.ndarray) -> np.ndarray:
    """Mark the cohort's patients who are among the `known` fingerprints.

    The same values in an omic, or the same accession, show that a patient is. Other ids count only if the
    follow-up bears them out, and for most of the ids that match: a few agree by chance.
    """
    seen = np.zeros(len(cohort), dtype=bool)
    for table in _tables(cohort):
        found = table.loc[:, "exact":].isin(known)
        same_outcome = found["exact"] | found["follow_up"]
        same_id = found["id"] | same_outcome
        # The censored say little: many share a closing date, and their times grow with each update.
        judged = same_id & (
            table["event"] if (same_id & table["event"]).any() else table["follow_up"] != NONE
        )
        ids_agree = 2 * same_outcome[judged].sum() > judged.sum()
        is_seen = (same_id & (table["is_accession"] | ids_agree)) | found.filter(like="profile").any(axis=1)
        seen |= cohort.patients.isin(table.index[is_seen])
    return seen


def from_tcga(patients: pd.Index) -> np.ndarray:
    """Mark the ids that hold a TCGA barcode."""
    return np.asarray(patients.astype(str).str.contains("tcga", case=False))


def hash_table(cohort: Cohort) -> pd.DataFrame:
    """A row for each patient: two flags, then the hashes."""
    ids = cohort.patients.astype(str)
    keys = pd.Series([_key(name) for name in ids], ids)
    clinical = pd.DataFrame() if cohort.clinical is None else cohort.clinical.set_axis(ids)
    follow_up = clinical.reindex(index=ids, columns=["time", "event"]).apply(pd.to_numeric, errors="coerce")
    time, event = follow_up["time"].astype(float), follow_up["event"] == 1
    steps = (np.log(time.where(time > 0) * DAYS.get(cohort.time_unit or "", 1)) / TIME_STEP).round()
    columns = {
        "event": event.to_numpy(),
        "is_accession": keys.str.fullmatch(ACCESSION).to_numpy(),
        # The only hash in models of stratify 0.1, which is looked up but no longer kept.
        "exact": _hashes(pd.DataFrame({"time": time, "event": event}), index=True),
        "id": _hashes(keys.to_frame()),
        "follow_up": np.where(steps.notna(), _hashes(pd.concat([keys, steps + 0.0, event], axis=1)), NONE),
    }
    for name, frame in cohort.omics.items():
        columns[f"profile {name}"] = _profiles(frame).reindex(cohort.patients, fill_value=NONE).to_numpy()
    return pd.DataFrame(columns, cohort.patients)


def _tables(cohort: Cohort) -> Iterator[pd.DataFrame]:
    yield hash_table(cohort)
    for table in cohort.earlier_hashes:
        yield table[table.index.isin(cohort.patients)]


def _key(name: str) -> str:
    """An id without its spelling, a barcode's sample and a replicate's ending."""
    if barcode := BARCODE.search(name):
        return f"tcga.{barcode[1]}.{barcode[2]}".casefold()
    return ".".join(letters_and_numbers(REPLICATE_ENDING.sub("", name))) or name


def _profiles(frame: pd.DataFrame) -> pd.Series:
    """A hash of the first features by name, to 4 digits, for the patients in whom they differ enough."""
    names = frame.columns.tolist()
    values = frame.to_numpy()[:, heapq.nsmallest(PROFILE_FEATURES, range(len(names)), key=names.__getitem__)]
    rounded = np.nan_to_num(values.astype(np.float32) + 0).view(np.int32) + 512 >> 10
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(rounded, axis=1), axis=1), axis=1)
    return pd.Series(_hashes(pd.DataFrame(rounded)), frame.index)[n_distinct >= MIN_DISTINCT_VALUES]


def _hashes(table: pd.DataFrame, *, index: bool = False) -> np.ndarray:
    return pd.util.hash_pandas_object(table, index=index).to_numpy().view(np.int64)
