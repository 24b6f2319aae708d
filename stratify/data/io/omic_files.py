"""Read the omics of a scanned folder, each from its file or files."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from stratify.data.clinical.id_column import is_attribute
from stratify.data.cohort import match_omic_name
from stratify.data.io.folder import CLINICAL, SCVERSE, Entry, Folder, ignored_note, no_omic, table_name
from stratify.data.io.formats.frames import FRAME_FILES, as_text, read_frames
from stratify.data.io.formats.omic import frame_omics, read_text_omics
from stratify.data.io.formats.rules import MANIFEST, NeedsRules, Rules, as_yaml, matching
from stratify.data.io.formats.table import NotATable, Table
from stratify.data.io.formats.text import suffix
from stratify.data.io.manifest import stated_path
from stratify.data.io.sample_files import Parts, common_ending, is_one_sample
from stratify.data.leaks import refuse_outcome_names
from stratify.data.scverse import read_scverse
from stratify.data.wording import examples
from stratify.errors import InputError

MIN_PREFIXED = 6  # fewer columns that start alike may be clinical ones: OS_MONTHS, OS_STATUS

# As edgeR, Biobase and SummarizedExperiment call it.
FEATURE_TABLE = re.compile(r"genes|(f|row|feature)data|(gene|feature|probe)s?[._]?(info|anno\w*)|annot\w*")


@dataclass
class Omic:
    table: Table
    source: str  # for messages
    files: list[Path]
    rules: Rules

    def manifest_entry(self, folder: Path) -> dict[str, Any]:
        """The entry of cohort.yaml that reads the same again."""
        paths = [stated_path(file, folder) for file in self.files]
        files = [path.as_posix() for path in paths]
        if len(files) > 1:
            names = {path.name for path in paths}
            name = paths[0].name if len(names) == 1 else "*" + common_ending(list(names))
            pattern = "*/" * (len(paths[0].parts) - 1) + name
            files = [pattern] if set(folder.glob(pattern)) == set(self.files) else files
        orientation = "patients_in_rows" if self.table.patients_in_rows else "features_in_rows"
        return {"files": files} | self.rules.stated | {"orientation": orientation}


@dataclass
class Contents:
    omics: dict[str, Omic] = field(default_factory=dict)
    annotations: dict[str, pd.DataFrame] = field(default_factory=dict)  # an AnnData's obs, by file
    cells: dict[str, pd.DataFrame] = field(default_factory=dict)  # clinical tables among an R file's objects
    notes: list[str] = field(default_factory=list)

    def add(self, name: str, omic: Omic) -> None:
        if name in self.omics:
            raise InputError(
                f"{omic.source} and {self.omics[name].source} both hold {name!r}. Keep one of them."
            )
        self.omics[name] = omic


def read_omics(folder: Folder, wanted: list[str]) -> Contents:
    """All omics, or those that are `wanted`."""
    known = {name.casefold() for name in folder.omics}
    wanted = [name if name.casefold() in known else name.removeprefix("data_") for name in wanted]
    named = {name.casefold() for name in wanted}
    if wanted and named <= known:
        return _read_entries(folder, list(dict.fromkeys(match_omic_name(n, folder.omics) for n in wanted)))
    # A wanted omic may also lie inside a file, or across several, so every file is read.
    names = [name for name in folder.omics if name not in folder.derived or name.casefold() in named]
    contents = _read_entries(folder, names)
    if wanted:
        chosen = (match_omic_name(name, contents.omics) for name in wanted)
        contents.omics = {name: contents.omics[name] for name in chosen}
    elif folder.derived:
        contents.notes.append(
            f"Not read, as they are z-scores, scores or other forms of another table: "
            f"{examples(folder.derived, 10)}. Name them in omics to use them."
        )
    return contents


def _read_entries(folder: Folder, names: list[str]) -> Contents:
    contents, ignored = Contents(), list(folder.ignored)
    groups: list[Parts] = []  # of files that each hold one sample
    for name in names:
        entry = folder.omics[name]
        if entry.rules.files:
            _read_stated(name, entry, folder, contents)
            continue
        try:
            _read_found(name, entry, folder, contents, groups)
        except NotATable:
            if len(names) == 1:
                raise
            ignored.append(entry.files[0].name)
    for parts in groups:
        _add_joined(parts, folder, contents)
    if not contents.omics:
        raise no_omic(replace(folder, ignored=ignored))
    if groups:  # the omics keep the order in which they were asked for or found
        contents.omics = dict(sorted(contents.omics.items(), key=lambda o: [*names, o[0]].index(o[0])))
    if folder.in_subfolders:
        contents.notes.append(
            f"Not read, as they are in subfolders: {examples(folder.in_subfolders, 2)}. To use them, name them "
            f"by a pattern in {MANIFEST}."
        )
    if ignored:
        contents.notes.insert(0, ignored_note(ignored))
    return contents


def _read_found(name: str, entry: Entry, folder: Folder, contents: Contents, groups: list[Parts]) -> None:
    """Add a file's omics to `contents` or, if it holds one sample, add it to the group of files like it."""
    (file,) = entry.files
    try:
        tables = _read_file(file, name, Rules(), contents)
    except InputError as error:
        if entry.nested and isinstance(error.__context__, NeedsRules):
            raise _not_one_sample(file, folder) from None
        raise
    if "" in tables and is_one_sample(tables[""]):
        if (group := next((parts for parts in groups if parts.fits(file, tables[""])), None)) is None:
            groups.append(group := Parts())
        group.add(file, tables[""])
    elif entry.nested:
        raise no_omic(folder) if folder.sample_sheet.empty else _not_one_sample(file, folder)
    else:
        for part, table in tables.items():
            contents.add(part or name, Omic(table, file.name + f" ({part})" * bool(part), [file], Rules()))


