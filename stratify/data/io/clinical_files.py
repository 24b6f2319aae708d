"""Clinical files: their orientation, their id column, and several of them joined."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from stratify.data.clinical.columns import MISSING
from stratify.data.clinical.endpoints import column_key
from stratify.data.clinical.id_column import find_id_column, index_by_column, is_attribute
from stratify.data.ids import BARCODE
from stratify.data.io.formats.numbers import decimal_mark, is_number, plain_number, shown_mark
from stratify.data.io.tables import read_text_table
from stratify.data.samples import PATIENT_COLUMN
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
    position = _id_position(cells, source, samples)
    table = _with_plain_numbers(index_by_column(cells, position), cells.attrs.get("separator", "\t"), source)
    table.attrs = {}
    return table


def indexed_tables(cells: dict[str, pd.DataFrame], samples: list[str]) -> dict[str, pd.DataFrame]:
    """Index each table by the column that holds the omics' samples, or else their patients in another table."""
    named = set(samples)
    for table in cells.values():
        if len(cells) > 1 and (position := find_id_column(table, samples)) is not None:
            rows = table[table.iloc[:, position].isin(named)]
            patients = (column for name, column in rows.items() if PATIENT_COLUMN.fullmatch(column_key(name)))
            if (column := next(patients, None)) is not None and column.name != table.columns[position]:
                named = named | set(column)
    tables = {}
    for source, table in cells.items():
        lists_samples = named == set(samples) or table.isin(samples).any(axis=None)
        table = index_by_id(table, source, samples if lists_samples else named)
        tables[source] = table[table.index != ""]
    return tables


def possible_ids(cells: pd.DataFrame, source: str) -> list[str]:
    """The id column, and any other column of distinct names."""
    names = (column for _, column in cells.items() if column.is_unique and not any(map(is_number, column)))
    return [
        name for column in (cells.iloc[:, _id_position(cells, source)], *names) for name in column.tolist()
    ]


def _id_position(cells: pd.DataFrame, source: str, samples: Iterable[str] = ()) -> int:
    if (position := find_id_column(cells, samples)) is None:
        raise InputError(
            f"{source} has no column of ids, only {examples(cells.columns, 10)}. Add one named patient."
        )
    return position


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
    mark = shown_mark(cell for cells in numeric.values() for cell in cells) or (
        "." if separator == "," else None
    )
    table = table.copy()
    for position, cells in numeric.items():
        own = mark or decimal_mark(cells, separator, source) or "."
        table.isetitem(position, table.iloc[:, position].map({c: plain_number(c, own) for c in cells}))
    return table
