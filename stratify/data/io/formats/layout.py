"""Which rows and columns of a matrix hold ids, annotations and values."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats.doubts import refuse_doubtful
from stratify.data.io.formats.numbers import decimal_mark, is_gap, is_number
from stratify.data.io.formats.quantities import sample_quantity
from stratify.data.io.formats.rules import Rules, position
from stratify.data.io.formats.text import TOTALS, Row, find_header, is_comment, is_remark
from stratify.data.wording import examples
from stratify.errors import InputError

# Annotations that can be numbers, and would pass for a sample.
ANNOTATION = re.compile(
    r"entrez(gene)?(id)?|(gene|locus)(id|symbol|name|length)|hugosymbol|chr(om|omosome)?|start|end|stop|strand"
    r"|length|position|genomiccoordinate|cytoband|description|name|phosphosite"
)
# Firehose gives several quantities for each sample; the first of these is read.
QUANTITIES = (
    "normalizedcount",
    "readspermillionmirnamapped",
    "betavalue",
    "rawcount",
    "rawcounts",
    "readcount",
)
ID_HEADER = re.compile(r"^$|(id|patient|sample|case|barcode|name|gene|symbol|feature|probe|mz|mass|ref)s?$")
PROBED_COLUMNS = 200
GEO, ONE_SAMPLE = "GEO series matrix", "one file for each sample"


@dataclass
class Layout:
    header: Row
    first_row: int  # of the values
    id_column: int
    columns: list[int]  # of the values
    decimal: str | None
    format: str = "table"
    patients_in_rows: bool | None = None
    notes: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of the value columns, if not as in the header
    is_kept: Callable[[Row], bool] | None = None


def find_layout(rows: list[Row], separator: str, rules: Rules, source: str) -> Layout:
    is_gct = rows[0][:1] in (["#1.2"], ["#1.3"])
    layout = _gct_layout(rows, source) if is_gct else _plain_layout(rows, rules, source)
    header = layout.header
    if rules.id:
        layout.id_column = position(header, rules.id, source)
    if stated := {
        c: name for c, name in rules.value_columns(header, source).items() if c != layout.id_column
    }:
        layout.columns, layout.names = list(stated), list(stated.values())
    layout.is_kept = rules.row_test(header, source)
    body = [row for row in rows[layout.first_row :] if not is_remark(row)]
    columns = layout.columns[:PROBED_COLUMNS]
    written = "".join("".join(row[columns[0] : columns[-1] + 1]) for row in body) if columns else ""
    layout.decimal = rules.decimal or layout.decimal
    if not layout.decimal and ("." in written or "," in written):
        probed = (cell for column in columns for cell in _cells(body, column))
        layout.decimal = decimal_mark(probed, separator, source)
    return layout


def _plain_layout(rows: list[Row], rules: Rules, source: str) -> Layout:
    top = find_header(rows, source)
    if top and is_comment(rows[top - 1]) and len(rows[top - 1]) == len(rows[top]) and _commented(rows, top):
        top -= 1
    header, first_row = [rows[top][0].lstrip("# "), *rows[top][1:]], top + 1
    if _is_headerless_sample(header, rows[first_row:]):
        return Layout([""] * len(header), top, 0, [1], None, ONE_SAMPLE, False)
    quantities = None
    if len(rows) > top + 2 and _is_second_header(rows[top + 1], rows[top + 2]):
        quantities, first_row = rows[top + 1], top + 2
        firehose = any(column_key(cell) in (*QUANTITIES, "compositeelementref") for cell in quantities)
        if not firehose and len(set(quantities)) > len(set(header)):
            header, quantities = quantities, None  # the upper row only groups the samples
    body = [row for row in rows[first_row:] if not is_remark(row)]
    if not body:
        raise InputError(f"{source} has a header but no values. Give at least one row of numbers.")
    header = with_corner(header, body)

    first = skip_row_numbers(header, body)
    others = [c for c in range(first, len(header)) if header[c] or any(_cells(body, c))]
    id_column = position(header, rules.id, source) if rules.id else _find_ids(header, body, others, source)
    others = [column for column in others if column != id_column]
    layout = Layout(header, first_row, id_column, _without_annotations(header, body, others), None)
    if any(row[:1] == ["!series_matrix_table_begin"] for row in rows[:top]):
        layout.format, layout.patients_in_rows = GEO, False
    if rules.columns or rules.span:
        return layout
    if not (columns := layout.columns):
        found = f"text such as {examples(body[0][id_column + 1 :][:2])}" if others else "one column"
        raise InputError(
            f"{source} has no numeric column, only {found}. An omic is a table of numbers with ids."
        )
    best = sample_quantity([header[column] for column in columns])
    if best and len(columns) > 1 and not re.match("patient|sample|case", column_key(header[id_column])):
        return Layout(header, first_row, id_column, [header.index(best)], None, ONE_SAMPLE, False)

    # Firehose's text columns are flags beside each sample's values, under that sample's name.
    samples = {header[column] for column in columns}
    if annotations := [header[column] for column in others if header[column] not in samples]:
        layout.notes.append(f"{source}: set aside the annotation columns {examples(annotations, 5)}.")
    if quantities:
        _choose_quantity(layout, quantities, source)
    else:
        worded = [c for c in columns[:PROBED_COLUMNS] if _all_text(_cells(body[:2], c)) and _is_text(body, c)]
        refuse_doubtful(header, columns, worded, rules, source)
    _refuse_numbers_as_header(layout, source)
    return layout


def skip_row_numbers(header: Row, body: list[Row]) -> int:
    """The first column, unless it is empty or only numbers the rows beside a column of names."""
    first = next((column for column in range(len(header)) if any(_cells(body, column))), 0)
    cells = _cells(body, first)
    counts = any(cells == [str(n) for n in range(start, start + len(cells))] for start in (0, 1))
    unnamed = column_key(header[first]) in ("", "x", "index", "unnamed0", "no", "row")
    named = first + 1 < len(header) and ID_HEADER.search(column_key(header[first + 1]))
    return first + 1 if counts and unnamed and (named or _is_text(body, first + 1)) else first


def _find_ids(header: Row, body: list[Row], columns: list[int], source: str) -> int:
    """The first column, unless it holds values and the names are in another."""
    first, cells = columns[0], _cells(body, columns[0])
    names = 2 * len(set(cells)) > len(cells) and not all(is_number(c) or is_gap(c) for c in cells)
    if names or ID_HEADER.search(column_key(header[first])):
        return first
    for column in columns[1:]:
        has_text = not all(is_number(cell) or is_gap(cell) for cell in _cells(body, column))
        if has_text and ID_HEADER.search(column_key(header[column])):
            return column
    if any(is_number(cell) and re.search(r"\d[.,]\d", cell) for cell in cells):
        raise InputError(
            f"{source} has no column of ids: its first column, {header[first]!r}, holds values such as "
            f"{examples(cells[:2])}. Put the ids first, under the header 'id'."
        )
    return first


def _without_annotations(header: Row, body: list[Row], columns: list[int]) -> list[int]:
    """Annotations stand before or after the values. Text among the values is an error."""
    start, stop = 0, len(columns)
    while start < stop and (
        ANNOTATION.fullmatch(column_key(header[columns[start]])) or _is_text(body, columns[start])
    ):
        start += 1
    while start < stop and (header[columns[stop - 1]] in TOTALS or _is_text(body, columns[stop - 1])):
        stop -= 1
    return columns[start:stop]


def _cells(body: list[Row], column: int) -> Row:
    return [row[column] if column < len(row) else "" for row in body]


def _is_text(body: list[Row], column: int) -> bool:
    """Whether a column is one of names or remarks. One stray word, as in a single patient's row, is not."""
    cells = _cells(body, column)
    return _all_text(cells) and (len(cells) > 1 or column < 2)