def _add_joined(parts: Parts, folder: Folder, contents: Contents) -> None:
    files = list(parts.tables)
    is_whole_omic = len(files) == 1 and files[0].parent in (folder.path, folder.path.parent)
    name = table_name(files[0]) if is_whole_omic else parts.usual_name()
    name += f"_{len(contents.omics) + 1}" * (name in contents.omics)
    contents.add(name, Omic(parts.joined(folder.sample_sheet), parts.source(), files, Rules()))


def _not_one_sample(file: Path, folder: Folder) -> InputError:
    pattern = (
        "*/" * (len(file.relative_to(folder.path).parts) - 1) + "*" + re.split(r"^[^._]*", file.name)[-1]
    )
    return InputError(
        f"{file.name} is not one sample's values. In {MANIFEST}, list {pattern!r} under ignore, or as the files "
        "of an omic with its id and columns."
    )


def refuse_combined_table(features: pd.Index, omic: Omic) -> None:
    """Survival beside columns such as rna_TP53 and meth_TP53 shows one table that holds a whole cohort."""
    try:
        refuse_outcome_names(features, omic.source)
    except InputError as error:
        starts = features.str.extract(r"^([A-Za-z]+[_.:| ]+).", expand=False).value_counts(sort=False)
        starts = starts[starts >= MIN_PREFIXED]
        if not omic.table.patients_in_rows or 2 * starts.sum() < len(features):
            raise
        file = omic.files[0].name
        entries = {
            start.rstrip("_.:| "): {
                "files": [file],
                "columns": re.escape(start) + "(.+)",
                "orientation": "patients_in_rows",
            }
            for start in starts.index
        }
        lines = as_yaml({"omics": entries, "clinical": [file]})
        raise InputError(
            f"{error} Or check these lines, and put them in a file {MANIFEST} beside it:\n\n{lines}"
        ) from None


def _read_stated(name: str, entry: Entry, folder: Folder, contents: Contents) -> None:
    parts, rules = Parts(), entry.rules
    for file in entry.files:
        tables = _read_file(file, name, rules, contents)
        if len(tables) > 1 and name not in tables:
            raise InputError(
                f"{file.name} holds {examples(tables, 10)}. Name its entry in {MANIFEST} after one."
            )
        table = tables.get(name) or next(iter(tables.values()))
        if table.frame.empty and table.format != "MAF":
            raise InputError(
                f"{file.name} has no values left after its entry in {MANIFEST}. Check keep and drop."
            )
        if rules.rows:
            if not (rows := matching(rules.rows, list(table.frame.index))):
                raise InputError(f"{file.name} has no row that matches {rules.rows!r}, as {MANIFEST} asks.")
            table.frame = table.frame.iloc[list(rows)].set_axis(list(rows.values()))
        if rules.missing:
            table.frame = table.frame.mask(table.frame.isin([float(value) for value in rules.missing]))
        parts.add(file, table)
    is_shared = sum(entry.files == other.files for other in folder.omics.values()) > 1
    source = parts.source() + f" ({name})" * is_shared
    table = parts.joined(folder.sample_sheet)
    if rules.orientation and parts.first.patients_in_rows is None:
        table.patients_in_rows = None  # the files may divide the features, and not the samples
    contents.add(name, Omic(table, source, entry.files, rules))


def _read_file(file: Path, name: str, rules: Rules, contents: Contents) -> dict[str, Table]:
    """The file's omics by name, or its only one under ''. Clinical tables in it go to `contents`."""
    if suffix(file) in SCVERSE:
        frames, annotations = read_scverse(file, name)
        if annotations is not None:
            contents.annotations[file.name] = annotations
        is_bundle = suffix(file) == ".h5mu"
        return {key * is_bundle: Table(frame, suffix(file)[1:], True) for key, frame in frames.items()}
    try:
        if suffix(file) not in FRAME_FILES:
            return read_text_omics(file, rules)
        tables: dict[str, Table] = {}
        for key, frame in read_frames(file).items():
            is_about_patients = key and 4 * sum(map(is_attribute, frame.columns[:200])) >= frame.shape[1]
            if CLINICAL.search(key.lower()) or is_about_patients:
                contents.cells[f"{file.name} ({key})"] = as_text(frame)
            elif FEATURE_TABLE.fullmatch(key.lower()) and key != name and frame.shape[1] < 12:
                contents.notes.append(f"{file.name}: set aside {key!r}, which describes the features.")
            else:
                tables |= {part or key: table for part, table in frame_omics(frame, file, rules).items()}
        return tables
    except NeedsRules as error:
        raise error.with_lines(name, replace(rules, files=rules.files or [file.name])) from None
