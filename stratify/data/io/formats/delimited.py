"""The values of a text matrix, read a chunk at a time into float32."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import compress
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from stratify.data.io.formats.layout import Layout
from stratify.data.io.formats.numbers import GAP_WORDS, decimal_mark, is_gap, plain_number
from stratify.data.io.formats.table import Table
from stratify.data.io.formats.text import TOTALS, Row, is_remark, read_line, split_each
from stratify.data.limits import check_size
from stratify.data.matrix import row_major
from stratify.errors import InputError

Block = tuple[list[str], np.ndarray]  # ids, and their rows of values

CHUNK_CHARACTERS = 1 << 20
MAX_THREADS = 4  # more would wait for the one that reads the text
MAX_NARROW = 16
UNUSUAL_ID = rf"^(|NA|{'|'.join(TOTALS)})$|^[#!]|[\s\pZ]"
THOUSAND = re.compile(r"\.\d{3}(?!\d)")


def read_values(stream: TextIO, head: list[str], separator: str, layout: Layout, source: str) -> Table:
    """Read the rest of `head`, then the rest of the stream."""

    def parse(text: str) -> Block:
        if block := _parse_narrow(text, separator, layout):
            return block
        lines = [line for line in text.split("\n") if line]
        if layout.is_kept:
            lines = list(compress(lines, map(layout.is_kept, split_each(lines, separator))))
        # Where the first lines held only whole numbers, 1.564 further down may be a thousand.
        if layout.decimal is None and any(
            THOUSAND.search(line, line.find(separator)) for line in lines if "." in line
        ):
            return parse_rows(split_each(lines, separator), separator, layout, source)
        block = _parse_regular(lines, separator, layout)
        return block or parse_rows(split_each(lines, separator), separator, layout, source)

    def chunks() -> Iterator[str]:
        yield "\n".join(head[layout.first_row :])
        for _ in range(layout.first_row - len(head)):
            read_line(stream, source)
        while text := stream.read(CHUNK_CHARACTERS):
            yield text + read_line(stream, source)

    def blocks() -> Iterator[Block]:
        pending: deque[Future[Block]] = deque()
        threads = min(pa.cpu_count(), MAX_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            for text in chunks():
                pending.append(pool.submit(parse, text))
                if len(pending) > threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    # A thread keeps about twenty times its chunk for good, and a chunk is at least a line.
    return assemble(map(parse, chunks()) if len(head[-1]) > CHUNK_CHARACTERS else blocks(), layout, source)


def assemble(blocks: Iterable[Block], layout: Layout, source: str) -> Table:
    # One buffer grows in place, and goes back to the system whole. The memory of many small parts would not.
    ids, buffer = [], bytearray()
    for number, (block_ids, values) in enumerate(blocks, start=1):
        ids += block_ids
        buffer += values.tobytes()
        if number % 32 == 0:
            check_size(source, len(ids) * len(layout.columns), bytes_per_value=4)
    index = pd.Index(ids, dtype=object, name=layout.header[layout.id_column])
    columns = pd.Index(layout.names or [layout.header[column] for column in layout.columns], dtype=object)
    values = np.frombuffer(buffer, np.float32).reshape(len(ids), len(columns))
    # Patients are usually the shorter axis. With their values adjacent, turning the table copies nothing.
    values = row_major(values.T).T if len(ids) > len(columns) else values
    frame = pd.DataFrame(values, index=index, columns=columns, copy=False)
    return Table(frame, layout.format, layout.patients_in_rows, layout.notes)


def parse_rows(rows: list[Row], separator: str, layout: Layout, source: str) -> Block:
    """The tolerant way, which also finds what is wrong."""
    header, last = layout.header, layout.columns[-1]
    rows = [row for row in rows if not is_remark(row) and row != header and not all(map(is_gap, row))]
    values = np.empty((len(rows), len(layout.columns)), dtype=np.float32)
    written = (row[column] for row in rows if len(row) > last for column in layout.columns)
    mark = layout.decimal or decimal_mark(written, separator, source) or "."
    for position, row in enumerate(rows):
        if len(row) <= max(last, layout.id_column) or any(row[len(header) :]):
            raise InputError(
                f"{source}: the row {row[0][:60]!r} has {len(row)} cells, but the header has {len(header)}. "
                "Check that the file is complete, and that names with a separator in them are quoted."
            )
        cells = [row[column] for column in layout.columns]
        try:
            with np.errstate(over="ignore"):
                values[position] = [_number(cell, mark) for cell in cells]
        except ValueError:
            column = next(c for c in layout.columns if not _is_readable(row[c], mark))
            raise InputError(
                f"{source} has text in a numeric table: {row[column][:60]!r} in row {_id(row, layout)!r}, "
                f"column {header[column]!r}. Correct it, or leave the cell empty."
            ) from None
    return [_id(row, layout) for row in rows], values


def _parse_narrow(text: str, separator: str, layout: Layout) -> Block | None:
    """The fast way for a few columns, as in one sample's file, or None if any line is irregular."""
    if len(layout.header) > MAX_NARROW or layout.is_kept or separator == " " or '"' in text:
        return None
    names = [str(column) for column in range(len(layout.header))]
    number = pa.float32() if layout.decimal else pa.int64()  # a first fraction needs a closer look
    types = {names[layout.id_column]: pa.string()} | {names[column]: number for column in layout.columns}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=GAP_WORDS,
                decimal_point=layout.decimal or ".",
            ),
        )
    except pa.ArrowInvalid:
        return None
    ids, *columns = table.columns
    if pyarrow.compute.any(pyarrow.compute.match_substring_regex(ids, UNUSUAL_ID)).as_py():
        return None
    return ids.to_numpy().tolist(), np.column_stack([c.to_numpy() for c in columns]).astype(np.float32)