def _all_text(cells: Row) -> bool:
    known = [cell for cell in cells if not is_gap(cell)]
    return bool(known) and sum(map(is_number, known)) <= 0.1 * len(known)


def _commented(rows: list[Row], top: int) -> bool:
    """Whether the header is the comment above, as the row that looks like it holds values."""
    comment, row = (line[1:PROBED_COLUMNS] for line in rows[top - 1 : top + 1])
    return all(comment) and not all(map(is_number, comment)) and all(is_number(c) or is_gap(c) for c in row)


def _is_second_header(row: Row, below: Row) -> bool:
    if column_key(row[0]) == "compositeelementref":
        return True
    cells = row[1:PROBED_COLUMNS]
    numbers_below = sum(map(is_number, below[1:PROBED_COLUMNS]))
    return len(cells) > 2 and _all_text(cells) and not any(map(is_number, cells)) and numbers_below > 0


def _is_headerless_sample(first: Row, below: list[Row]) -> bool:
    """HTSeq's counts and the GDC's betas are lines of a feature and its value. STAR's have three values."""
    if first[0] == "N_unmapped":
        return True
    is_value = len(first) == 2 and (is_number(first[1]) or first[1] == "NA")
    is_like_next = bool(below) and (first[0][:2] == below[0][0][:2] or first[0].isupper())
    return is_value and is_like_next and not ID_HEADER.fullmatch(column_key(first[0]))


