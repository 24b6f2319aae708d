"""Patients with their omics and clinical table."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import find_column, level_key, tidy_clinical
from stratify.data.clinical.endpoints import check_unit
from stratify.data.clinical.follow_up import one_sided_gaps
from stratify.data.clinical.id_column import find_id_column, index_by_column, is_id_name
from stratify.data.ids import no_shared_patient, patient_ids
from stratify.data.leaks import refuse_outcome_names
from stratify.data.matching import match_patients, rows_for
from stratify.data.matrix import numeric_frame, without_blank_profiles
from stratify.data.prepare.choice import FeatureChoice, Features, Top, with_choices
from stratify.data.prepare.kinds import GENOMIC_NAME, check_kind
from stratify.data.scverse import scverse_tables
from stratify.data.wording import count, examples
from stratify.errors import InputError


class Cohort:
    """Omics (patients in rows) and an optional clinical table, matched by patient id.

    `omics[name]` holds the values as given, as float32, for the patients who have that omic; `patients`
    is their union, and indexes `clinical`. `kinds` states what an omic's values are, where they do not
    show it. `sources` names each table's file for messages, and `notes` says what was set aside.
    `matched` is for tables that `read_cohort` has already checked, matched and tidied.
    """

    feature_choices: Mapping[str, FeatureChoice] = {}  # by omic; see `choose_features`
    # Set on the copy that is cross-validated, so that its selections are not searched again.
    outcomes_checked: bool = False
    known_replicates: pd.Series | None = None
    earlier_hashes: tuple[pd.DataFrame, ...] = ()  # of the cohorts that `concat` made this one from

    def __init__(
        self,
        omics: Mapping[str, Any],
        clinical: pd.DataFrame | None = None,
        *,
        kinds: Mapping[str, str] | None = None,
        time_unit: str | None = None,
        sources: Mapping[str, str] | None = None,
        notes: Iterable[str] = (),
        matched: bool = False,
    ) -> None:
        if not isinstance(omics, Mapping) or not omics:
            raise InputError("A cohort needs at least one omic, in a dict such as {'mrna': table}.")
        omics = {str(name): values for name, values in omics.items()}
        self.sources = (
            {"clinical": "The clinical table"} | {name: name for name in omics} | dict(sources or {})
        )
        self.formats = {name: getattr(table, "attrs", {}).get("format") for name, table in omics.items()}
        self.notes = list(notes)
        self.manifest: dict[str, Any] = {}  # how files were read, in the form of cohort.yaml
        self.omics: dict[str, pd.DataFrame] = {}
        frames = _with_ids(omics, clinical)
        ids = pd.Index([name for frame in frames.values() for name in frame.index.tolist()])
        if not matched:
            for name, frame in frames.items():
                refuse_outcome_names(frame.columns, self.sources[name])
            tables = {} if clinical is None else {self.sources["clinical"]: _indexed_by_id(clinical, ids)}
            frames, clinical, set_aside = match_patients(frames, self.sources, tables)
            self.notes += set_aside
        self.kinds = {
            match_omic_name(name, omics): check_kind(kind, name) for name, kind in (kinds or {}).items()
        }
        for name, frame in frames.items():
            self.omics[name] = numeric_frame(frame, self.sources[name])
            if self.kinds.get(name) != "binary" and not GENOMIC_NAME.search(name):
                self.omics[name], blank = without_blank_profiles(self.omics[name], self.sources[name])
                self.notes += blank
        self._refuse_unrelated_omics()

        first, *others = (frame.index for frame in self.omics.values())
        patients = first.append(others).unique()
        if pd.api.types.is_integer_dtype(ids) and patients.str.fullmatch(r"0|-?[1-9]\d*").all():
            patients = patients.astype(np.int64)
            self.omics = {n: f.set_axis(f.index.astype(np.int64), copy=False) for n, f in self.omics.items()}
        self._keep(patients.rename("patient"), None)
        self.time_unit = check_unit(time_unit)
        if clinical is not None:
            self._attach(clinical, is_tidy=matched)

    @property
    def presence(self) -> pd.DataFrame:
        """Which patients (rows) have which omics (columns)."""
        columns = {name: self.patients.isin(frame.index) for name, frame in self.omics.items()}
        return pd.DataFrame(columns, index=self.patients)

    @property
    def endpoint(self) -> str | None:
        """What `time` and `event` measure, such as "os" or "dss". None if that was never stated."""
        return None if self.clinical is None else self.clinical.attrs.get("endpoint")

    def select(self, patients: Iterable[Any]) -> "Cohort":
        """Keep these patients, in this order."""
        wanted = patient_ids([patients] if isinstance(patients, str) else patients).unique()
        rows = self.patients.astype(str).get_indexer(wanted)
        if wanted.empty:
            raise InputError("The selection holds no patient.")
        if (rows < 0).any():
            raise InputError(
                f"The cohort has no patient {examples(wanted[rows < 0])}: its ids look like "
                f"{examples(self.patients[:1])}."
            )
        subset = self._copy()
        subset._keep(self.patients[rows], self.clinical)
        return subset

    def select_omics(self, names: Iterable[str]) -> "Cohort":
        """Keep these omics, and the patients who have any of them."""
        names = [self._omic_name(name) for name in ([names] if isinstance(names, str) else names)]
        if not names:
            raise InputError(f"Choose at least one omic of {', '.join(self.omics)}.")
        subset = self._copy()
        subset.omics = {name: self.omics[name] for name in names}
        kept = subset.presence.any(axis=1).to_numpy()
        if not kept.all():
            subset.notes.append(f"Left out {count((~kept).sum(), 'patient')} with none of the chosen omics.")
        subset._keep(self.patients[kept], self.clinical)
        return subset

    def where(self, conditions: Mapping[str, Any]) -> "Cohort":
        """Keep the patients whose clinical columns all have the given value, or one of the given values."""
        if not conditions:
            return self
        kept = np.ones(len(self), dtype=bool)
        for name, wanted in conditions.items():
            column = find_column(self.clinical, name)
            values = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
            found = column.map(level_key)
            if unknown := [value for value in values if not found.eq(level_key(value)).any()]:
                raise InputError(
                    f"No patient has {name} = {examples(unknown)}. "
                    f"The column holds {examples(column.dropna().unique(), 10)}."
                )
            kept &= found.isin([level_key(value) for value in values]).to_numpy()
        if not kept.any():
            raise InputError(f"No patient meets all of {dict(conditions)}. Use fewer conditions.")
        subset = self.select(self.patients[kept])
        subset.notes.append(f"Kept {kept.sum():,} of {len(self):,} patients by {', '.join(conditions)}.")
        return subset

    def choose_features(self, features: Features | None = None, top: Top | None = None) -> "Cohort":
        """A copy of which every fit uses only the listed `features`, and of those the `top` most variable.

        `features` is a list of names or a file of them. Either argument may be a dict by omic. The tables
        stay whole: each fit normalises them, and then chooses from its own training patients.
        """
        cohort = self._copy()
        cohort.feature_choices = with_choices(
            self.feature_choices, self.omics, features, top, omic_name=self._omic_name, notes=cohort.notes
        )
        return cohort

    def keep_usable(self, usable: np.ndarray) -> "Cohort":
        """Leave out, with a note, the patients who are not marked as having a usable omic."""
        if usable.all() or not usable.any():
            return self
        subset = self.select(self.patients[usable])
        subset.notes.append(
            f"Left out {count((~usable).sum(), 'patient')} for whom each omic in use is absent or over half "
            f"missing: {examples(self.patients[~usable], 50)}."
        )
        return subset

    def with_clinical(self, clinical: pd.DataFrame) -> "Cohort":
        """The same omics with another clinical table."""
        cohort = self._copy()
        cohort.time_unit = clinical.attrs.get("time_unit") or self.time_unit
        cohort.outcomes_checked = False
        table, notes = rows_for(
            self.patients, _indexed_by_id(clinical, self.patients), self.sources["clinical"]
        )
        cohort.notes += notes
        cohort._attach(table)
        return cohort

    def __len__(self) -> int:
        return len(self.patients)

    @property
    def shape(self) -> tuple[int]:
        """With this and `[rows]`, scikit-learn's splitters take a cohort for an array of patients."""
        return (len(self),)

    __iter__ = None  # Python would otherwise iterate by [0], [1] and so on

    def __getitem__(self, rows: Any) -> "Cohort":
        """The patients at these positions, or those that a mask marks."""
        rows = rows[0] if isinstance(rows, tuple) else rows  # scikit-learn asks for [rows, ...]
        if np.isscalar(rows):
            raise TypeError("Index a cohort by a list of positions or a mask, or use select() with ids.")
        positions = np.arange(len(self))[rows]
        if len(np.unique(positions)) < len(positions):
            raise InputError("A cohort holds each patient once, so it cannot be drawn with replacement.")
        return self.select(self.patients[positions])

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {len(frame)} x {frame.shape[1]}" for name, frame in self.omics.items())
        return f"Cohort({count(len(self), 'patient')}: {shapes})"

    def _copy(self) -> "Cohort":
        cohort = copy.copy(self)
        cohort.notes = list(self.notes)
        return cohort

    def _omic_name(self, name: str) -> str:
        return match_omic_name(name, self.omics)

    def _keep(self, patients: pd.Index, clinical: pd.DataFrame | None) -> None:
        omics = {}
        for name, frame in self.omics.items():
            rows = frame.index.get_indexer(patients)
            found = rows >= 0
            if found.any():
                values = frame.to_numpy()
                if not np.array_equal(rows[found], np.arange(len(frame))):
                    values = values[rows[found]]
                omics[name] = pd.DataFrame(values, index=patients[found], columns=frame.columns, copy=False)
        self.patients, self.omics = patients, omics
        self.clinical = None if clinical is None else clinical.loc[patients]

    def _attach(self, clinical: pd.DataFrame, *, is_tidy: bool = False) -> None:
        source, ids = self.sources["clinical"], self.patients.astype(str)
        table = clinical if is_tidy else tidy_clinical(clinical, source, time_unit=self.time_unit)
        self.time_unit = table.attrs.get("time_unit")
        self.notes += [note for note in table.attrs.get("notes", ()) if note not in self.notes]
        absent = ids[~ids.isin(table.index)]
        if len(absent) == len(ids):
            raise no_shared_patient(source, table.index, self.sources[next(iter(self.omics))], ids)
        if len(absent):
            self.notes.append(f"{source} has no row for {count(len(absent), 'patient')}: {examples(absent)}.")
        self.clinical = table.reindex(ids).set_axis(self.patients)
        self.clinical.attrs = {"time_unit": self.time_unit, "endpoint": table.attrs.get("endpoint")}
        if len(table) > len(ids) - len(absent) and {"time", "event"} <= set(table):
            gaps = one_sided_gaps(*(self.clinical[name].to_numpy(float) for name in ("time", "event")))
            self.notes += [f"{source}: of the patients with omics, {gaps}"] * bool(gaps)

    def _refuse_unrelated_omics(self) -> None:
        for name, frame in reversed(self.omics.items()):
            others = {other: f.index for other, f in self.omics.items() if other != name}
            if others and not any(frame.index.isin(ids).any() for ids in others.values()):
                other = next(iter(others))
                raise no_shared_patient(self.sources[name], frame.index, self.sources[other], others[other])


