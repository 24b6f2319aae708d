"""Which column of a table holds the patients' ids."""

import re
from collections.abc import Iterable

import pandas as pd

from stratify.data.clinical.columns import standard_name
from stratify.data.clinical.endpoints import column_key, is_survival_column
from stratify.data.ids import patient_ids

# It also matches an empty name, which R and pandas write above row names.
ID_NAME = re.compile(
    r"((cases|samples|bcr|icgc|submitted|tumor)(?=.))?(patient|sample|case|subject|participant|donor)?"
    r"(submitter)?(p?id|barcode|identifier|name)?((?<=id)(cases|samples))?"
)
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", flags=re.IGNORECASE)


def find_id_column(table: pd.DataFrame, samples: Iterable[object] = ()) -> int | None:
    """The position of the column that has most of `samples`, or else of the first that is named like an id."""
    known = patient_ids(samples).unique()

    def rank(position: int) -> tuple[int, bool, bool, bool]:
        column = table.iloc[:, position]
        named = is_id_name(column.name)
        # Ages, counts and row numbers also match ids that are numbers, so their matches count for less.
        if (named and column.name != "") or _holds_text(column):
            weight = 4
        else:
            weight = 2 if position == 0 else int(column.is_unique)
        shared = known.isin(patient_ids(column.unique())).sum() if len(known) and weight else 0
        # GDC puts its own key before the id that the study gave.
        readable = named and not any(UUID.fullmatch(str(cell)) for cell in column.iloc[:1])
        return weight * shared, readable, named and column.is_unique, named

    candidates = [position for position, name in enumerate(table.columns) if not is_attribute(str(name))]
    return max(candidates, key=rank, default=None)


def index_by_column(table: pd.DataFrame, position: int) -> pd.DataFrame:
    """Make a column the index. It goes by position, since names can repeat."""
    ids = pd.Index(table.iloc[:, position]).rename(table.columns[position] or None)
    return table.iloc[:, [other for other in range(table.shape[1]) if other != position]].set_axis(ids)


def is_id_name(name: object) -> bool:
    return bool(ID_NAME.fullmatch(column_key(name)))


def is_attribute(name: str) -> bool:
    """Whether a name is that of something known about patients, and so not of their ids."""
    return name.lower() == "label" or standard_name(name) is not None or is_survival_column(name)


def _holds_text(column: pd.Series) -> bool:
    return bool(pd.to_numeric(column.iloc[:1].astype(object), errors="coerce").isna().all())
