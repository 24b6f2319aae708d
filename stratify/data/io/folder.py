"""Sort the files of a cohort folder into omics, clinical tables and others."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from stratify.data.io.formats.text import COMPRESSIONS, SPREADSHEETS, suffix
from stratify.data.wording import examples
from stratify.errors import InputError

SCVERSE = (".h5ad", ".h5mu")
TABLES = (".csv", ".tsv", ".txt", ".tab", ".parquet", ".maf", ".gct", ".cct", ".cbt", ".tsi")
TABLES_AND_OBJECTS = (*TABLES, *SPREADSHEETS, *SCVERSE)
DOCUMENT = re.compile(r"[._~].*|(readme|licen[cs]e|changelog|manifest|notes?|sources|meta|md5\w*)([-_. ].*)?")
RESULTS = ("subtypes", "risk")
CLINICAL = re.compile(
    r"clinical|(^|[-_.])(clin|survival|pheno(types?)?|metadata)($|[-_.])"
    r"|^(labels?|(sample|patient)s?([-_. ]?(info|sheet|annotations?))?)$"
)
# Files of a cBioPortal study that hold no molecular profile.
NOT_A_MATRIX = re.compile(
    r"data_(timeline|sv|fusion|structural|gene_(panel_)?matrix|gene_panel|resource|armlevel|gistic_genes|mutsig"
    r"|mutations_uncalled|cancer_type|genetic_ancestry|treatment|drug_treatment)|.*[_.]seg(\.txt)?$|cancer_type"
)


@dataclass
class Folder:
    omics: dict[str, Path] = field(default_factory=dict)
    clinical: list[Path] = field(default_factory=list)
    redundant: list[str] = field(default_factory=list)  # omics that are read only when asked for
    notes: list[str] = field(default_factory=list)


def table_name(path: Path) -> str:
    """The file's name without its extensions and without cBioPortal's prefix."""
    path = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    return (path.stem if path.suffix.lower() in TABLES_AND_OBJECTS else path.name).removeprefix("data_")


def scan(path: Path) -> Folder:
    if path.is_file():
        return Folder({table_name(path): path})
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Give the folder that holds one table for each omic.")
    folder, ignored = Folder(), []
    for file in sorted(path.iterdir()):
        name = table_name(file)
        if file.is_dir() or DOCUMENT.fullmatch(file.name.lower()):
            continue
        if not _may_be_table(file) or name in RESULTS or NOT_A_MATRIX.match(file.name.lower()):
            ignored.append(file.name)
        elif CLINICAL.search(name.lower()) or suffix(file) == ".tsi":
            folder.clinical.append(file)
        elif name in folder.omics:
            raise InputError(
                f"{folder.omics[name].name} and {file.name} both hold the omic {name!r}. Keep one in {path}."
            )
        else:
            folder.omics[name] = file
    if not folder.omics:
        raise InputError(f"{path} holds no omic. Put one table for each in it, such as mrna.tsv.")
    if ignored:
        folder.notes.append(f"Not read, as they hold no omic: {examples(ignored, 10)}.")
    for name in folder.omics:
        stem, scores, _ = name.lower().partition("_zscores")
        if scores and any(other.lower() in (stem, stem.removesuffix("_median")) for other in folder.omics):
            folder.redundant.append(name)
    folder.clinical.sort(key=lambda file: (table_name(file).lower() != "clinical", "surv" not in file.name))
    return folder


def _may_be_table(file: Path) -> bool:
    """Xena's files have no extension, though there may be dots in their names."""
    extension = suffix(file)
    return extension in TABLES_AND_OBJECTS or not (
        re.fullmatch(r"\.\w{1,5}|\.rdata|\.safetensors", extension) or file.name.endswith("~")
    )
