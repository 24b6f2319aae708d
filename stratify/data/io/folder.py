"""Sort the files of a cohort folder into omics, clinical tables and others."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import pandas as pd

from stratify.data.io import study
from stratify.data.io.formats.frames import FRAME_FILES, R_FILES
from stratify.data.io.formats.rules import MANIFEST, Rules
from stratify.data.io.formats.text import COMPRESSIONS, DELIMITED, LOG, SPREADSHEETS, suffix, zip_members
from stratify.data.io.manifest import find_files, read_manifest
from stratify.data.io.sample_files import plain_name, read_sample_sheet
from stratify.data.wording import examples
from stratify.errors import InputError

SCVERSE = (".h5ad", ".h5mu")
TABLES = (*DELIMITED, ".txt", ".results", ".sf", ".counts", *SPREADSHEETS, *FRAME_FILES, *SCVERSE)
DOCUMENT = re.compile(
    r"[._~].*|(gdc_)?(readme|licen[cs]e|changelog|manifest|notes?|sources|meta|md5\w*)([-_. ].*)?"
)
# What aligners and counting programs write beside the counts.
BY_PRODUCT = re.compile(r".*(\.summary|sj\.out\.tab)")
MAX_LISTED = 2000
RESULTS = ("subtypes", "risk")
CLINICAL = re.compile(
    r"clinical|(^|[-_.])(clin|survival|pheno(types?)?|metadata|follow[-_. ]?up|sample[-_. ]?sheet)($|[-_.])"
    r"|^(labels?|outcomes?|model|(col|p)data|(sample|patient|donor|specimen)s?([-_. ]?(info|annotations?))?)$"
    r"|^donor\.\w+-\w+$"
)
# These come with the GDC's and ICGC's clinical tables, and have several rows for a patient or none.
CLINICAL_DETAIL = re.compile(
    r"(donor_)?(exposure|family(_history)?|therapy|pathology_detail|aliquot|analyte|portion|slide)"
)
# Only files with these names are looked for in subfolders.
SAMPLE_FILE = re.compile(
    r"quant(\.genes)?\.sf|abundance\.tsv|.*(\.genes\.results|counts?(\.tsv|\.txt)?|betas\.txt|mirnas\.quantification\.txt"
    r"|readspergene\.out\.tab|\.maf)"
)
# A program's second file for the same sample, and the ending of its first.
FINER_FILES = {"isoforms.results": "genes.results", "quant.sf": "quant.genes.sf"}


@dataclass
class Entry:
    """An omic that cohort.yaml states, or a file whose content shows what it is."""

    files: list[Path]
    rules: Rules = field(default_factory=Rules)
    nested: bool = False  # found in a subfolder, and so expected to be one sample


@dataclass
class Folder:
    path: Path
    omics: dict[str, Entry] = field(default_factory=dict)
    clinical: list[Path] = field(default_factory=list)
    derived: list[str] = field(default_factory=list)  # omics that are read only when asked for
    sample_sheet: pd.DataFrame = field(default_factory=pd.DataFrame)
    ignored: list[str] = field(default_factory=list)
    in_subfolders: list[str] = field(default_factory=list)  # samples' files that are not read

    @property
    def files(self) -> list[Path]:
        return [*self.clinical, *(file for entry in self.omics.values() for file in entry.files)]


def table_name(path: Path) -> str:
    """The file's name without its extensions and without cBioPortal's prefix."""
    path = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    return (path.stem if path.suffix.lower() in TABLES else path.name).removeprefix("data_")


def scan(path: Path) -> Folder:
    if path.is_file():
        return _scan_file(path)
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Give the folder that holds one table for each omic.")
    manifest, metas = read_manifest(path), study.study_meta(path)
    stated = {name: Entry(find_files(path, rules.files), rules) for name, rules in manifest.omics.items()}
    folder = Folder(path, stated, find_files(path, manifest.clinical))
    taken = {*folder.files, *find_files(path, manifest.ignore, required=False), path / MANIFEST}

    found, clinical = _sort_files(folder, taken, metas)
    if not folder.clinical and all(map(_may_be_sample_sheet, clinical)):
        clinical += _unpacked_clinical(path, taken)
    folder.ignored += [found.pop(name).name for name in _clinical_details(found, clinical)]
    _add_clinical(folder, clinical)
    folder.derived = study.derived_profiles(found, metas)
    folder.omics |= {name: Entry([file]) for name, file in sorted(found.items()) if not _is_finer(file)}
    nested = [file for file in _nested_files(folder) if file not in taken and not _is_finer(file)]
    if len(folder.sample_sheet) or not folder.omics:
        folder.omics |= {str(file.relative_to(path)): Entry([file], nested=True) for file in nested}
    else:
        folder.in_subfolders = [file.relative_to(path).as_posix() for file in nested]
    if not folder.omics:
        raise no_omic(folder)
    return folder


def ignored_note(names: list[str]) -> str:
    has_archive = any(name.lower().endswith(".zip") for name in names)
    return (
        f"Not read, as they hold no omic: {examples(names, 10)}."
        + has_archive * " Unpack any archive of several tables."
    )


def no_omic(folder: Folder) -> InputError:
    others = f" {ignored_note(folder.ignored)}" if folder.ignored else ""
    return InputError(
        f"{folder.path} holds no omic. Put one table for each in it, such as mrna.tsv, "
        f"or name the files of its subfolders in {MANIFEST}.{others}"
    )


def _scan_file(path: Path) -> Folder:
    """A single file, read as a cohort.yaml beside it says."""
    omics = {
        name: Entry([path], replace(rules, files=[path.name]))
        for name, rules in read_manifest(path.parent).omics.items()
        if path in find_files(path.parent, rules.files, required=False)
    }
    return Folder(path, omics or {table_name(path): Entry([path])})


def _sort_files(
    folder: Folder, taken: set[Path], metas: dict[str, study.Meta]
) -> tuple[dict[str, Path], list[Path]]:
    """The omics by name, and the clinical tables, among the files that are not `taken`. The rest are ignored."""
    found: dict[str, Path] = {}
    clinical: list[Path] = []
    # A table that is there twice is read from the plain file, not from its archive or its copy for R.
    for file in sorted(folder.path.iterdir(), key=lambda file: (_is_copy(file), file)):
        name, meta = table_name(file), metas.get(file.name, {})
        if file.is_dir() or file in taken or DOCUMENT.fullmatch(file.name.lower()):
            continue
        is_twin = _is_copy(file) and name in (*found, *folder.omics, *map(table_name, clinical))
        if is_twin or not _may_be_table(file) or name in RESULTS or study.holds_no_profile(file, meta):
            folder.ignored.append(file.name)
        elif (
            study.is_clinical(meta) or (not meta and CLINICAL.search(name.lower())) or suffix(file) == ".tsi"
        ):
            clinical.append(file)
        elif name in found or name in folder.omics:
            other = found[name].name if name in found else MANIFEST
            raise InputError(
                f"{other} and {file.name} both hold the omic {name!r}. Keep one in {folder.path}."
            )
        else:
            found[name] = file
    return found, clinical


def _may_be_sample_sheet(file: Path) -> bool:
    return "sheet" in file.name.lower()


def _unpacked_clinical(path: Path, taken: set[Path]) -> list[Path]:
    """The GDC's archive of clinical tables unpacks into a folder of its own."""
    nested = [*path.glob("clinical*/clinical.tsv"), *path.glob("clinical*/follow_up.tsv")]
    return [file for file in nested if file not in taken] if len({f.parent for f in nested}) == 1 else []


