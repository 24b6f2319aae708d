"""Choose the reader for an omic's file, by its extension and its first lines."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pandas as pd

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats import records, text
from stratify.data.io.formats.delimited import assemble, parse_rows, read_values
from stratify.data.io.formats.layout import ANNOTATION, find_layout
from stratify.data.io.formats.parquet import read_parquet
from stratify.data.io.formats.table import Table
from stratify.data.limits import check_size
from stratify.errors import InputError


def read_table(path: Path) -> Table:
    source = path.name
    if text.suffix(path) == ".parquet":
        return _parquet_table(path)
    if text.suffix(path) in text.SPREADSHEETS:
        rows = [row for row in text.spreadsheet_rows(path) if any(row)]
        if table := _record_table(path, rows, [], "\t"):
            return table
        layout = find_layout(rows[: text.HEAD_LINES], "\t", source)
        return assemble([parse_rows(rows[layout.first_row :], "\t", layout, source)], layout, source)

    with text.open_text(path) as stream:
        head = text.read_head(stream, source)
        separator = text.find_separator(head, source)
        rows = text.split_each(head, separator)
        if table := _record_table(path, rows, text.split_lines(stream, separator), separator):
            return table
        layout = find_layout(rows, separator, source)
        # The file's size shows at once if it is far too large. Compression only makes this an underestimate.
        longest = 2 * max(map(len, head[-8:])) + 16 * len(layout.columns)
        check_size(source, path.stat().st_size // longest * len(layout.columns))
        table = read_values(stream, head, separator, layout, source)
    if table.format == "GCT" and len(table.frame) != int(rows[1][0]):
        raise InputError(
            f"{source} states {rows[1][0]} features but has {len(table.frame)}. "
            "Check that the file is complete, or correct its second line."
        )
    return table


def _record_table(path: Path, head: list[text.Row], rest: Iterable[text.Row], separator: str) -> Table | None:
    top = text.find_header(head, path.name)
    rows = chain(head[top + 1 :], rest)
    if columns := records.find_columns(head[top], records.MAF_COLUMNS):
        return records.read_maf(rows, columns, _sequenced_samples(path, head[:top]), path.name)
    if text.suffix(path) == ".maf":
        raise InputError(
            f"{path.name} lacks one of the MAF columns Hugo_Symbol, Tumor_Sample_Barcode and "
            "Variant_Classification. Add it."
        )
    if columns := records.find_columns(head[top], records.LONG_COLUMNS):
        return records.read_long(rows, columns, separator, path.name)
    return None


def _sequenced_samples(path: Path, comments: list[text.Row]) -> list[str]:
    """Samples that were sequenced, by a comment in the MAF or by a cBioPortal study's case list."""
    lines = [" ".join(row) for row in comments]
    for case_list in path.parent.glob("case_lists/*sequenced*"):
        with text.open_text(case_list) as stream:
            lines += stream
    lists = (re.match(r"(?:#\s*sequenced_samples|case_list_ids):(.*)", line) for line in lines)
    return [sample for match in lists if match for sample in match[1].split()]


def _parquet_table(path: Path) -> Table:
    frame = read_parquet(path)
    numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes]
    ids = numeric.index(False) if False in numeric else 0
    if frame.empty or frame.dtypes.iloc[ids].kind == "f":
        raise InputError(f"{path.name} has no ids. Save them as the index or as the first column.")
    start = ids + 1
    while (
        ids == 0
        and start < frame.shape[1] - 1
        and (
            ANNOTATION.fullmatch(column_key(frame.columns[start]))
            or (not numeric[start] and pd.to_numeric(frame.iloc[:, start], errors="coerce").isna().all())
        )
    ):
        start += 1
    values = frame.iloc[:, [*range(ids), *range(start, frame.shape[1])]]
    index = pd.Index(frame.iloc[:, ids].astype(object).fillna("").astype(str), name=str(frame.columns[ids]))
    return Table(values.set_axis(index, copy=False), "Parquet")
