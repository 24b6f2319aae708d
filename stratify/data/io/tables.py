"""Small tables of text: clinical data, labels and maps of ids."""

import io
from pathlib import Path

import pandas as pd

from stratify.data.escaping import unescaped
from stratify.data.io.formats import text
from stratify.data.io.formats.frames import FRAME_FILES, as_text, read_frames
from stratify.data.io.formats.layout import skip_row_numbers, with_corner
from stratify.data.limits import MAX_TEXT_TABLE
from stratify.data.samples import holds_only_tissues
from stratify.errors import InputError


def read_text_table(path: str | Path) -> pd.DataFrame:
    """Read a table with a header, past any title and comments. Cells stay text, and an empty one is ''."""
    path = text.existing_file(path)
    if text.suffix(path) in FRAME_FILES:
        frame, *others = read_frames(path).values()
        if others:
            raise InputError(f"{path.name} holds {len(others) + 1} tables. Save the one to read on its own.")
        return as_text(frame)
    rows, separator = _rows(path)
    if geo := [row for row in rows if row and row[0].startswith("!Sample_")]:
        return _geo_samples(geo)

    top = text.find_header(rows, path.name)
    header, body = rows[top], [row for row in rows[top + 1 :] if not text.is_remark(row)]
    above = rows[top - 1] if top else []
    if len(above) == len(header) > 1 and all(above) and sum(map(text.is_comment, rows[:top])) == 1 == top:
        header, body = [above[0].lstrip("# "), *above[1:]], [header, *body]
    if not body:
        raise InputError(f"{path.name} has a header but no rows. Give one row for each patient.")
    header = with_corner(header, body)
    for row in body:
        if any(row[len(header) :]):
            raise InputError(
                f"{path.name}: the row {row[0][:60]!r} has {len(row)} cells, but the header has "
                f"{len(header)}. Quote the values that have a separator in them."
            )
    body = [[*row, *[""] * (len(header) - len(row))] for row in body if row != header]
    first = skip_row_numbers(header, body)
    columns = [c for c in range(first, len(header)) if header[c] or any(row[c] for row in body)]
    table = pd.DataFrame(body).iloc[:, columns].set_axis([header[c] for c in columns], axis=1)
    if any("'" in "".join(row) for row in body):
        table = table.map(unescaped)
    table.attrs["separator"] = separator
    return table


def _rows(path: Path) -> tuple[list[text.Row], str]:
    if text.suffix(path) in text.SPREADSHEETS:
        return text.spreadsheet_rows(path), "\t"
    with text.open_text(path) as stream:
        content = text.read_line(stream, path.name)
        if content.startswith("!Series_"):  # only the lines above its matrix describe the samples
            return text.split_each(text.read_head(stream, path.name), "\t"), "\t"
        content += stream.read(MAX_TEXT_TABLE - len(content))
    if len(content) == MAX_TEXT_TABLE:
        raise InputError(
            f"{path.name} is over the limit of {MAX_TEXT_TABLE:,} characters. Keep fewer columns."
        )
    separator = text.find_separator(text.read_head(io.StringIO(content), path.name), path.name)
    return text.split_text(content, separator), separator


def _geo_samples(rows: list[text.Row]) -> pd.DataFrame:
    """A series matrix describes its samples in cells such as 'tissue: liver'."""
    fields = {row[0].removeprefix("!Sample_"): row[1:] for row in rows}
    samples = [{"sample": accession} for accession in fields.get("geo_accession", [])]
    source_is_tissue = holds_only_tissues(pd.Series(fields.get("source_name_ch1", []), dtype=object))
    for row in rows:
        for sample, cell in zip(samples, row[1:], strict=False):
            if row[0] == "!Sample_title":
                sample["title"] = cell
            elif row[0] == "!Sample_source_name_ch1" and source_is_tissue:
                sample["source_name"] = cell
            elif row[0].startswith("!Sample_characteristics") and ":" in cell:
                name, _, value = cell.partition(":")
                sample[name.strip()] = value.strip()
    return pd.DataFrame(samples).fillna("")
