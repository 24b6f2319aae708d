"""Read omics, clinical tables and cohort folders."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from stratify.data.clinical.columns import tidy_clinical
from stratify.data.cohort import Cohort, match_omic_name
from stratify.data.ids import Sample, one_row_per_patient
from stratify.data.io.clinical_files import (
    index_by_id,
    join_clinical,
    possible_ids,
    read_cells,
    study_samples,
)
from stratify.data.io.folder import SCVERSE, Folder, scan
from stratify.data.io.formats.omic import read_table
from stratify.data.io.formats.table import Table
from stratify.data.io.formats.text import existing_file, suffix
from stratify.data.io.orientation import orient, stated_orientation
from stratify.data.matrix import numeric_frame
from stratify.data.scverse import read_scverse
from stratify.data.wording import count, examples
from stratify.errors import InputError


def read_omic(path: str | Path, *, orientation: str | None = None) -> pd.DataFrame:
    """Read one omic, with every sample in a row under its id as typed.

    Set `orientation` to "patients_in_rows" or "features_in_rows" where the file does not show it.
    """
    path = existing_file(path)
    tables, _ = _read_tables(path, path.name)
    if len(tables) != 1:
        raise InputError(f"{path.name} holds the omics {', '.join(tables)}. Read it with read_cohort.")
    (table,) = tables.values()
    _state(table, orientation)
    orient({path.name: table})
    return _patients_in_rows(table, path.name)


def read_clinical(
    path: str | Path,
    *,
    endpoint: str | None = "OS",
    time_unit: str | None = None,
    time_column: str | None = None,
    event_column: str | None = None,
    event_value: Any = None,
) -> pd.DataFrame:
    """Read a clinical table, with `time` and `event` where it has the columns of `endpoint`.

    Name other columns with `time_column` and `event_column`, and the value that marks an event with
    `event_value`. The unit of time, if known, is in `attrs["time_unit"]`.
    """
    path = existing_file(path)
    table = read_scverse(path)[1] if suffix(path) in SCVERSE else index_by_id(read_cells(path), path.name)
    if table is None:
        raise InputError(f"{path.name} has no clinical columns in obs.")
    return tidy_clinical(
        table[table.index != ""],
        path.name,
        endpoint=endpoint,
        time_unit=time_unit,
        time_column=time_column,
        event_column=event_column,
        event_value=event_value,
    )


def read_cohort(
    path: str | Path,
    *,
    omics: Iterable[str] | None = None,
    orientation: str | Mapping[str, str] | None = None,
    kinds: Mapping[str, str] | None = None,
    known_features: Iterable[str] = (),
    endpoint: str | None = "OS",
    time_unit: str | None = None,
    time_column: str | None = None,
    event_column: str | None = None,
    event_value: Any = None,
) -> Cohort:
    """Read a folder with one table for each omic and any clinical tables, or a single file such as an .h5mu.

    `omics` chooses tables by name. `orientation` holds for all tables, or is a dict by omic; a model's
    `known_features` can stand in for it. The options for survival are those of `read_clinical`.
    """
    folder = scan(Path(path).expanduser())
    tables, sources, annotations = _read_omics(folder, [omics] if isinstance(omics, str) else omics)
    stated = orientation if isinstance(orientation, Mapping) else dict.fromkeys(tables, orientation)
    for name, value in stated.items():
        _state(tables[match_omic_name(name, tables)], value)

    cells = {file.name: read_cells(file) for file in folder.clinical}
    listed = [name for source, table in cells.items() for name in possible_ids(table, source)]
    orient({sources[name]: table for name, table in tables.items()}, listed, known_features)
    frames = {name: _patients_in_rows(tables[name], sources[name]) for name in tables}
    notes = folder.notes + [note for table in tables.values() for note in table.notes]

    samples = study_samples(cells.values())
    if not any(name in samples for frame in frames.values() for name in frame.index):
        samples = {}
    ids = [name for frame in frames.values() for name in frame.index]
    clinical_tables = {
        source: index_by_id(table, source, _with_patients(ids, samples, table))
        for source, table in cells.items()
    }
    if samples:
        for name, frame in frames.items():
            frames[name], set_aside = one_row_per_patient(frame, sources[name], samples=samples)
            notes += set_aside

    clinical = None
    if clinical_tables := clinical_tables | annotations:
        sources["clinical"] = " and ".join(clinical_tables)
        clinical = join_clinical(
            clinical_tables,
            samples,
            endpoint=endpoint,
            time_unit=time_unit,
            time_column=time_column,
            event_column=event_column,
            event_value=event_value,
        )
    return Cohort(frames, clinical, kinds=kinds, time_unit=time_unit, sources=sources, notes=notes)


def _read_tables(path: Path, name: str) -> tuple[dict[str, Table], pd.DataFrame | None]:
    """The omics in a file, and the clinical table that an AnnData or MuData brings along."""
    if suffix(path) not in SCVERSE:
        return {name: read_table(path)}, None
    frames, annotations = read_scverse(path, name)
    return {key: Table(frame, suffix(path)[1:], True) for key, frame in frames.items()}, annotations


def _read_omics(
    folder: Folder, wanted: Iterable[str] | None
) -> tuple[dict[str, Table], dict[str, str], dict[str, pd.DataFrame]]:
    wanted = list(wanted or ())
    bundles = [name for name, file in folder.omics.items() if suffix(file) == ".h5mu"]
    if wanted and not bundles:
        chosen = [match_omic_name(name.removeprefix("data_"), folder.omics) for name in wanted]
    elif wanted:
        chosen = [n for n in folder.omics if n in bundles or n.casefold() in map(str.casefold, wanted)]
    else:
        chosen = [name for name in folder.omics if name not in folder.redundant]
        if folder.redundant:
            folder.notes.append(
                f"Not read, as they are z-scores of another table: {examples(folder.redundant)}."
            )

    tables, sources, annotations = dict[str, Table](), dict[str, str](), dict[str, pd.DataFrame]()
    for name in chosen:
        file = folder.omics[name]
        found, annotation = _read_tables(file, name)
        if repeated := tables.keys() & found.keys():
            raise InputError(
                f"{file.name} and another file both hold {examples(repeated)}. Keep one of them."
            )
        tables |= found
        sources |= {key: f"{file.name} ({key})" if name in bundles else file.name for key in found}
        if annotation is not None:
            annotations[file.name] = annotation
    if wanted and bundles:
        tables = {name: tables[name] for name in (match_omic_name(name, tables) for name in wanted)}
    return tables, sources, annotations


def _state(table: Table, orientation: str | None) -> None:
    """A format that has only one layout needs no option, and is not turned by one meant for other files."""
    stated = stated_orientation(orientation)
    if table.patients_in_rows is None:
        table.patients_in_rows = stated


def _patients_in_rows(table: Table, source: str) -> pd.DataFrame:
    frame = table.frame if table.patients_in_rows else table.frame.T
    if (unnamed := frame.columns == "").any():
        table.notes.append(f"{source}: set aside {count(unnamed.sum(), 'feature')} with no name.")
        frame = frame.loc[:, ~unnamed]
    frame = numeric_frame(frame, source).rename_axis(index=None, columns=None, copy=False)
    frame.attrs["format"] = table.format
    table.frame = frame  # frees the copy in the file's layout
    return frame


def _with_patients(ids: list[str], samples: dict[str, Sample], table: pd.DataFrame) -> list[str]:
    """The ids to look for in a clinical table: the samples, or their patients if it lists no sample."""
    if not samples or table.isin(samples.keys()).any(axis=None):
        return ids
    return [samples[name].patient if name in samples else name for name in ids]
