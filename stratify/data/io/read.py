"""Read omics, clinical tables and cohort folders."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import tidy_clinical
from stratify.data.clinical.endpoints import column_key
from stratify.data.clinical.rows import merge_repeats
from stratify.data.cohort import Cohort, match_omic_name
from stratify.data.escaping import unescaped
from stratify.data.ids import without_reads_paths
from stratify.data.io.clinical_files import index_by_id, indexed_tables, possible_ids, read_cells
from stratify.data.io.folder import SCVERSE, Folder, scan
from stratify.data.io.formats.layout import GEO
from stratify.data.io.formats.table import Table
from stratify.data.io.formats.text import existing_file, suffix
from stratify.data.io.manifest import stated_path
from stratify.data.io.omic_files import Contents, Omic, read_omics, refuse_combined_table
from stratify.data.io.orientation import orient, stated_orientation
from stratify.data.io.panels import on_panels
from stratify.data.matching import match_patients
from stratify.data.matrix import numeric_frame
from stratify.data.prepare.choice import Features, Top
from stratify.data.scverse import read_scverse
from stratify.data.wording import count, examples
from stratify.errors import InputError

# What programs and spreadsheets add beside the samples.
STATISTIC = re.compile(
    r"(row|base|group)?(mean|average|avg|median|sd|std|stdev|var|variance|iqr|mad|cv|sum|total)(?!\d)"
    r"(of|in|all|expr|tumou?r|normal|control|case|group|value|count|\Z).*"
    r"|(log2?)?(fc|foldchange).*(?<!\d)|log2?(fc|foldchange).*|(adj|adjusted)?[pq](val|value|adj|adjust)|fdr|aveexpr"
    r"|logcpm|lfcse|[tfz]?stat(istic)?|min|max"
)
# Any name without a number is a statistic if one of its words is.
STATISTIC_WORD = re.compile(
    r"(?<![a-z])(mean|median|average|std|stdev|stderr|sem|variance|fold|ratio|fdr|padj|[pq].?val(ue)?s?|t.?test"
    r"|log(2|10)|missing|peptides|sequences)(?![a-z])"
)
SHORT_STATISTICS = ("t", "b", "f", "lr", "p", "q")  # these count only beside another


def read_omic(path: str | Path, *, orientation: str | None = None) -> pd.DataFrame:
    """Read one omic, with every sample in a row under its id as typed.

    Set `orientation` to "patients_in_rows" or "features_in_rows" where the file does not show it.
    """
    path = existing_file(path)
    omics = read_omics(scan(path), []).omics
    if len(omics) != 1:
        raise InputError(f"{path.name} holds the omics {', '.join(omics)}. Read it with read_cohort.")
    (omic,) = omics.values()
    _state(omic.table, orientation or omic.rules.orientation)
    orient({path.name: omic.table})
    return on_panels(_patients_in_rows(omic), path)[0]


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
    table, notes = merge_repeats(table[table.index != ""], path.name)
    table.attrs["notes"] = notes
    return tidy_clinical(
        table,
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
    features: Features | None = None,
    top: Top | None = None,
    known_features: Iterable[str] = (),
    endpoint: str | None = "OS",
    time_unit: str | None = None,
    time_column: str | None = None,
    event_column: str | None = None,
    event_value: Any = None,
) -> Cohort:
    """Read a folder with one table for each omic and any clinical tables, or a single file such as an .h5mu.

    `omics` chooses tables by name. `orientation` holds for all tables, or is a dict by omic; a model's
    `known_features` can stand in for it. `features` and `top` are those of `Cohort.choose_features`.
    The options for survival are those of `read_clinical`.
    """
    folder = scan(Path(path).expanduser())
    contents = read_omics(folder, [omics] if isinstance(omics, str) else list(omics or ()))
    read, sources = contents.omics, {name: omic.source for name, omic in contents.omics.items()}
    stated = orientation if isinstance(orientation, Mapping) else dict.fromkeys(read, orientation)
    stated = {match_omic_name(name, read): value for name, value in stated.items()}
    for name, omic in read.items():
        # The option for all tables yields to a table's own entry in cohort.yaml.
        own = stated.get(name) if isinstance(orientation, Mapping) else None
        _state(omic.table, own or omic.rules.orientation or stated.get(name))

    cells = _clinical_cells(folder, contents)
    listed = [name for source, table in cells.items() for name in possible_ids(table, source)]
    orient({omic.source: omic.table for omic in read.values()}, listed, known_features)
    frames = {name: _patients_in_rows(omic, listed) for name, omic in read.items()}
    for name, omic in read.items():
        refuse_combined_table(frames[name].columns, omic)
    notes = contents.notes + [note for omic in read.values() for note in omic.table.notes]
    tables = indexed_tables(cells, [name for frame in frames.values() for name in frame.index])
    tables |= contents.annotations
    for name, omic in read.items():
        frames[name], restricted = on_panels(frames[name], omic.files[0], tables.values())
        notes += restricted

    frames, clinical, matched = match_patients(frames, sources, tables, by_patient=True)
    if clinical is not None:
        sources["clinical"] = " and ".join(tables)
        clinical = tidy_clinical(
            clinical,
            sources["clinical"],
            endpoint=endpoint,
            time_unit=time_unit,
            time_column=time_column,
            event_column=event_column,
            event_value=event_value,
        )
    kinds = {name: omic.rules.kind for name, omic in read.items() if omic.rules.kind} | dict(kinds or {})
    cohort = Cohort(
        frames,
        clinical,
        kinds=kinds,
        time_unit=time_unit,
        sources=sources,
        notes=notes + matched,
        matched=True,
    )
    root = folder.path if folder.path.is_dir() else folder.path.parent
    cohort.manifest = {"omics": {name: omic.manifest_entry(root) for name, omic in read.items()}}
    if folder.clinical:
        cohort.manifest["clinical"] = [stated_path(file, root).as_posix() for file in folder.clinical]
    return cohort.choose_features(features, top)


def _clinical_cells(folder: Folder, contents: Contents) -> dict[str, pd.DataFrame]:
    """Every clinical table as text, also those that stand in an omic's file."""
    cells = {}
    for file in folder.clinical:
        table = read_cells(file)
        header = list(table.columns)
        # One wide table can hold omics and clinical columns.
        shared = [omic.rules for omic in contents.omics.values() if file in omic.files]
        measured = {column for rules in shared for column in rules.value_columns(header, file.name)}
        cells[file.name] = table.iloc[:, [column for column in range(len(header)) if column not in measured]]
    for omic in contents.omics.values():
        if omic.table.format == GEO and (series := [read_cells(file) for file in omic.files])[0].shape[1] > 2:
            cells[f"the characteristics in {omic.source}"] = pd.concat(series, ignore_index=True).fillna("")
    if len(folder.sample_sheet):
        cells["the sample sheet"] = folder.sample_sheet.drop_duplicates().reset_index(drop=True)
    return cells | contents.cells


