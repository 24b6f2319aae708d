"""From sample ids to patients. TCGA barcodes are resolved; all other ids stay as typed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stratify.data.wording import count, examples
from stratify.errors import InputError

BARCODE = re.compile(
    r"TCGA[-._](\w\w)[-._]([A-Z0-9]{4})(?:[-._](\d\d)([A-Z]?(?:[-._].*)?))?", flags=re.IGNORECASE
)
PRIMARY_TYPES = ("01", "03", "09")  # solid tumour, blood, bone marrow


@dataclass(frozen=True, order=True)
class Sample:
    """Sorts a patient's samples with the one to use first."""

    normal: bool
    secondary: bool
    name: str
    patient: str


def parse_sample(name: str) -> Sample:
    match = BARCODE.fullmatch(name)
    if not match:
        return Sample(False, False, name, name)
    site, participant, sample_type, rest = (part.upper() for part in match.groups(""))
    patient = f"TCGA-{site}-{participant}"
    return Sample(
        normal=sample_type[:1] in ("1", "2"),
        secondary=sample_type not in PRIMARY_TYPES,
        name=f"{patient}-{sample_type}{re.sub('[._]', '-', rest)}",
        patient=patient,
    )


def patient_ids(ids: Iterable[object]) -> pd.Index:
    """The patient that each id stands for, as text."""
    names = map(str, ids)
    return pd.Index([parse_sample(n).patient if BARCODE.match(n) else n for n in names], dtype=object)


def one_row_per_patient(
    frame: pd.DataFrame, source: str, *, keep_normal: bool = False, samples: dict[str, Sample] | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Index a table by patient, and say what was set aside. `samples` is a study's own list of samples."""
    names = [str(name) for name in frame.index]
    unnamed = frame.index.to_frame().isna().any(axis=1).sum() + names.count("")
    if unnamed:
        raise InputError(f"{source} has {count(unnamed, 'sample')} without an id. Name or remove them.")
    if not samples and not any(map(BARCODE.match, names)):
        _refuse_repeats(pd.Index(names), source)
        return frame.set_axis(pd.Index(names, dtype=object), copy=False), []

    parsed = [(samples or {}).get(name) or parse_sample(name) for name in names]
    _refuse_repeats(pd.Index([sample.name for sample in parsed]), source)
    usable = [row for row, sample in enumerate(parsed) if keep_normal or not sample.normal]
    if not usable:
        raise InputError(f"{source} holds only normal tissue, such as {names[0]!r}. Give tumour samples.")
    chosen = {parsed[row].patient: row for row in sorted(usable, key=parsed.__getitem__, reverse=True)}
    rows = np.sort(list(chosen.values()))

    notes = []
    if normal := len(parsed) - len(usable):
        notes.append(f"{source}: set aside {count(normal, 'sample')} of normal tissue.")
    if further := len(usable) - len(rows):
        notes.append(
            f"{source}: set aside {count(further, 'further sample')} of the same patients "
            "(the primary tumour is kept, then the first id in alphabetical order)."
        )
    kept = frame if len(rows) == len(frame) else frame.take(rows)
    return kept.set_axis(pd.Index([parsed[row].patient for row in rows]), copy=False), notes


def _refuse_repeats(ids: pd.Index, source: str) -> None:
    if not ids.is_unique:
        raise InputError(
            f"{source} has duplicate patient ids: {examples(ids[ids.duplicated()].unique())}. "
            "Keep one sample for each patient, or give each its own id."
        )


def no_shared_patient(source: str, ids: pd.Index, other: str, other_ids: pd.Index) -> InputError:
    return InputError(
        f"{source} shares no patient with {other}: its ids look like {examples(ids[:1])}, "
        f"theirs like {examples(other_ids[:1])}. Use the same ids in every file."
    )
