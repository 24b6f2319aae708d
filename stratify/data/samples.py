"""From samples to patients: whose each sample is, what tissue it is, and which one to analyse."""

import re
from collections import Counter, defaultdict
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
    Tissue.NORMAL: r"(?<!ab)normal(?!.?like)|adjacent|benign|healthy|control|germline|uninvolved|unaffected"
    r"|(non|para|peri).?(tumou?r|cancer|carcin|malignant|neoplas)|(tumou?r|cancer).?free"
    r"|^(n|nt|nat|ant|adj|norm|ctrl)$",
    Tissue.SECONDARY: r"(?<!non.)(?<!non)metasta|recurr|relapse|xenograft|^(m|r|mets?|rec|rel|pdx)$",
    Tissue.PRIMARY: r"primary|diagnos|^(prim?|dx)$",
    # P is the primary tumour in some studies, and the tissue beside it in others, so it does not outrank T.
    Tissue.TUMOUR: r"tumou?r|cancer|malignant|oma\b|^(t|p|tp|tum)$",
}
PRIMARY_BARCODES = ("01", "03", "09")  # solid tumour, blood, bone marrow
TISSUE_COLUMN = re.compile(
    r"(sample|specimen|tissue)(type|class|kind|tissue)(samples|ch1)?|tissue|tumou?r(descriptor|normal)"
)
PATIENT_COLUMN = re.compile(r"(bcr|icgc)?(patient|case|subject|participant|donor)(submitter)?(id|barcode)?")
SAMPLE_COLUMN = re.compile(r"(id|name|index)?|.*(sample|specimen|aliquot|biopsy|barcode|accession).*")
WORD = re.compile(r"(?:(?:non|para|peri)[-_. ])?[a-z]+", flags=re.IGNORECASE)
ENDING = re.compile(r"(?P<words>\D+?)[-_.]?\d{0,2}")
OTHER_ENDING = re.compile(r"(?P<stem>.*\d.*?)[-_. ]?[A-Za-z]+\d?")
WEAK_ENDING = re.compile(r"[MR]|.*oma")  # also male, right, and the diagnoses of different patients
MARKS = "-_. (["
TARGET = re.compile(r"(TARGET[-.]\d\d[-.]\w+)[-.](\d\d)(?:[A-Z].*)?")
# A stem that more ids share is a study or a plate. One with a number is likelier to be a patient.
MAX_SAMPLES, MAX_NUMBERED_SAMPLES = 5, 12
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
    patient = f"TCGA-{site}-{participant}"
    return Sample(_coded_tissue(code), f"{patient}-{code}{re.sub('[._]', '-', rest)}", patient, True)


def find_samples(
    measured: set[str], clinical: Iterable[pd.DataFrame], *, by_patient: bool = False
) -> dict[str, Sample]:
    """What the clinical tables and the ids' endings say of the samples, barcodes aside.

    `measured` are the omics' ids. With `by_patient`, a SAMPLE_ID always gives way to its patient's id.
    """
    clinical = list(clinical)
    names = {name for name in measured.union(*(t.index for t in clinical)) if not BARCODE.fullmatch(name)}
    samples = _by_endings(names) or _by_starts(names)
    for table in reversed(clinical if names else []):
        patients = _patients(table, measured, names, by_patient)
        paired = patients is not None and patients.duplicated().any()
        tissues = _tissues(table, paired or any(name in samples for name in table.index))
        if patients is None and not tissues:
            continue
        for name, patient in zip(table.index, table.index if patients is None else patients, strict=True):
            if name in names:
                sample = samples.get(name) or Sample(
                    _ending(name).tissue if paired else Tissue.UNKNOWN, name, name
                )
                if tissues.get(name, Tissue.UNKNOWN) != Tissue.UNKNOWN:
                    sample = sample._replace(tissue=tissues[name], stated=True)
                samples[name] = sample if patient == name else sample._replace(patient=patient)
    return samples


def choose_samples(
    names: list[str], source: str, samples: Mapping[str, Sample]
) -> tuple[dict[int, str], list[str]]:
    """The row to analyse for each patient, in the table's order, and notes on those set aside."""
    if not samples and not any(map(BARCODE.match, names)) and len(set(names)) == len(names):
        return dict(enumerate(names)), []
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


def _coded_tissue(code: str) -> Tissue:
    if code[:1] in ("1", "2"):
        return Tissue.NORMAL
    return Tissue.PRIMARY if code in PRIMARY_BARCODES else Tissue.SECONDARY