def with_corner(header: Row, body: list[Row]) -> Row:
    """R's write.table leaves out the header's first cell, and any line may end in a separator."""
    n_names = max((column + 1 for column, name in enumerate(header) if name), default=0)
    further = [row[n_names] for row in body if len(row) > n_names and not any(row[n_names + 1 :])]
    if 2 * len(further) <= len(body) or not any(further):
        return header
    # Under an empty cell at the header's end, they may also be a column without a name.
    if len(header) > n_names and (
        ID_HEADER.search(column_key(header[0])) or not any(map(is_number, further))
    ):
        return header
    return ["", *header][: max(map(len, body))]


def _choose_quantity(layout: Layout, quantities: Row, source: str) -> None:
    keys = {column: column_key(quantities[column]) for column in layout.columns if column < len(quantities)}
    chosen = next((key for key in QUANTITIES if key in keys.values()), None)
    if chosen:
        layout.columns = [column for column, key in keys.items() if key == chosen]
        layout.notes.append(f"{source}: read the {quantities[layout.columns[0]]} columns.")
    else:
        layout.notes.append(f"{source}: set aside a second header row of text ({examples(quantities[:2])}).")
    if chosen or column_key(layout.header[0]) == "hybridizationref":
        layout.format, layout.patients_in_rows = "Firehose", False


def _refuse_numbers_as_header(layout: Layout, source: str) -> None:
    names = [layout.header[column] for column in layout.columns[:PROBED_COLUMNS]]
    repeats_or_fractions = len(set(names)) < len(names) / 2 or any(re.search(r"\d[.,]\d", n) for n in names)
    named_corner = ID_HEADER.search(column_key(layout.header[layout.id_column]))
    if all(is_number(name) or is_gap(name) for name in names) and repeats_or_fractions and not named_corner:
        raise InputError(f"{source} has no header: it starts with {examples(names[:2])}. Add a row of ids.")


def _gct_layout(rows: list[Row], source: str) -> Layout:
    try:
        _, n_samples, n_annotations, n_metadata = [*(int(cell) for cell in rows[1] if cell), 1, 0][:4]
        header = rows[2]
    except (ValueError, IndexError):
        raise InputError(f"{source} starts as GCT, but its second line is not the table's size.") from None
    columns = [column for column in range(1 + n_annotations, len(header)) if header[column]]
    if len(columns) != n_samples:
        raise InputError(
            f"{source} states {n_samples} samples but has {len(columns)}. Correct its second line."
        )
    return Layout(header, 3 + n_metadata, 0, columns, ".", "GCT", False)
