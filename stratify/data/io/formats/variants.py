"""Lists of variants, such as MAF, as a table of the genes that each sample has mutated."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats.records import find_columns, pivot, read_records
from stratify.data.io.formats.rules import NeedsRules
from stratify.data.io.formats.table import Table
from stratify.data.io.formats.text import Row
from stratify.data.io.study import sequenced_samples, study_meta
from stratify.errors import InputError

MAF_COLUMNS = (("tumorsamplebarcode",), ("hugosymbol",), ("variantclassification",))
# Classes that leave the protein as it is: MAF's, then the Sequence Ontology's and ANNOVAR's words for them.
SILENT = re.compile(
    r"silent|intron|igr|(linc)?rna|[35](utr|flank)"
    r"|(synonymous|intron|intergenic|intragenic|exon|noncoding|[35]primeutr|(up|down)stream|stopretained|ncrna|utr[35]"
    r"|nmdtranscript|regulatoryregion|tfbindingsite|maturemirna).*"
)
CHANGING = re.compile(r"(missense|nonsense|nonsynonymous|frameshift|inframe|stop(gain|los)|splice|nonstop).*")
NOT_MUTATED = ("none", "loh", "wildtype")  # in Mutation_Status
SAMPLE_WORDS = ("tumorsample", "sample", "donor", "patient", "case", "model")


def read_variants(
    header: Row, rows: Iterable[Row], columns: list[int], path: Path, comments: list[Row]
) -> Table:
    """1 where a sample has a variant that changes the gene's protein, by cBioPortal's rules."""
    names = dict(zip(("sample", "feature", "value"), columns, strict=True))
    if status := find_columns(header, (("mutationstatus",),)):
        names["status"] = status[0]
    records = read_records(header, rows, names, path.name)
    samples = pd.Index([*records["sample"], *sequenced_samples(path, comments)]).unique()

    stated = study_meta(path.parent).get(path.name, {}).get("variant_classification_filter")
    classes = records["value"].unique()
    if stated is None:
        silent = records["value"].isin([name for name in classes if _is_silent(name)])
        promoter = [name for name in classes if column_key(name) in ("5flank", "upstreamgenevariant")]
        silent &= ~((records["feature"] == "TERT") & records["value"].isin(promoter))
    else:
        filtered = {column_key(name) for name in stated.split(",")} - {""}
        silent = records["value"].isin([name for name in classes if column_key(name) in filtered])
    if status:
        silent |= records["status"].map(column_key).isin(NOT_MUTATED)
    changes = records[~silent & ~records["feature"].isin(["", "Unknown"])]
    table = Table(pivot(changes.assign(value=1.0), samples, 0, path.name), "MAF", True)
    if n_silent := len(records) - len(changes):
        table.notes.append(f"{path.name}: set aside {n_silent:,} silent, non-coding or unconfirmed variants.")
    return table


def refuse_variant_list(header: Row, body: list[Row], source: str) -> None:
    """A list of variants under other column names than MAF's would pass for a matrix of positions."""
    text = "".join("".join(row[:200]) for row in body[:50]).lower()
    if not any(word in text for word in ("sense", "synonymous", "frame", "stop", "splice")):
        return
    for column, name in enumerate(header[:200]):
        cells = [column_key(row[column]) for row in body[:50] if column < len(row) and row[column]]
        known = [cell for cell in cells if CHANGING.fullmatch(cell) or SILENT.fullmatch(cell)]
        if 2 * len(known) <= len(cells) or not any(map(CHANGING.fullmatch, known)):
            continue
        others = [other for other in header[:200] if other != name]
        samples = [other for word in SAMPLE_WORDS for other in others if word in column_key(other)]
        genes = [other for word in ("symbol", "gene") for other in others if word in column_key(other)]
        if samples and genes:
            # ICGC's clinical tables and matrices go by donor.
            sample = next((other for other in samples if column_key(other) == "icgcdonorid"), samples[0])
            cause = f"{source} is a list of variants, but lacks the column names of a MAF."
            raise NeedsRules(cause, samples=sample, features=genes[0], variants=name)
        if len(cells) > len(set(cells)) and _has_position(header):
            raise InputError(f"{source} is a list of variants. Give it columns named sample and gene.")


def _has_position(header: Row) -> bool:
    return any(column_key(name).startswith(("chr", "pos", "start")) for name in header[:200])


def _is_silent(classes: str) -> bool:
    """Annotation programs list several consequences of one variant in a cell."""
    return all(SILENT.fullmatch(column_key(name)) for name in re.split(r"[,&;|]", classes))
