"""Clinical files: their orientation, their id column, and several of them joined."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from stratify.data.clinical.columns import MISSING, tidy_clinical, with_unique_names
from stratify.data.clinical.endpoints import column_key
from stratify.data.clinical.id_column import find_id_column, index_by_column, is_attribute
from stratify.data.ids import BARCODE, Sample, one_row_per_patient, parse_sample
from stratify.data.io.formats.numbers import decimal_mark, is_number, plain_number
from stratify.data.io.tables import read_text_table
from stratify.data.wording import examples
from stratify.errors import InputError

EXTRA_HEADER = re.compile(r"composite element ref|cde_id:.*|bcr_patient_(barcode|uuid)", flags=re.IGNORECASE)


def read_cells(path: Path) -> pd.DataFrame:
    """A clinical file as text, with a row for each patient or sample, and the ids still in a column."""
    table = read_text_table(path)
    table = table[~table.iloc[:, 0].str.fullmatch(EXTRA_HEADER) | _has_attributes_in_rows(table)]
    if _has_attributes_in_rows(table):
        attrs, names = table.attrs, table.iloc[:, 0]
        table = table.iloc[:, 1:].set_axis(list(names)).T
        table = table.loc[:, [name.lower() != "composite element ref" for name in names]]
        table = table.reset_index(names="" if "patient" in table else "patient")
        table.attrs = attrs
    if table.empty:
        raise InputError(f"{path.name} has no rows. Give one row for each patient.")
    return table


def index_by_id(cells: pd.DataFrame, source: str, samples: Iterable[str] = ()) -> pd.DataFrame:
    """Index a table of text by its column of ids, and respell its numbers."""
    if (position := find_id_column(cells, samples)) is None:
        raise InputError(
            f"{source} has no column of ids, only {examples(cells.columns, 10)}. Add one named patient."
        )
    table = _with_plain_numbers(index_by_column(cells, position), cells.attrs.get("separator", "\t"), source)
    table.attrs = {}
    return table


def study_samples(tables: Iterable[pd.DataFrame]) -> dict[str, Sample]:
    """Each sample's patient, from a table with both ids, as cBioPortal's data_clinical_sample.txt."""
    for table in tables:
        columns = {column_key(name): column for name, column in table.items()}
        if "sampleid" in columns and "patientid" in columns:
            types = columns.get("sampletype", columns["sampleid"].str[:0]).str.lower()
            return {
                name: Sample("normal" in kind, "primary" not in kind, name, parse_sample(patient).patient)
                for name, patient, kind in zip(columns["sampleid"], columns["patientid"], types, strict=True)
                if patient and not BARCODE.fullmatch(name)
            }
    return {}


def join_clinical(
    tables: dict[str, pd.DataFrame], samples: dict[str, Sample], **options: Any
) -> pd.DataFrame:
    """One tidy row for each patient. A value that is in several tables comes from the first."""
    joined = None
    for source, table in tables.items():
        table, _ = one_row_per_patient(table[table.index != ""], source, keep_normal=True, samples=samples)
        table = with_unique_names(table)
        if joined is not None:
            shared = table.columns.intersection(joined.columns)
            further = table.loc[~table.index.isin(joined.index), shared]
            joined = pd.concat([joined.astype(object), further.astype(object)])
            table = joined.join(table.drop(columns=shared))
        joined = table
    return tidy_clinical(joined, " and ".join(tables), **options)


def possible_ids(cells: pd.DataFrame, source: str) -> list[str]:
    """The id column, and any other column of distinct names."""
    names = (column for _, column in cells.items() if column.is_unique and not column.map(is_number).any())
    return [*index_by_id(cells, source).index, *(name for column in names for name in column)]


def _has_attributes_in_rows(table: pd.DataFrame) -> bool:
    header, first = list(table.columns[1:]), table.iloc[:500, 0]
    if 2 * sum(bool(BARCODE.fullmatch(name)) for name in header) > len(header):
        return True
    if column_key(table.columns[0]) in ("attribname", "hybridizationref"):
        return not any(map(is_attribute, header))
    return any(map(is_attribute, first)) and not any(map(is_attribute, table.columns))


def _with_plain_numbers(table: pd.DataFrame, separator: str, source: str) -> pd.DataFrame:
    """Respell the numeric columns that have decimal commas or thousands separators."""
    numeric = {}
    for position in range(table.shape[1]):
        cells = table.iloc[:, position].unique()
        if all(is_number(cell) or MISSING.fullmatch(cell) for cell in cells):
            numeric[position] = cells
    mark = decimal_mark((cell for cells in numeric.values() for cell in cells), separator, source) or "."
    table = table.copy()
    for position, cells in numeric.items():
        table.isetitem(position, table.iloc[:, position].map({c: plain_number(c, mark) for c in cells}))
    return table