def _parse_regular(lines: list[str], separator: str, layout: Layout) -> Block | None:
    """The fast way, or None if any line is irregular.

    Arrow pays for every column, so it is given all the values as a single one.
    """
    start, width = layout.columns[0], len(layout.header) - layout.columns[0]
    parts = [line.split(separator, start) for line in lines]
    if not parts or layout.id_column > start or any(len(cells) <= start for cells in parts):
        return None
    leads = [separator.join(cells[:start]) for cells in parts]
    names = split_each(leads, separator) if '"' in "".join(leads) else [cells[:start] for cells in parts]
    text = np.frombuffer("\n".join([*(cells[start] for cells in parts), ""]).encode(), dtype=np.uint8)
    breaks = text == ord(separator)
    ends = np.cumsum([len(cells[start]) + 1 for cells in parts])
    if any(np.count_nonzero(breaks[a:b]) != width - 1 for a, b in zip([0, *ends], ends, strict=False)):
        return None
    one_column = breaks.view(np.uint8)  # in place: the separators become line ends
    one_column *= ord(separator) ^ ord("\n")
    one_column ^= text
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(one_column),
            pyarrow.csv.ReadOptions(column_names=["value"], use_threads=False, block_size=1 << 18),
            pyarrow.csv.ParseOptions(delimiter="\t", ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types={"value": pa.float32()},
                null_values=GAP_WORDS,
                decimal_point=layout.decimal or ".",
            ),
            memory_pool=pa.system_memory_pool(),  # Arrow's own would keep what is freed from the fit
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines) * width or any(len(row) != start for row in names):
        return None
    ids = [_id(row, layout) for row in names]
    values = table[0].to_numpy().reshape(len(lines), width)
    for row, name in enumerate(ids):
        if (
            name in TOTALS
            or name.startswith(("#", "!"))
            or ((not name or " " in name) and np.isnan(values[row]).all())
        ):
            return None  # may be a remark
    return ids, values if len(layout.columns) == width else values[:, np.array(layout.columns) - start]


def _id(row: Row, layout: Layout) -> str:
    """The row's id or, for a gene with no symbol in cBioPortal, the id beside it."""
    name = row[layout.id_column].strip()
    if name in ("", "NA") and layout.columns[0] > layout.id_column + 1:
        return row[layout.id_column + 1].strip() or name
    return name


def _number(cell: str, mark: str) -> float:
    if is_gap(cell):
        return np.nan
    if "_" in cell:  # Python would read 1_0 as 10
        raise ValueError(cell)
    return float(
        cell
        if mark == "." and cell.isascii() and cell.replace(".", "").isdigit()
        else plain_number(cell, mark)
    )


def _is_readable(cell: str, mark: str) -> bool:
    try:
        _number(cell, mark)
    except ValueError:
        return False
    return True