def _clinical_details(found: dict[str, Path], clinical: list[Path]) -> list[str]:
    """The names of the tables that came with a portal's clinical table, and are no omics."""
    if not any(table_name(file).lower().partition(".")[0] in ("clinical", "donor") for file in clinical):
        return []
    return [
        name for name, file in found.items() if CLINICAL_DETAIL.fullmatch(name) and suffix(file) == ".tsv"
    ]


def _add_clinical(folder: Folder, files: list[Path]) -> None:
    """Join the sample sheets. The other tables go in the order in which their columns win."""
    read = {file: read_sample_sheet(file) for file in filter(_may_be_sample_sheet, files)}
    if sheets := {file: sheet for file, sheet in read.items() if len(sheet)}:
        folder.sample_sheet = pd.concat(sheets.values()).fillna("")
    tables = [file for file in files if file not in sheets]
    folder.clinical += sorted(
        tables, key=lambda f: (table_name(f).lower() != "clinical", "surv" not in f.name)
    )


def _nested_files(folder: Folder) -> list[Path]:
    listed = set(folder.sample_sheet.index)
    files: Iterable[Path] = (file for depth in (2, 3, 4) for file in folder.path.glob("/".join("*" * depth)))
    if folder.omics and not listed:  # they are only for a note, and the folder may be someone's home
        files = islice(files, MAX_LISTED)
    named = ((file, plain_name(file.name)) for file in files if not file.name.startswith("."))
    return sorted(
        file
        for file, name in named
        if (name in listed if listed else SAMPLE_FILE.fullmatch(name.lower())) and _may_be_table(file)
    )


def _is_finer(file: Path) -> bool:
    return any(
        file.name.endswith(ending) and file.with_name(file.name.removesuffix(ending) + first).exists()
        for ending, first in FINER_FILES.items()
    )


def _is_copy(file: Path) -> bool:
    return file.suffix.lower() in (".zip", *R_FILES)


def _may_be_table(file: Path) -> bool:
    """Xena's files have no extension, though there may be dots in their names."""
    if not file.is_file() or BY_PRODUCT.fullmatch(file.name.lower()):
        return False
    if not file.stat().st_size and (LOG.fullmatch(file.name.lower()) or not file.suffix):
        return False
    if file.suffix.lower() == ".zip":
        members = zip_members(file)
        return len(members) == 1 and Path(members[0]).suffix.lower() in (*DELIMITED, ".txt", "")
    extension = suffix(file)
    return extension in TABLES or not (
        re.fullmatch(r"\.\w{1,5}|\.safetensors", extension) or file.name.endswith("~")
    )
