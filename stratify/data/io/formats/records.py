"""Formats with one record in each row: MAF, and long tables of sample, feature and value."""

from collections.abc import Iterable
from operator import itemgetter

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats.numbers import decimal_mark, is_gap, plain_number
from stratify.data.io.formats.table import Table
from stratify.data.io.formats.text import Row, is_remark
from stratify.data.limits import check_size
from stratify.errors import InputError

MAF_COLUMNS = (("tumorsamplebarcode",), ("hugosymbol",), ("variantclassification",))
LONG_COLUMNS = (
    ("sampleid", "sample", "patientid", "patient"),
    ("hugosymbol", "gene", "geneid", "feature", "entrezgeneid"),
    ("value", "expression", "count"),
)
# These leave the protein as it is.
SILENT = {"silent", "intron", "igr", "rna", "3utr", "5utr", "3flank", "5flank"}


def find_columns(header: Row, wanted: tuple[tuple[str, ...], ...]) -> list[int] | None:
    """The positions of the sample, feature and value columns, if the header has all three."""
    keys = [column_key(name) for name in header[:500]]
    found = [next((keys.index(name) for name in names if name in keys), -1) for names in wanted]
    return found if min(found) >= 0 else None


def read_maf(rows: Iterable[Row], columns: list[int], sequenced: list[str], source: str) -> Table:
    """1 where a sample has a variant that changes the gene's protein."""
    records = _records(rows, columns, source)
    samples = pd.Index([*records["sample"], *sequenced]).unique()
    silent = [kind for kind in records["value"].unique() if column_key(kind) in SILENT]
    changes = records[~records["value"].isin(silent) & ~records["feature"].isin(["", "Unknown"])]
    frame = _pivot(changes.assign(value=1.0), samples, 0, source)
    notes = (
        [f"{source}: set aside {n:,} silent or non-coding variants."]
        if (n := len(records) - len(changes))
        else []
    )
    return Table(frame, "MAF", True, notes)


def read_long(rows: Iterable[Row], columns: list[int], separator: str, source: str) -> Table:
    records = _records(rows, columns, source)
    cells = [cell for cell in records["value"].unique() if not is_gap(cell)]
    mark = decimal_mark(cells, separator, source) or "."
    numbers = {}
    for cell in cells:
        try:
            numbers[cell] = float(plain_number(cell, mark))
        except ValueError:
            raise InputError(
                f"{source} has text among its values: {cell[:60]!r}. Correct it, or leave the cell empty."
            ) from None
    records["value"] = records["value"].map(numbers)
    means = records.groupby(["sample", "feature"], sort=False, as_index=False)["value"].mean()
    notes = [f"{source}: averaged {n:,} repeated records."] if (n := len(records) - len(means)) else []
    return Table(_pivot(means, pd.Index(means["sample"].unique()), np.nan, source), "long table", True, notes)


def _records(rows: Iterable[Row], columns: list[int], source: str) -> pd.DataFrame:
    pick, records = itemgetter(*columns), []
    for row in rows:
        if is_remark(row):
            continue
        if len(row) <= max(columns[:2]):
            raise InputError(
                f"{source}: the row {row[0][:60]!r} is cut short. Check that the file is complete."
            )
        records.append(pick([*row, *[""] * (columns[2] + 1 - len(row))]))
        if len(records) % 1_000_000 == 0:
            check_size(source, len(records), bytes_per_value=200)
    return pd.DataFrame(records, columns=["sample", "feature", "value"], dtype=object)


def _pivot(records: pd.DataFrame, samples: pd.Index, fill: float, source: str) -> pd.DataFrame:
    codes, features = pd.factorize(records["feature"], sort=True)
    check_size(source, len(samples) * len(features))
    values = np.full((len(samples), len(features)), fill, dtype=np.float32)
    values[samples.get_indexer(records["sample"]), codes] = records["value"]
    return pd.DataFrame(values, index=samples, columns=features, copy=False)
