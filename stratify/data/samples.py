"""From samples to patients: whose each sample is, what tissue it is, and which one to analyse."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import pandas as pd

from stratify.data.clinical.endpoints import column_key
from stratify.data.ids import BARCODE, patient_ids
from stratify.data.wording import count, examples
from stratify.errors import InputError


class Tissue(IntEnum):
    """In the order of preference."""

    PRIMARY = 0
    TUMOUR = 1
    UNKNOWN = 2
    SECONDARY = 3
    NORMAL = 4


# The first that matches counts: "adjacent to the primary tumour" is normal.
TISSUE_WORDS = {
    Tissue.NORMAL: r"normal(?!.?like)|adjacent|benign|healthy|control|germline"
    r"|(non|para|peri).?(tumou?r|cancer|malignant|neoplas)|^(n|nat|adj|norm)$",
    Tissue.SECONDARY: r"(?<!non.)(?<!non)metasta|recurr|relapse|xenograft|^(m|r|mets?|rec|pdx)$",
    Tissue.PRIMARY: r"primary|diagnos|^(p|prim?)$",
    Tissue.TUMOUR: r"tumou?r|cancer|malignant|oma\b|^(t|tum)$",
}
PRIMARY_BARCODES = ("01", "03", "09")  # solid tumour, blood, bone marrow
TISSUE_COLUMN = re.compile(
    r"(sample|specimen|tissue)(type|class|kind|tissue)(samples|ch1)?|tissue|tumou?r(descriptor|normal)"
)
PATIENT_COLUMN = re.compile(r"(bcr|icgc)?(patient|case|subject|participant|donor)(submitter)?(id|barcode)?")
SAMPLE_COLUMN = re.compile(r"(id|name|index)?|.*(sample|specimen|aliquot|biopsy|barcode|accession).*")
ENDING = re.compile(r"(?P<stem>.+?)(?:(?P<mark>[-_. ])|(?<=\d))(?P<word>[A-Za-z]+)[-_.]?\d{0,2}")
NORMAL_START = re.compile(r"(normal|adjacent)[-_. \d]", flags=re.IGNORECASE)


class Sample(NamedTuple):
    """Sorts a patient's samples with the one to use first."""

    tissue: Tissue
    name: str
    patient: str
    stated: bool = False  # whether a barcode or a column gives the tissue, and not just the id's ending


@lru_cache(maxsize=1024)
def tissue_of(text: str) -> Tissue:
    text = text.strip().lower()
    return next((kind for kind, words in TISSUE_WORDS.items() if re.search(words, text)), Tissue.UNKNOWN)


@lru_cache(maxsize=1 << 16)
def parse_sample(name: str) -> Sample:
    """What an id says on its own, which is nothing unless it is a TCGA barcode."""
    if not (match := BARCODE.fullmatch(name)):
        return Sample(Tissue.UNKNOWN, name, name)
    site, participant, code, rest = (part.upper() for part in match.groups(""))
    tumour = Tissue.PRIMARY if code in PRIMARY_BARCODES else Tissue.SECONDARY
    patient = f"TCGA-{site}-{participant}"
    tissue = Tissue.NORMAL if code[:1] in ("1", "2") else tumour
    return Sample(tissue, f"{patient}-{code}{re.sub('[._]', '-', rest)}", patient, True)


def find_samples(
    measured: set[str], clinical: Iterable[pd.DataFrame], *, by_patient: bool = False
) -> dict[str, Sample]:
    """What the clinical tables and the ids' endings say of the samples, barcodes aside.

    `measured` are the omics' ids. With `by_patient`, a SAMPLE_ID always gives way to its patient's id.
    """
    clinical = list(clinical)
    names = {name for name in measured.union(*(t.index for t in clinical)) if not BARCODE.fullmatch(name)}
    samples = _by_endings(names)
    for table in reversed(clinical if names else []):
        patients = _patients(table, measured, names, by_patient)
        paired = patients is not None and patients.duplicated().any()
        tissues = _tissues(table, paired or any(name in samples for name in table.index))
        if patients is None and not tissues:
            continue
        for name, patient in zip(table.index, table.index if patients is None else patients, strict=True):
            if name in names:
                sample = samples.get(name) or Sample(
                    _ending(name)[1] if paired else Tissue.UNKNOWN, name, name
                )
                if tissues.get(name, Tissue.UNKNOWN) != Tissue.UNKNOWN:
                    sample = sample._replace(tissue=tissues[name], stated=True)
                samples[name] = sample if patient == name else sample._replace(patient=patient)
    return samples


