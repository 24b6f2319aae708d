"""Long tables, with a record of sample, feature and value in each row."""

import sys
from collections.abc import Callable, Iterable
from operator import itemgetter

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import column_key
from stratify.data.ids import id_key
from stratify.data.io.formats.numbers import decimal_mark, is_gap, is_number, plain_number
from stratify.data.io.formats.quantities import QUANTITY, sample_quantity
from stratify.data.io.formats.rules import NeedsRules, Rules
from stratify.data.io.formats.table import Table
from stratify.data.io.formats.text import Row, is_remark
from stratify.data.limits import check_size
from stratify.data.wording import examples
from stratify.errors import InputError

LONG_COLUMNS = (
    ("sampleid", "sample", "patientid", "patient"),
    ("hugosymbol", "gene", "geneid", "feature", "entrezgeneid"),
    ("value", "expression", "count"),
)
LIKELY_LONG_COLUMNS = (
    ("icgcspecimenid", *LONG_COLUMNS[0], "samplename", "subject", "subjectid", "donorid", "caseid"),
    (*LONG_COLUMNS[1], "genesymbol", "genename", "symbol", "featureid", "probeid", "mirnaid", "protein"),
)
VIEW_NAMES = ("view", "omic", "omics", "assay", "layer", "modality", "datatype")
MAX_FURTHER_COLUMNS = 8
MAX_LEVELS = 12


def find_columns(header: Row, wanted: tuple[tuple[str, ...], ...]) -> list[int] | None:
    """The position of a column for each group of names, if the header has them all."""
    keys = [column_key(name) for name in header[:500]]
    found = [next((keys.index(name) for name in names if name in keys), -1) for names in wanted]
    return found if min(found) >= 0 else None


def refuse_unnamed_long(header: Row, body: list[Row], source: str) -> None:
    """A long table under other column names would pass for a matrix with a few features."""
    columns = find_columns(header, LIKELY_LONG_COLUMNS) if len(header) < 40 else None
    rows = [row for row in body if len(row) == len(header)]
    if not columns or all(len({row[column] for row in rows}) == len(rows) for column in columns):
        return
    if is_number(rows[0][columns[1]]):  # a feature that is named gene or protein
        return
    numeric = [name for c, name in enumerate(header) if c not in columns and is_number(rows[0][c])]
    if values := [name for name in numeric if QUANTITY.fullmatch(column_key(name))] or numeric[-1:]:
        raise NeedsRules(
            f"{source} is a long table, with a row for each sample and feature.",
            samples=header[columns[0]],
            features=header[columns[1]],
            values=sample_quantity(values) or values[0],
        )


def read_long(
    header: Row, rows: Iterable[Row], columns: list[int], separator: str, rules: Rules, source: str
) -> dict[str, Table]:
    """A table for each view that a column names, or else one under the name ''."""
    names = dict(zip(("sample", "feature", "value"), columns, strict=True))
    view = find_columns(header, (VIEW_NAMES,)) or []
    further = [column for column in range(len(header)) if column not in (*columns, *view)][
        :MAX_FURTHER_COLUMNS
    ]
    names |= dict(zip(["view"], view, strict=False)) | {f"column {column}": column for column in further}
    records = read_records(header, rows, names, source)
    records["value"] = _numbers(records["value"], rules.decimal, separator, source)
    if view:
        records["view"] = _spelled_alike(records["view"], lambda name: column_key(id_key(name)))
    joined = records.assign(sample=_spelled_alike(records["sample"], id_key))
    if joined["sample"].nunique() < records["sample"].nunique():
        # Two spellings of an id are two samples only if both have a value of one feature.
        keys = ["sample", "feature", *["view"] * bool(view)]
        records = joined if joined.duplicated(keys).sum() == records.duplicated(keys).sum() else records
    several = view and records["view"].nunique() > 1
    if several and (records["view"] == "").any():
        raise InputError(f"{source} has rows with an empty {header[view[0]]!r}. Name the omic of every row.")

    tables = {}
    for name, part in records.groupby("view", sort=False) if several else [("", records)]:
        means = part.groupby(["sample", "feature"], sort=False, as_index=False)["value"].mean()
        frame = pivot(means, pd.Index(means["sample"].unique()), np.nan, source)
        tables[name] = Table(frame, "long table", True)
        if n_repeats := len(part) - len(means):
            _refuse_mixed_records(part, len(means), {header[c]: f"column {c}" for c in further}, source)
            tables[name].notes.append(f"{source}: averaged {n_repeats:,} repeated records.")
    return tables


def read_records(header: Row, rows: Iterable[Row], columns: dict[str, int], source: str) -> pd.DataFrame:
    """These columns as text. Files that were joined end to end repeat their header."""
    pick, records = itemgetter(*columns.values()), []
    needed, width = max(columns["sample"], columns["feature"]), max(columns.values()) + 1
    names = header[columns["sample"]], header[columns["feature"]]
    for row in rows:
        if is_remark(row):
            continue
        if len(row) <= needed:
            raise InputError(
                f"{source}: the row {row[0][:60]!r} is cut short. Check that the file is complete."
            )
        if (row[columns["sample"]], row[columns["feature"]]) != names:
            records.append(tuple(map(sys.intern, pick(row + [""] * (width - len(row))))))
            if len(records) % 1_000_000 == 0:
                check_size(source, len(records), bytes_per_value=200)
    return pd.DataFrame(records, columns=list(columns), dtype=object)


def pivot(records: pd.DataFrame, samples: pd.Index, fill: float, source: str) -> pd.DataFrame:
    codes, features = pd.factorize(records["feature"], sort=True)
    check_size(source, len(samples) * len(features))
    values = np.full((len(samples), len(features)), fill, dtype=np.float32)
    values[samples.get_indexer(records["sample"]), codes] = records["value"]
    return pd.DataFrame(values, index=samples, columns=features, copy=False)


def _spelled_alike(column: pd.Series, key: Callable[[str], str]) -> pd.Series:
    """Names with the same key, in their commonest spelling."""
    names = column.value_counts().index
    usual = {key(name): name for name in names[::-1]}
    return column if len(usual) == len(names) else column.map({name: usual[key(name)] for name in names})


def _numbers(column: pd.Series, mark: str | None, separator: str, source: str) -> pd.Series:
    cells = [cell for cell in column.unique() if not is_gap(cell)]
    mark = mark or decimal_mark(cells, separator, source) or "."
    numbers = {}
    for cell in cells:
        try:
            numbers[cell] = float(plain_number(cell, mark))
        except ValueError:
            raise InputError(
                f"{source} has text among its values: {cell[:60]!r}. Correct it, or leave the cell empty."
            ) from None
    return column.map(numbers).astype(float)


def _refuse_mixed_records(records: pd.DataFrame, n_cells: int, further: dict[str, str], source: str) -> None:
    """Repeats that a column such as tissue or visit tells apart are not to be averaged."""
    for name, key in further.items():
        levels = sorted(records[key].unique())
        if len(levels) <= MAX_LEVELS and "rep" not in name.lower():
            n_parted = len(records.drop_duplicates(["sample", "feature", key]))
            if n_parted > 1.05 * n_cells:
                raise NeedsRules(
                    f"{source} has a value of the same sample and feature for each {name!r} "
                    f"({examples(levels, MAX_LEVELS)}). Choose the one to read.",
                    keep={name: ["ONE OF THEM"]},
                )