def as_cohort(data: Any) -> Cohort:
    """Accept a Cohort, a dict of DataFrames or arrays, an AnnData or a MuData."""
    if isinstance(data, Cohort):
        return data
    if hasattr(data, "obs_names"):
        return Cohort(*scverse_tables(data))
    if isinstance(data, Mapping):
        omics = {name: values for name, values in data.items() if name != "clinical"}
        return Cohort(omics, data.get("clinical"))
    raise InputError(
        f"Cannot use a {type(data).__name__} as a cohort. Give a Cohort (see stratify.read_cohort), "
        "a dict such as {'mrna': table} with patients in rows, an AnnData or a MuData."
    )


def match_omic_name(name: str, known: Iterable[str]) -> str:
    """The known name that equals this one, in any letter case."""
    known = list(known)
    matches = [name] if name in known else [k for k in known if k.casefold() == str(name).casefold()]
    if not matches:
        raise InputError(f"There is no omic named {name!r}. Choose from {', '.join(known)}.")
    return matches[0]


def _with_ids(omics: Mapping[str, Any], clinical: Any) -> dict[str, pd.DataFrame]:
    """Arrays have no ids, so their rows must line up with the other tables, whose ids they take."""
    tables = [table for table in (*omics.values(), clinical) if isinstance(table, pd.DataFrame)]
    ids = tables[0].index if tables else None
    frames = {}
    for name, values in omics.items():
        if hasattr(values, "obs_names"):
            values = scverse_tables(values, name)[0][name]
        if not isinstance(values, pd.DataFrame):
            values = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
            if values.ndim != 2:
                raise InputError(f"{name} must be a patient-by-feature table, but has shape {values.shape}.")
            ids = pd.RangeIndex(len(values)) if ids is None else ids
            if len(values) != len(ids):
                raise InputError(
                    f"{name} is an array with {len(values)} rows, but another table has {len(ids)}. "
                    "Put patients in rows, or use DataFrames indexed by patient id."
                )
            values = pd.DataFrame(values, index=ids, copy=False)
        frames[name] = values
    return frames


def _indexed_by_id(clinical: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    """A table straight from pandas.read_csv has its ids in a column, and row numbers that can look like ids."""
    if not isinstance(clinical, pd.DataFrame):
        raise InputError("clinical must be a DataFrame. Read a file with stratify.read_clinical.")
    ids = patient_ids(ids).unique()
    if clinical.index.name is not None or not pd.api.types.is_integer_dtype(clinical.index):
        return clinical
    if (position := find_id_column(clinical, ids)) is None:
        return clinical
    column = clinical.iloc[:, position]
    in_index, in_column = (ids.isin(patient_ids(values)).sum() for values in (clinical.index, column))
    is_better = in_column > in_index or (is_id_name(column.name) and 0 < in_column == in_index)
    return index_by_column(clinical, position) if is_better else clinical
