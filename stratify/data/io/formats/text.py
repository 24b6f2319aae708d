"""Delimited text and spreadsheets as rows of cells: the separator, and where the header is."""

import csv
import io
import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import IO, TextIO

import charset_normalizer
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from stratify.data.io.formats.numbers import is_number
from stratify.data.limits import MAX_COLUMNS, MAX_LINE, check_size
from stratify.errors import InputError

Row = list[str]

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zip": None}
DELIMITED = (".csv", ".tsv", ".tab", ".maf", ".gct", ".cct", ".cbt", ".tsi")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
COMMENT = re.compile(r'"?[#!]')
LOG = re.compile(r"(.*[-_.])?(logs?|errors?|warnings?|stderr|stdout)([-_.].*)?\.(txt|tsv|csv)")
ENCLOSURE = re.compile(r"\..*|(readme|licen[cs]e|md5\w*)([-_. ].*)?", flags=re.IGNORECASE)
HEAD_LINES, HEAD_CHARACTERS = 100, 1 << 18
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
TOTALS = ("Total", "TOTAL", "total", "Totals", "Grand Total", "Sum", "sum")
NON_ASCII = bytes(range(128, 256))


def suffix(path: Path) -> str:
    """The extension in lower case, without that of a compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def existing_file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"{path} {'is a folder, not a file' if path.is_dir() else 'does not exist'}.")
    return path


def zip_members(path: Path) -> list[str]:
    """The files in an archive, without a README or the hidden ones that macOS adds."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path.name} cannot be read ({error}). Download or save it again.") from None
    return [name for name in names if not ENCLOSURE.fullmatch(Path(name).name)]


def _open_bytes(path: Path) -> IO[bytes]:
    if path.suffix.lower() != ".zip":
        return pa.input_stream(path, compression=COMPRESSIONS.get(path.suffix.lower()))
    if len(members := zip_members(path)) != 1:
        raise InputError(f"{path.name} holds {len(members)} files. Unpack it, or zip each table on its own.")
    with zipfile.ZipFile(path) as archive:
        return archive.open(members[0])  # which keeps the file open until it is closed itself


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with _open_bytes(path) as raw:
            start = raw.read(1 << 20).rstrip(NON_ASCII)  # may end in the middle of a character
        found = charset_normalizer.from_bytes(
            start, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
        )
        # The library's own ranking takes some UTF-8, such as SÃO, for Windows-1252.
        best = min(found, key=lambda match: ENCODINGS.index(match.encoding), default=None)
        if best is None or "\0" in str(best):
            raise InputError(f"{path.name} is not a text table. Save it as CSV, TSV, xlsx or Parquet.")
        with io.TextIOWrapper(_open_bytes(path), best.encoding.replace("utf_8", "utf_8_sig")) as stream:
            yield stream
    except UnicodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, csv.Error, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{path.name} cannot be read ({error}). Download or save it again.") from None


def read_line(stream: TextIO, source: str) -> str:
    line = stream.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise InputError(
            f"{source} has a line over the limit of {MAX_LINE:,} characters. Keep fewer columns."
        )
    return line


def read_head(stream: TextIO, source: str) -> list[str]:
    """The first lines: any comments, and enough of the table to tell its layout."""
    lines, n_table, size = [], 0, 0
    while (n_table < 8 or (n_table < HEAD_LINES and size < HEAD_CHARACTERS)) and (
        line := read_line(stream, source)
    ):
        if line.strip(' \t\n,;"'):
            lines.append(line.rstrip("\n"))
            if not COMMENT.match(line):
                n_table, size = n_table + 1, size + len(line)
    if not n_table:
        raise InputError(f"{source} is empty. Give a table with a header and at least one row.")
    return lines


