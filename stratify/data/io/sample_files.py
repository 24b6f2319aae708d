"""One omic from many files, as sequencing programs and the GDC write one for each sample."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats.layout import ONE_SAMPLE
from stratify.data.io.formats.quantities import QUANTITY, sample_quantity
from stratify.data.io.formats.table import Table
from stratify.data.io.formats.text import COMPRESSIONS
from stratify.data.io.orientation import FEATURE_CORNER, PATIENT_CORNER, PUBLIC_FEATURE
from stratify.data.io.tables import read_text_table
from stratify.data.limits import check_size
from stratify.data.prepare.features import COUNTING_SUMMARIES
from stratify.data.samples import PATIENT_COLUMN, TISSUE_COLUMN, Tissue, tissue_of
from stratify.data.wording import count, examples
from stratify.errors import InputError

UNNAMED_FILES = ("quant.sf", "quant.genes.sf", "abundance.tsv")  # their folder names the sample
OMIC_BY_FEATURE = {"methylation": r"(cg|ch\.)\d", "mirna": r"(?i)(hsa-)?(mir|let)-"}


def read_sample_sheet(path: Path) -> pd.DataFrame:
    """The GDC's sample sheet by file name: the sample, its patient and its tissue. Empty for any other table."""
    table = read_text_table(path)
    columns = {column_key(name): name for name in table}
    if not {"filename", "sampleid", "caseid"} <= columns.keys():
        return pd.DataFrame()
    wanted = [
        n for key, n in columns.items() if TISSUE_COLUMN.fullmatch(key) or PATIENT_COLUMN.fullmatch(key)
    ]
    rows = []
    for cells in table[[columns["sampleid"], *wanted]].to_numpy():
        # A file of variants lists the tumour and its normal, in either order.
        parts = [cell.split(", ") for cell in cells]
        samples = [[part[min(place, len(part) - 1)] for part in parts] for place in range(len(parts[0]))]
        rows.append(min(samples, key=lambda sample: Tissue.NORMAL in map(tissue_of, sample[1:])))
    names = [plain_name(name) for name in table[columns["filename"]]]
    return pd.DataFrame(rows, names, ["Sample ID", *wanted])


def plain_name(name: str) -> str:
    """A file's name, whether or not it was unpacked."""
    return Path(name).stem if Path(name).suffix.lower() in COMPRESSIONS else name


