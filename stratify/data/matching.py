"""Bring a cohort's tables to one row for each patient, under the same ids."""

from collections.abc import Mapping

import pandas as pd

from stratify.data.clinical.rows import join_tables, one_row_per_patient
from stratify.data.ids import common_spellings
from stratify.data.samples import choose_samples, find_samples
from stratify.data.wording import count
from stratify.errors import InputError

Tables = Mapping[str, pd.DataFrame]


def match_patients(
    omics: Tables, sources: Mapping[str, str], clinical: Tables, *, by_patient: bool = False
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame | None, list[str]]:
    """The omics, the clinical tables (keyed by their source) joined into one, and notes on what was done."""
    labels, notes = {name: sources[name] for name in omics}, list[str]()
    omics = {name: _with_text_ids(frame, labels[name]) for name, frame in omics.items()}
    clinical = {source: _with_text_ids(table, source) for source, table in clinical.items()}

    def spelled_alike(omics: Tables, clinical: Tables) -> tuple[dict[str, pd.DataFrame], ...]:
        ids = {labels[name]: frame.index for name, frame in omics.items()}
        spellings, joined = common_spellings(ids | {source: t.index for source, t in clinical.items()})
        notes.extend(joined)
        return tuple(
            {key: _respelled(t, spellings) for key, t in group.items()} for group in (omics, clinical)
        )

    omics, clinical = spelled_alike(omics, clinical)
    measured = {name for frame in omics.values() for name in frame.index}
    samples, analysed = find_samples(measured, clinical.values(), by_patient=by_patient), set()
    for name, frame in omics.items():
        patients, set_aside = choose_samples(list(frame.index), labels[name], samples)
        frame = frame if len(patients) == len(frame) else frame.take(list(patients))
        analysed.update(frame.index)
        omics[name] = frame.set_axis(pd.Index(patients.values(), dtype=object), copy=False)
        notes += set_aside
    for source, table in clinical.items():
        clinical[source], merged = one_row_per_patient(table, source, samples, analysed)
        notes += merged
    if samples:  # the patients' own ids have not been compared yet
        omics, clinical = spelled_alike(omics, clinical)
    joined, unused = join_tables(clinical) if clinical else (None, [])
    return omics, joined, notes + unused


def rows_for(patients: pd.Index, table: pd.DataFrame, source: str) -> tuple[pd.DataFrame, list[str]]:
    """A table with one row for each of its patients, whose ids are spelled as in `patients`."""
    table, ids = _with_text_ids(table, source), patients.astype(str)
    spellings, notes = common_spellings({"the cohort": ids, source: table.index}, fixed=ids)
    table = _respelled(table, spellings)
    samples = {} if ids.isin(table.index).all() else find_samples(set(ids), [table])
    table, merged = one_row_per_patient(table, source, {n: s for n, s in samples.items() if n not in ids})
    return table, notes + merged


def _with_text_ids(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    names = [str(name) for name in frame.index.tolist()]
    if unnamed := frame.index.to_flat_index().isna().sum() + names.count(""):
        raise InputError(f"{source} has {count(unnamed, 'sample')} without an id. Name or remove them.")
    return frame.set_axis(pd.Index(names, dtype=object, name=frame.index.name), copy=False)


def _respelled(frame: pd.DataFrame, spellings: Mapping[str, str]) -> pd.DataFrame:
    return frame.rename(index=spellings, copy=False) if spellings else frame
