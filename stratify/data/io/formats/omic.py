"""Choose the reader for an omic's file, by its extension and its first lines."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats import records, text, variants
from stratify.data.io.formats.delimited import assemble, parse_rows, read_values
from stratify.data.io.formats.doubts import is_log, is_prose
from stratify.data.io.formats.frames import text_rows
from stratify.data.io.formats.layout import ANNOTATION, find_layout
from stratify.data.io.formats.rules import Rules, position
from stratify.data.io.formats.table import NotATable, Table
from stratify.data.limits import check_size
from stratify.data.wording import examples
from stratify.errors import InputError


def read_text_omics(path: Path, rules: Rules) -> dict[str, Table]:
    """The omics in a text file or spreadsheet by name, or its only one under ''."""
    source = path.name
    if text.suffix(path) in text.SPREADSHEETS:
        rows = [row for row in text.spreadsheet_rows(path) if any(row)]
        if tables := _record_tables(path, rows, [], "\t", rules):
            return tables
        layout = find_layout(rows[: text.HEAD_LINES], "\t", rules, source)
        body = list(filter(layout.is_kept, rows[layout.first_row :]))
        return {"": assemble([parse_rows(body, "\t", layout, source)], layout, source)}

    with text.open_text(path) as stream:
        head = text.read_head(stream, source)
        separator = text.find_separator(head, source)
        rows = text.split_each(head, separator)
        if tables := _record_tables(path, rows, text.split_lines(stream, separator), separator, rules):
            return tables
        lines = [line for line in head if not text.COMMENT.match(line)]
        if (text.suffix(path) not in text.DELIMITED and is_prose(lines)) or (
            text.LOG.fullmatch(source.lower()) and is_log(text.split_each(lines, separator))
        ):
            raise NotATable(
                f"{source} holds text and no numeric column. An omic is a table of numbers with ids."
            )
        layout = find_layout(rows, separator, rules, source)
        # The file's size shows at once if it is far too large. Compression only makes this an underestimate.
        longest = 2 * max(map(len, head[-8:])) + 16 * len(layout.columns)
        check_size(source, path.stat().st_size // longest * len(layout.columns))
        table = read_values(stream, head, separator, layout, source)
    if table.format == "GCT" and len(table.frame) != int(rows[1][0]) and not layout.is_kept:
        raise InputError(
            f"{source} states {rows[1][0]} features but has {len(table.frame)}. "
            "Check that the file is complete, or correct its second line."
        )
    return {"": table}


def frame_omics(frame: pd.DataFrame, path: Path, rules: Rules) -> dict[str, Table]:
    """The same for a table of typed columns."""
    header, source = list(frame.columns), path.name

    def rest() -> Iterator[text.Row]:
        yield from text_rows(frame.iloc[8:])

    if tables := _record_tables(path, [header, *text_rows(frame.iloc[:8, :500])], rest(), "\t", rules, top=0):
        return tables
    if conditions := [position(header, name, source) for name in (*rules.keep, *rules.drop)]:
        is_kept = rules.row_test([header[column] for column in conditions], source)
        assert is_kept is not None
        frame = frame[[is_kept(row) for row in text_rows(frame.iloc[:, conditions])]]
    numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes]
    ids = position(header, rules.id, source) if rules.id else numeric.index(False) if False in numeric else 0
    if frame.empty or (frame.dtypes.iloc[ids].kind == "f" and not rules.id):
        raise InputError(f"{source} has no ids. Save them as the index or as the first column.")

    def is_text(column: int) -> bool:
        return not numeric[column] and pd.to_numeric(frame.iloc[:, column], errors="coerce").isna().all()

    start, stop = ids + 1, len(header)
    while (
        (ids == 0 or rules.id)
        and start < frame.shape[1] - 1
        and (ANNOTATION.fullmatch(column_key(header[start])) or is_text(start))
    ):
        start += 1
    while stop > start + 1 and is_text(stop - 1) and frame.iloc[:, stop - 1].notna().any():
        stop -= 1
    inferred = [*(column for column in range(ids) if numeric[column]), *range(start, stop)]
    names = rules.value_columns(header, source) or {column: header[column] for column in inferred}
    names.pop(ids, None)
    index = pd.Index([cell for (cell,) in text_rows(frame.iloc[:, [ids]])], name=header[ids])
    values = (
        frame.iloc[:, list(names)]
        .set_axis(index, copy=False)
        .set_axis(list(names.values()), axis=1, copy=False)
    )
    table = Table(values, "Parquet" if text.suffix(path) == ".parquet" else "R data")
    if not (rules.columns or rules.span) and (annotations := header[ids + 1 : start] + header[stop:]):
        table.notes.append(f"{source}: set aside the annotation columns {examples(annotations, 5)}.")
    return {"": table}


def _record_tables(
    path: Path,
    head: list[text.Row],
    rest: Iterable[text.Row],
    separator: str,
    rules: Rules,
    top: int | None = None,
) -> dict[str, Table]:
    source = path.name
    top = text.find_header(head, source) if top is None else top
    header = head[top]
    roles = (rules.samples, rules.features, rules.variants or rules.values)
    stated = [position(header, name, source) for name in roles if name]
    if not stated and (rules.id or rules.columns or rules.span):
        return {}
    maf = records.find_columns(header, variants.MAF_COLUMNS)
    if columns := stated or maf or records.find_columns(header, records.LONG_COLUMNS):
        rows = filter(rules.row_test(header, source), chain(head[top + 1 :], rest))
        if rules.variants or (maf and not stated):
            return {"": variants.read_variants(header, rows, columns, path, head[:top])}
        return records.read_long(header, rows, columns, separator, rules, source)
    variants.refuse_variant_list(header, head[top + 1 :], source)
    records.refuse_unnamed_long(header, head[top + 1 :], source)
    if text.suffix(path) == ".maf":
        raise InputError(
            f"{source} lacks one of the MAF columns Hugo_Symbol, Tumor_Sample_Barcode and "
            "Variant_Classification. Add it."
        )
    return {}