def _ending(name: str) -> Sample:
    """The sample that an id is, if a word of tissue follows its patient's id."""
    if match := TARGET.fullmatch(name):
        return Sample(_coded_tissue(match[2]), name, match[1], True)
    for word in WORD.finditer(name):
        if word.start() and (tissue := tissue_of(word[0])) != Tissue.UNKNOWN:
            stem, ending = name[: word.start()].rstrip(MARKS), ENDING.fullmatch(name, word.start())
            # Further words count only after a number: SK-N-AS is a cell line.
            if stem and ending and (ending["words"] == word[0] or _has_number(stem)):
                whole = tissue_of(ending["words"])
                return Sample(tissue if whole == Tissue.UNKNOWN else whole, name, stem)
    return Sample(Tissue.UNKNOWN, name, name)


def _by_endings(names: set[str]) -> dict[str, Sample]:
    """Endings such as _T and _N count once a stem is seen with one of them, and with another or none."""
    samples = {name: _ending(name) for name in names}
    marked = [sample for sample in samples.values() if sample.tissue != Tissue.UNKNOWN]
    if not marked:
        return {}
    stems = {s.patient for s in marked if not WEAK_ENDING.fullmatch(s.name[len(s.patient) :].strip(MARKS))}
    joined = {
        name: sample._replace(patient=match["stem"])
        for name, sample in samples.items()
        if sample.patient not in stems or sample.tissue != Tissue.UNKNOWN
        if stems and (match := OTHER_ENDING.fullmatch(sample.patient)) and match["stem"] in stems
    }
    sizes = Counter(sample.patient for sample in (samples | joined).values())
    samples |= {name: sample for name, sample in joined.items() if sizes[sample.patient] <= MAX_SAMPLES}
    kinds = defaultdict(set)
    for name, sample in samples.items():
        if sizes[sample.patient] > (MAX_NUMBERED_SAMPLES if _has_number(sample.patient) else MAX_SAMPLES):
            sample = samples[name] = Sample(Tissue.UNKNOWN, name, name)
        kinds[sample.patient].add((sample.tissue, name[len(sample.patient) :].strip(MARKS).upper() == "P"))
    paired = [sample for sample in samples.values() if len(kinds[sample.patient]) > 1]
    parted = any(s.name[len(s.patient) :][:1] in set(MARKS) and s.tissue != Tissue.UNKNOWN for s in paired)
    # Codes such as A51N and A51T pair up by chance, but then most of the ids do not.
    return samples if parted or 3 * len(paired) > len(names) else {}


def _by_starts(names: set[str]) -> dict[str, Sample]:
    """The same for a word before the number, as in T01 and N01, if most ids have one."""
    by_stem = defaultdict(list)
    for name in names:
        for word in WORD.finditer(name):
            is_clear = len(word[0]) > 1 or word[0] in "TN"
            if is_clear and tissue_of(word[0]) != Tissue.UNKNOWN and _has_number(name[word.end() :]):
                stem = name[: word.start()] + name[word.end() :].lstrip(MARKS)
                by_stem[stem].append(Sample(tissue_of(word[0]), name, stem))
                break
    # Each kind may be numbered on its own, so the number is a patient only where a table says so.
    samples = {
        sample.name: sample if stem in names else sample._replace(patient=sample.name)
        for stem, group in by_stem.items()
        for sample in group
    }
    has_pairs = any(len({sample.tissue for sample in group}) > 1 for group in by_stem.values())
    if has_pairs and 2 * len(samples) > len(names.difference(by_stem)):
        return samples
    normal = [name for name in names if NORMAL_START.match(name) or name.lower().endswith("normal")]
    return {name: Sample(Tissue.NORMAL, name, name) for name in normal} if len(normal) < len(names) else {}


def _has_number(text: str) -> bool:
    return any(map(str.isdigit, text))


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
        columns = [column for _, column in table.items() if holds_only_tissues(column)][:1]
    columns += [c for name, c in table.items() if name == "source_name" and holds_only_tissues(c)]  # GEO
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


def holds_only_tissues(column: pd.Series) -> bool:
    """Letters need a T among them: P and N are also positive and negative."""
    values = {str(value).upper() for value in column.dropna().unique()[:10]} - {""}
    if len(values) > 8 or (all(len(value) == 1 for value in values) and "T" not in values):
        return False
    return len(kinds := _kinds(column)) > 1 and Tissue.UNKNOWN not in kinds


def _kinds(column: pd.Series) -> set[Tissue]:
    return {tissue_of(str(value)) for value in column.dropna().unique() if value != ""}
