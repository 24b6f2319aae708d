"""One clinical row for each patient, from repeated rows and from several tables."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import MISSING, level_key, standard_name, with_unique_names
from stratify.data.clinical.endpoints import column_key, is_survival_column, parse_name
from stratify.data.ids import patient_ids
from stratify.data.samples import Sample, parse_sample
from stratify.data.wording import count, examples
from stratify.errors import InputError


def one_row_per_patient(
    table: pd.DataFrame, source: str, samples: Mapping[str, Sample], analysed: Collection[str] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """Index a table by patient. Of several samples' rows, that of an `analysed` one is kept, or else the best."""
    attrs = table.attrs
    table, notes = merge_repeats(table, source)
    names = table.index.tolist()
    table = table.set_axis(patient_ids(samples[name].patient if name in samples else name for name in names))
    if not table.index.is_unique:
        parsed = [samples.get(name) or parse_sample(name) for name in names]
        order = sorted(range(len(table)), key=lambda row: (names[row] not in analysed, parsed[row]))
        rows = table.take(order)
        table = rows[~rows.index.duplicated()].loc[table.index.unique()]
        # Follow-up belongs to the patient, whichever sample's row it is written in.
        if outcomes := [name for name in table if is_survival_column(name)]:
            known = _known(rows[outcomes])
            known = known.iloc[np.argsort(-known.count(axis=1).to_numpy(), kind="stable")]
            own = _known(table[outcomes])
            table[outcomes] = own.where(own.notna(), known[~known.index.duplicated()])
    table.attrs = attrs
    return table, notes


def join_tables(tables: Mapping[str, pd.DataFrame]) -> tuple[pd.DataFrame, list[str]]:
    """Tables by patient, side by side. A column that is in several comes from the first, whose gaps the others fill."""
    (_, joined), *others = tables.items()
    notes = []
    for source, table in others:
        shared = table.columns.intersection(joined.columns)
        patients = joined.index.append(table.index).unique()
        joined, table = joined.reindex(patients), table.reindex(patients)
        first, second = _known(joined[shared]), _known(table[shared])
        if differing := [name for name in shared if not _same_scale(first[name], second[name])]:
            notes.append(
                f"{source}: {examples(differing, 10)} differ from an earlier table's, and are not used."
            )
        usable = shared.difference(differing, sort=False)
        # A time and its event must come from one state of the follow-up.
        if outcomes := [name for name in shared if is_survival_column(name)]:
            clash = np.any([_differ(first[name], second[name]) for name in outcomes], axis=0)
            complete = second[outcomes].notna().all(axis=1) & first[outcomes].isna().any(axis=1)
            first.loc[clash & complete, usable.intersection(outcomes)] = np.nan
            second.loc[clash & ~complete, outcomes] = np.nan
        for name in usable:
            joined[name] = first[name].where(first[name].notna(), second[name])
        joined = joined.join(table.drop(columns=shared))
    return joined, notes


def merge_repeats(table: pd.DataFrame, source: str) -> tuple[pd.DataFrame, list[str]]:
    """The GDC repeats a case for each diagnosis, treatment and visit, and any row may hold a value."""
    table = with_unique_names(table)
    if table.index.is_unique:
        return table, []
    known, columns, unsettled = _known(table), {}, []
    flags = [column for name, column in table.items() if "isprimarydisease" in column_key(name)]
    of_primary = flags[0].map(level_key).eq("true").to_numpy() if flags else np.ones(len(table), bool)
    for name, column in known.items():
        values = column.dropna()
        if _varies(values).any():
            if (meaning := parse_name(name)) and meaning.role in ("follow_up", "known_alive"):
                values = pd.to_numeric(values, errors="coerce").groupby(level=0).max()
            else:
                preferred = column[of_primary].dropna()
                values = pd.concat([preferred, values[~values.index.isin(preferred.index)]])
        if (varies := _varies(values)).any():
            if _is_decisive(name):
                patient = values.index[varies][0]
                raise InputError(
                    f"{source} has duplicate patient ids whose rows disagree: {name!r} of {patient!r} is "
                    f"{examples(values[patient].unique())}. Keep one row for each patient."
                )
            unsettled.append(name)
        columns[name] = values[~varies & ~values.index.duplicated()]
    merged = pd.DataFrame(columns, index=table.index.unique())
    note = f"{source}: merged {count(len(table), 'row')} into one for each of {count(len(merged), 'id')}."
    if unsettled:
        note += f" Where they disagree, the value is missing: {examples(unsettled, 10)}."
    return merged, [note]


def _is_decisive(name: str) -> bool:
    """Whether rows that differ in this column cannot be one patient's."""
    if meaning := parse_name(name):
        return meaning.endpoint in (None, "os") and meaning.role != "detail" and meaning.stem != "status"
    return name.lower() == "label" or standard_name(name) == "sex"


def _known(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its words for a missing value as gaps."""
    table = table.astype(object)
    words = [cell for cell in pd.unique(table.to_numpy().ravel()) if MISSING.fullmatch(str(cell).strip())]
    return table.mask(table.isin(words))


def _varies(values: pd.Series) -> np.ndarray:
    """Mark the rows of the ids that have more than one value."""
    keys = values.map({value: level_key(value) for value in values.unique()})
    distinct = pd.MultiIndex.from_arrays([values.index, keys]).unique().get_level_values(0)
    return values.index.isin(distinct[distinct.duplicated()])


def _differ(first: pd.Series, second: pd.Series) -> pd.Series:
    return first.notna() & second.notna() & (first.map(level_key) != second.map(level_key))


def _same_scale(first: pd.Series, second: pd.Series) -> bool:
    """Whether two columns share their unit or coding, as far as the patients in both show it."""
    both = first.notna() & second.notna()
    if 2 * _differ(first, second).sum() <= both.sum():
        return True
    one, other = (pd.to_numeric(column[both], errors="coerce").astype(float) for column in (first, second))
    return one.nunique() > 2 and bool(2 / 3 < (one / other).median() < 3 / 2)
