"""Tables that users bring to a comparison: other tools' labels, and fixed splits."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stratify.data.clinical.columns import tidy_clinical
from stratify.data.clinical.id_column import find_id_column, index_by_column
from stratify.data.cohort import Cohort
from stratify.data.ids import no_shared_patient, patient_ids
from stratify.data.io.tables import read_text_table
from stratify.data.matching import rows_for
from stratify.data.wording import examples
from stratify.errors import InputError

_LABEL_COLUMN = re.compile(r"(.+?)(?:_auto|_k(\d+))?(?:_seed(\d+))?", flags=re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class ToolLabels:
    """One column of a label file. `k` is "auto" where the tool chose it."""

    tool: str
    k: int | str
    seed: int | None
    labels: pd.Series


def read_patient_table(path: Path, cohort: Cohort) -> pd.DataFrame:
    """A table with a column of patient ids, as one row for each of the cohort's patients."""
    table, ids = read_text_table(path), cohort.patients.astype(str)
    if table.shape[1] < 2 or table.empty:
        raise InputError(f"{path.name} needs a header, a column of patient ids and at least one more column.")
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()]
        raise InputError(f"{path.name} repeats the column {examples(repeated)}. Give each its own name.")
    position = find_id_column(table, ids) or 0
    id_column = table.columns[position]
    table = index_by_column(table, position).drop(columns="", errors="ignore")  # row numbers have no name
    table = table[table.index != ""]
    if len(repeated := table.index[table.index.duplicated()]):
        raise InputError(
            f"{path.name} has duplicate patient ids: {examples(repeated.unique())}. Keep one row each."
        )
    table, _ = rows_for(ids, table, path.name)
    if not table.index.isin(ids).any():
        raise no_shared_patient(path.name, table.index, "the cohort", ids)
    if patient_ids([id_column]).isin(ids)[0]:
        raise InputError(f"{path.name} starts with the patient {id_column!r}. Add a row of column names.")
    # Typed like clinical columns, but without their names, so that none is taken for survival.
    typed = tidy_clinical(table.set_axis(range(table.shape[1]), axis=1), path.name)
    return typed.set_axis(table.columns, axis=1).reindex(ids).set_axis(cohort.patients)


def read_tool_labels(path: Path, cohort: Cohort) -> list[ToolLabels]:
    """Columns are named TOOL_k3, TOOL_k3_seed0, or for a K of the tool's choice TOOL_auto or TOOL."""
    columns = []
    for name, labels in read_patient_table(path, cohort).dropna(axis="columns", how="all").items():
        match = _LABEL_COLUMN.fullmatch(str(name))
        assert match is not None
        tool, k, seed = match.groups()
        columns.append(ToolLabels(tool, int(k) if k else "auto", int(seed) if seed else None, labels))
    return columns


def read_split(path: Path, cohort: Cohort, split: int) -> pd.Series:
    """True for the training patients of a file's 0-based column `split`, and False for its test patients."""
    table = read_patient_table(path, cohort)
    if split >= table.shape[1]:
        raise InputError(f"{path.name} has only {table.shape[1]} splits. Set splits={table.shape[1]}.")
    roles = table.iloc[:, split].dropna().astype(str).str.casefold()
    if set(roles) != {"train", "test"}:
        raise InputError(
            f"{path.name}: the column {roles.name!r} holds {examples(roles.unique())}. "
            "Mark each patient as train or test."
        )
    return roles.eq("train")