def _state(table: Table, orientation: str | None) -> None:
    """A format that has only one layout needs no option, and is not turned by one meant for other files."""
    stated = stated_orientation(orientation)
    if table.patients_in_rows is None:
        table.patients_in_rows = stated


def _patients_in_rows(omic: Omic, patients: Iterable[str] = ()) -> pd.DataFrame:
    table, source = omic.table, omic.source
    frame = table.frame if table.patients_in_rows else table.frame.T
    if (unnamed := frame.columns == "").any():
        table.notes.append(f"{source}: set aside {count(unnamed.sum(), 'feature')} with no name.")
        frame = frame.loc[:, ~unnamed]
    statistics = _are_statistics(frame.index) & ~frame.index.isin(patients)
    if statistics.any() and not statistics.all():
        table.notes.append(f"{source}: set aside the statistics {examples(frame.index[statistics], 10)}.")
        frame = frame[~statistics]
    frame = numeric_frame(frame, source)
    frame.index, frame.columns = (_unescaped(axis) for axis in frame.axes)
    frame.index = pd.Index(without_reads_paths([str(name) for name in frame.index]), dtype=object)
    frame.attrs["format"] = table.format
    table.frame = frame  # frees the copy in the file's layout
    return frame


def _are_statistics(names: pd.Index) -> np.ndarray:
    keys, found, worded = np.full(len(names), "", object), *np.zeros((2, len(names)), bool)
    for row, name in enumerate(map(str.lower, map(str, names.tolist()))):
        if not name[-3:].isdigit():  # most ids end in a number
            keys[row] = column_key(name)
            found[row] = bool(STATISTIC.fullmatch(keys[row]))
            worded[row] = bool(STATISTIC_WORD.search(name)) and not re.search(r"(?<!log)(?<!log1)\d", name)
    found |= worded & (2 * worded.sum() < len(names))
    return found | (np.isin(keys, SHORT_STATISTICS) & found.any())


def _unescaped(names: pd.Index) -> pd.Index:
    return (names.map(unescaped) if "'" in "".join(names.tolist()) else names).rename(None)