def is_one_sample(table: Table) -> bool:
    if table.format == "MAF":
        return len(table.frame) <= 1
    if table.format == ONE_SAMPLE or table.frame.shape[1] != 1 or table.frame.empty:
        return table.format == ONE_SAMPLE
    ids = table.frame.index
    if sample_quantity(list(table.frame.columns)) and not PATIENT_CORNER.match(column_key(ids.name or "")):
        return True
    return bool(FEATURE_CORNER.match(column_key(ids.name or "")) or PUBLIC_FEATURE.match(ids[len(ids) // 2]))


@dataclass
class Parts:
    """The tables of one omic's files."""

    tables: dict[Path, Table] = field(default_factory=dict)

    @property
    def first(self) -> Table:
        return next(iter(self.tables.values()))

    def fits(self, path: Path, table: Table) -> bool:
        """Whether one more sample's table holds the same quantity of the same features."""
        first, frame = self.first, table.frame
        if table.format != first.format or table.format == "MAF":
            return table.format == first.format
        if _quantities_in(path) != _quantities_in(next(iter(self.tables))):
            return False
        # A header names the quantity, which must be the same, or else the sample, which must be another.
        names_quantity = table.format == ONE_SAMPLE or QUANTITY.fullmatch(column_key(frame.columns[0]))
        is_same = frame.columns.equals(first.frame.columns)
        return is_same == bool(names_quantity) and _overlap(frame.index, first.frame.index) > 0.5

    def add(self, path: Path, table: Table) -> None:
        if self.tables and table.frame.index.equals(self.first.frame.index):
            table.frame.index = self.first.frame.index  # the names take far more memory than the values
        self.tables[path] = table
        check_size(path.name, len(self.tables) * self.first.frame.size)

    def usual_name(self) -> str:
        frame = self.first.frame
        if self.first.format == "MAF":
            return "mutations"
        found = [
            name for name, start in OMIC_BY_FEATURE.items() if re.match(start, frame.index[len(frame) // 2])
        ]
        return found[0] if found else "cnv" if column_key(frame.columns[0]) == "copynumber" else "mrna"

    def joined(self, sheet: pd.DataFrame) -> Table:
        """The tables side by side or one below the other, whichever their shared ids show."""
        first, frames = self.first, {path: table.frame for path, table in self.tables.items()}
        if len(frames) == 1 and first.format != ONE_SAMPLE:
            return first
        source, in_rows = self.source(), first.patients_in_rows
        notes = [] if len(frames) > 1 and is_one_sample(first) else first.notes
        axis = int(
            not in_rows if in_rows is not None else _overlap(*(f.index for f in [*frames.values()][:2])) > 0.5
        )
        if all(frame.shape[axis] <= 1 for frame in frames.values()):
            frames, notes = _named(frames, axis, sheet, source, keep_ids=first.format != ONE_SAMPLE)
            if first.format == ONE_SAMPLE and first.frame.columns[0]:
                notes.append(f"{source}: read the column {first.frame.columns[0]!r} as one sample's values.")
        shared = [frame.axes[1 - axis] for frame in frames.values()]
        if not all(ids.equals(shared[0]) for ids in shared) and not all(ids.is_unique for ids in shared):
            raise InputError(
                f"{source}: the files differ in their features, and repeat some. Give each once."
            )
        frame = pd.concat(frames.values(), axis=axis)
        frame = frame.fillna(0).sort_index(axis=1) if first.format == "MAF" else frame
        if first.format == ONE_SAMPLE:
            frame = frame.drop(index=COUNTING_SUMMARIES, errors="ignore")
        return Table(frame.astype(np.float32, copy=False), first.format, axis == 0, notes)

    def source(self) -> str:
        first, *others = self.tables
        return first.name + (f" and {count(len(others), 'more file')}" if others else "")


def common_ending(names: list[str]) -> str:
    """What these file names end in, from a full stop or an underscore on."""
    first = names[0]
    ends = (first[start:] for start in range(len(first) + 1))
    ending = next(end for end in ends if all(name.endswith(end) for name in names))
    # Before the extensions, only a word such as _counts goes: in P1_T.txt, the T belongs to the id.
    match = re.search(r"\.[^\d].*|_(?!tumou?r|normal)[A-Za-z]{4}.*", ending, flags=re.IGNORECASE)
    return match[0] if match else ""


def _named(
    frames: dict[Path, pd.DataFrame], axis: int, sheet: pd.DataFrame, source: str, *, keep_ids: bool
) -> tuple[dict[Path, pd.DataFrame], list[str]]:
    """Name each file's sample by the sample sheet, or else by its own id, or else by its path."""
    by_file, notes = dict(sheet.get("Sample ID", {}).items()), []
    own = {path: frame.axes[axis][0] for path, frame in frames.items() if frame.shape[axis]}
    if listed := {path: by_file[name] for path in frames if (name := plain_name(path.name)) in by_file}:
        if unlisted := [path.name for path in frames if path not in listed]:
            raise InputError(
                f"The sample sheet does not list {examples(unlisted)}. Use the sheet of this download."
            )
        first_files = {sample: path for path, sample in sorted(listed.items(), key=lambda p: p[0].name)[::-1]}
        names = {path: sample for path, sample in listed.items() if first_files[sample] == path}
        if n_repeats := len(listed) - len(names):
            notes.append(f"{source}: set aside {count(n_repeats, 'further file')} of the same samples.")
    elif keep_ids and max(Counter(own.values()).values(), default=0) < len(own):
        names = own
    else:
        names = _by_paths(list(frames))
    # A MAF without a row is a sample without a variant.
    filled = {path: frames[path] if path in own else frames[path].reindex([""]) for path in names}
    return {path: filled[path].set_axis([name], axis=axis, copy=False) for path, name in names.items()}, notes


def _by_paths(paths: list[Path]) -> dict[Path, str]:
    """The file's name without the common ending or, where names repeat, the folder that differs."""
    names = [plain_name(path.name) for path in paths]
    if len(set(names)) < len(names) or names[0] in UNNAMED_FILES:
        levels = zip(*(path.absolute().parts[-2::-1] for path in paths), strict=False)
        names = list(max(levels, key=lambda folders: len(set(folders))))
    if len(names) == 1 and names[0] == paths[0].absolute().parent.name:
        return {paths[0]: names[0]}
    ending = common_ending(names)
    return {path: name.removesuffix(ending) or name for path, name in zip(paths, names, strict=True)}


def _quantities_in(path: Path) -> list[str]:
    """Files without a header, such as P1.htseq.counts and P1.FPKM.txt, differ only in their names."""
    return re.findall(r"(?<![a-z])(?:[fr]pkm(?:.uq)?|tpm)(?![a-z])", path.name.lower())


def _overlap(ids: pd.Index, other: pd.Index) -> float:
    return 1.0 if ids.equals(other) else float(ids.isin(other).mean())