def find_separator(lines: list[str], source: str) -> str:
    """The separator that gives the most lines the same number of cells."""
    table = [line for line in lines if not COMMENT.match(line)]
    table = [re.sub(r'"[^"]*"', "q", line) if '"' in line else line for line in table]
    # One tab at the end of a line may be a stray; several are empty cells.
    if 2 * sum("\t" in line.strip() or line.count("\t") > 1 for line in table) >= len(table):
        separator = "\t"
    else:

        def agreement(candidate: str) -> int:
            counts = (len(line.split()) - 1 if candidate == " " else line.count(candidate) for line in table)
            widths = Counter(filter(None, counts))
            # Spaces also occur in titles and names, so they must fit clearly better.
            return max(widths.values(), default=0) * (2 if candidate == " " else 3)

        separator = max(";, |" if "|" in table[0] else ";, ", key=agreement)
    if max(line.count(separator) for line in table) > MAX_COLUMNS:
        raise InputError(f"{source} has more columns than the limit of {MAX_COLUMNS:,}. Keep fewer features.")
    return separator


def split_lines(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.strip() for line in lines)
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        yield list(map(str.strip, row))


def split_text(content: str, separator: str) -> list[Row]:
    """Rows whose quoted cells may span lines. A quotation mark that is never closed is plain text."""
    lines = content.split("\n")
    try:
        for _ in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            pass
    except csv.Error:
        rows = split_each(lines, separator)
        unclosed = [line.count('"') % 2 for line in lines]
        return [
            line.split(separator) if odd else row
            for line, row, odd in zip(lines, rows, unclosed, strict=True)
        ]
    return list(split_lines((line + "\n" for line in lines), separator))


def split_each(lines: Iterable[str], separator: str) -> list[Row]:
    """One row for each line, even if a title has a stray quotation mark."""
    return [next(split_lines([line], separator), []) for line in lines]


def find_header(rows: list[Row], source: str) -> int:
    """The position of the header: the first row, past titles and comments, that spans the table."""
    table = [position for position, row in enumerate(rows) if any(row) and not is_comment(row)]
    if not table:
        raise InputError(f"{source} is empty. Give a table with a header and at least one row.")
    later = [rows[position] for position in table[:HEAD_LINES][min(len(table), HEAD_LINES) // 2 :]]
    filled = [sum(map(bool, column)) for column in zip_longest(*later, fillvalue="")]
    usual = [column for column, n in enumerate(filled) if 2 * n > len(later)]
    if len(usual) < 2:
        usual = [column for column, n in enumerate(filled) if n]
    width = Counter(map(len, later)).most_common(1)[0][0]
    for position in table:
        row = rows[position]
        # R's write.table leaves out the corner.
        is_short = len(row) == width - 1 and (width > 2 or " " not in row[0])
        # Where lines end in a separator, it is one name short of the values right below it.
        below = rows[position + 1][1:200] if position + 1 < len(rows) else []
        is_short |= (
            2 <= usual[-1] == sum(map(bool, row)) and all(row[: usual[-1]]) and any(map(is_number, below))
        )
        cells = ["", *row] if is_short else row
        n_filled = sum(map(bool, cells))
        reaches_end = len(cells) > usual[-1] and cells[usual[-1]] and 2 * n_filled >= len(usual)
        if (reaches_end or n_filled >= max(4, 0.8 * len(usual))) and not row[0].startswith("sep="):
            return position
    return table[0]


def is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith(("#", "!"))


def is_remark(row: Row) -> bool:
    """An empty row, a comment, a row of totals, or a phrase alone in its row, such as a footnote."""
    filled = list(islice(filter(None, row), 2))
    if len(filled) <= 1:
        return not filled or is_comment(row) or " " in filled[0] or not re.search(r"\w", filled[0])
    return row[0] in TOTALS or (is_comment(row) and not any(map(is_number, row[1:])))


def spreadsheet_rows(path: Path) -> list[Row]:
    """The first sheet that holds a table."""
    check_size(
        path.name, path.stat().st_size // 16, bytes_per_value=150
    )  # a cell takes under 16 bytes on disk
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.width > 1 and sheet.height > 1:
                    return [[_cell(value) for value in row] for row in sheet.to_python()]
    except (CalamineError, OSError) as error:
        raise InputError(f"{path.name} cannot be read as a spreadsheet ({error}). Save it again.") from None
    raise InputError(f"{path.name} has no sheet with a table. Give a header and at least one row.")


def _cell(value: object) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()