def choose_samples(
    names: list[str], source: str, samples: Mapping[str, Sample]
) -> tuple[dict[int, str], list[str]]:
    """The row to analyse for each patient, in the table's order, and notes on those set aside."""
    parsed = [samples.get(name) or parse_sample(name) for name in names]
    if not (ids := pd.Index([sample.name for sample in parsed])).is_unique:
        raise InputError(
            f"{source} has duplicate patient ids: {examples(ids[ids.duplicated()].unique())}. "
            "Keep one sample for each patient, or give each its own id."
        )
    usable = [row for row, sample in enumerate(parsed) if sample.tissue != Tissue.NORMAL]
    if names and not usable:
        raise InputError(f"{source} holds only normal tissue, such as {names[0]!r}. Give tumour samples.")
    chosen: dict[str, int] = {}
    for row in sorted(usable, key=parsed.__getitem__):
        sample, first = parsed[row], chosen.setdefault(parsed[row].patient, row)
        if first != row and sample.tissue == parsed[first].tissue and not sample.stated:
            raise InputError(
                f"{source} has several samples of the patient {sample.patient!r}, and nothing says which is the "
                f"primary tumour: {names[first]!r} and {names[row]!r}. Keep one, or give the clinical table a "
                "column sample_type with values such as primary, metastasis and normal."
            )

    notes = []
    if normal := [name for name, s in zip(names, parsed, strict=True) if s.tissue == Tissue.NORMAL]:
        notes.append(
            f"{source}: set aside {count(len(normal), 'sample')} of normal tissue, such as {min(normal)!r}."
        )
    if further := len(usable) - len(chosen):
        notes.append(
            f"{source}: set aside {count(further, 'further sample')} of the same patients "
            "(the primary tumour is kept, and of equal kinds the first id in alphabetical order)."
        )
    return {row: parsed[row].patient for row in sorted(chosen.values())}, notes


def _ending(name: str) -> tuple[str, Tissue, bool]:
    """An id's stem, the tissue that its ending names, and whether punctuation parts the two."""
    if (match := ENDING.fullmatch(name)) and (tissue := tissue_of(match["word"])) != Tissue.UNKNOWN:
        return match["stem"], tissue, bool(match["mark"])
    return name, Tissue.UNKNOWN, False


def _by_endings(names: set[str]) -> dict[str, Sample]:
    """Endings such as _T and _N count once a stem is seen with two of them, or also with none."""
    endings, tissues = {name: _ending(name) for name in names}, defaultdict(set)
    for stem, tissue, _ in endings.values():
        tissues[stem].add(tissue)
    paired = [parted for stem, _, parted in endings.values() if len(tissues[stem]) > 1]
    # Codes such as A51N and A51T pair up by chance, but then most of the ids do not.
    if any(paired) or 3 * len(paired) > len(names):
        return {name: Sample(tissue, name, stem) for name, (stem, tissue, _) in endings.items()}
    normal = [name for name in names if NORMAL_START.match(name) or name.lower().endswith("normal")]
    return {name: Sample(Tissue.NORMAL, name, name) for name in normal} if len(normal) < len(names) else {}


def _patients(table: pd.DataFrame, measured: set[str], names: set[str], always: bool) -> pd.Series | None:
    """Each row's patient, if the rows are samples and their own ids will not do."""
    index_name = column_key(table.index.name or "")
    columns = [c for name, c in table.items() if PATIENT_COLUMN.fullmatch(column_key(name))]
    if not columns or not SAMPLE_COLUMN.fullmatch(index_name):
        return None
    column = columns[0].astype(object)
    ids = patient_ids(column.where(column.notna() & (column != ""), table.index.to_series()))
    patients = pd.Series(ids, table.index)
    if patients.nunique() < 0.1 * table.index.nunique() or patients.isin(["0", "1", "0.0", "1.0"]).all():
        return None  # a column such as case = 0 or 1 names groups
    shared = patients[patients.index.isin(measured) & ~patients.index.duplicated()].duplicated().any()
    elsewhere = not names.difference(table.index).isdisjoint(patients)
    return patients if shared or elsewhere or (always and index_name == "sampleid") else None


def _tissues(table: pd.DataFrame, paired: bool) -> dict[str, Tissue]:
    """The tissue by id. Where patients have several samples, a column can also tell it by its values alone."""
    columns = [column for name, column in table.items() if TISSUE_COLUMN.fullmatch(column_key(name))]
    if paired and not any(_kinds(column) - {Tissue.UNKNOWN} for column in columns):
        few = (column for _, column in table.items() if column.nunique() <= 8)
        columns = [c for c in few if len(kinds := _kinds(c)) > 1 and Tissue.UNKNOWN not in kinds][:1]
    found: dict[str, Tissue] = {}
    for column in columns:
        text = column.astype(str)
        kinds = text.map({value: tissue_of(value) for value in text.unique()}).groupby(level=0).min()
        for name, kind in kinds[kinds != Tissue.UNKNOWN].items():
            # One column may say "tumour", and the next which tumour it is.
            if found.get(name, Tissue.TUMOUR) == Tissue.TUMOUR or kind == Tissue.NORMAL:
                found[name] = Tissue(kind)
    is_healthy_cohort = len(found) == table.index.nunique() and set(found.values()) == {Tissue.NORMAL}
    return {} if is_healthy_cohort else found


def _kinds(column: pd.Series) -> set[Tissue]:
    return {tissue_of(str(value)) for value in column.dropna().unique() if value != ""}
