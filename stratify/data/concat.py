"""Several cohorts as one, for a model across cancers or sites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import standard_columns, standard_name
from stratify.data.clinical.endpoints import DAYS
from stratify.data.clinical.times import working_unit
from stratify.data.cohort import Cohort, as_cohort
from stratify.data.fingerprints import fingerprints, hash_table, recognised
from stratify.data.io.read import read_cohort
from stratify.data.leaks import refuse_outcome_values
from stratify.data.prepare.choice import FeatureChoice
from stratify.data.prepare.features import match_features, merge_columns
from stratify.data.prepare.omic_names import match_omics
from stratify.data.prepare.recipe import OmicRecipe
from stratify.data.prepare.wild import capping_notes
from stratify.data.wording import count, examples
from stratify.errors import InputError

COLUMN = "cohort"
MIN_PATIENTS = 10
MAX_TIME_RATIO = 8  # follow-up that differs more is likely in another unit: a year is 12 months


def concat(cohorts: Mapping[str, Any]) -> Cohort:
    """Join named cohorts on the omics and features that all of them have, under the first one's names.

    Each is prepared on its own, and each feature then gets mean 0 and deviation 1 within it; 0/1 calls stay as
    they are. The clinical column `cohort` holds the names. If ids recur, all become "name:id".
    """
    if (
        not isinstance(cohorts, Mapping)
        or not cohorts
        or isinstance(next(iter(cohorts.values())), pd.DataFrame)
    ):
        raise InputError("concat needs cohorts by name, such as {'blca': cohort, 'brca': other}.")
    parts = {str(name): as_cohort(cohort) for name, cohort in cohorts.items()}
    _refuse_shared_patients(parts)
    notes = [f"{name}: {note}" for name, cohort in parts.items() for note in cohort.notes]
    ids = {name: pd.Series(cohort.patients.astype(str), cohort.patients) for name, cohort in parts.items()}
    if not pd.concat(ids).is_unique:
        ids = {name: f"{name}:" + own for name, own in ids.items()}
        notes.append(
            "The cohorts use the same ids for different patients, so each id starts with its cohort."
        )

    omics, kinds = {}, {}
    for omic, tables in _shared_omics(parts, notes).items():
        scaled, kinds[omic] = _joined_omic(parts, tables, notes)
        if scaled:
            omics[omic] = pd.concat(
                [frame.set_axis(ids[name][frame.index]) for name, frame in scaled.items()]
            )
    if not omics:
        raise InputError(f"{notes[-1]} Use the same feature ids in every cohort.")
    clinical = _joined_clinical(parts, ids, notes)
    kinds = {omic: kinds[omic] for omic in omics}
    joined = Cohort(
        omics, clinical, kinds=kinds, time_unit=clinical.attrs["time_unit"], notes=notes, matched=True
    )
    # Scaling and renaming must not hide who these patients are from a model that has seen them.
    joined.earlier_hashes = tuple(
        table.rename(index=ids[name])
        for name, cohort in parts.items()
        for table in (hash_table(cohort), *cohort.earlier_hashes)
    )
    order = clinical.index[clinical.index.isin(joined.patients)]
    if n_lacking := len(clinical) - len(order):
        joined.notes.append(f"Left out {count(n_lacking, 'patient')} with none of the shared omics.")
    return joined.select(order)


def read_cohorts(
    folders: Sequence[str] | None,
    *,
    omics: Sequence[str] | None = None,
    endpoint: str | None = "OS",
    time_unit: str | None = None,
) -> Cohort:
    """Read each folder as `read_cohort` does, and join the cohorts under their folders' names."""
    if not folders:
        raise InputError("Name the cohorts to join, as in 'data.folders=[DIR1,DIR2]'.")
    paths = {Path(folder).expanduser().resolve().name: folder for folder in folders}
    if len(paths) < len(folders):
        raise InputError(
            f"Cohorts are named after their folders, and two of {examples(folders, 20)} have one name. Rename one."
        )
    options: dict[str, Any] = {"omics": omics, "endpoint": endpoint, "time_unit": time_unit}
    return concat({name: read_cohort(path, **options) for name, path in paths.items()})


def _refuse_shared_patients(parts: Mapping[str, Cohort]) -> None:
    known = {name: fingerprints(cohort, cohort.patients) for name, cohort in parts.items()}
    for one, other in combinations(parts, 2):
        if len(shared := parts[other].patients[recognised(parts[other], known[one])]):
            raise InputError(
                f"The cohorts {one} and {other} share {count(len(shared), 'patient')} ({examples(shared)}), "
                "who would be counted twice. Leave them out of one."
            )


def _shared_omics(parts: Mapping[str, Cohort], notes: list[str]) -> dict[str, dict[str, str]]:
    """For each omic that all cohorts have, each cohort's name for it."""
    leader = next(iter(parts.values()))
    features, tables = {omic: frame.columns.unique() for omic, frame in leader.omics.items()}, {}
    for name, cohort in parts.items():
        try:
            tables[name] = match_omics(cohort, features, (), [])
        except InputError:
            tables[name] = {}
    shared = [omic for omic in features if all(omic in own for own in tables.values())]
    if not shared:
        held = "; ".join(f"{name} has {', '.join(cohort.omics)}" for name, cohort in parts.items())
        raise InputError(f"No omic is in every cohort: {held}. Give the same omic the same name in each.")
    unused = {
        omic
        for name, cohort in parts.items()
        for omic in set(cohort.omics) - {tables[name][o] for o in shared}
    }
    if unused:
        notes.append(f"Left out {', '.join(sorted(unused))}, which not every cohort has.")
    return {omic: {name: own[omic] for name, own in tables.items()} for omic in shared}


def _joined_omic(
    parts: Mapping[str, Cohort], tables: Mapping[str, str], notes: list[str]
) -> tuple[dict[str, pd.DataFrame], str]:
    """Each cohort's scaled values of the shared features, or none if there are none, and their kind."""
    omic = next(iter(tables.values()))
    scaled = {name: _Scaled.of(name, parts[name], table, notes) for name, table in tables.items()}
    names = {name: part.names for name, part in scaled.items()}
    shared = next(iter(names.values())).unique()
    if all(parts[name].formats[table] == "MAF" for name, table in tables.items()):
        shared = shared.append(list(names.values())).unique()
    for name, table in tables.items():
        # A MAF lists only the genes that are mutated, so it has every gene.
        if parts[name].formats[table] != "MAF":
            shared = shared[np.unique(match_features(names[name], shared)[1])]
    if shared.empty:
        spelled = "; ".join(f"{name} has {examples(own[:2])}" for name, own in names.items())
        notes.append(f"No feature of {omic} is in every cohort: {spelled}.")
        return {}, ""
    binary = [name for name, part in scaled.items() if part.kind == "binary"]
    if 0 < len(binary) < len(scaled):
        raise InputError(
            f"{omic} holds 0/1 calls in {examples(binary)}, but not in the other cohorts. Give it in one form, "
            "or leave it out."
        )
    how = "" if binary else ", each scaled within its cohort"
    notes.append(f"The cohorts share {count(len(shared), 'feature')} of {omic}{how}.")
    return {name: part.on(shared) for name, part in scaled.items()}, "binary" if binary else "continuous"


@dataclass
class _Scaled:
    """One cohort's omic, prepared and scaled."""

    values: pd.DataFrame
    names: pd.Index  # the features that it has, with those that preparation dropped
    kind: str

    @classmethod
    def of(cls, name: str, cohort: Cohort, omic: str, notes: list[str]) -> Self:
        frame, recipe = cohort.omics[omic], OmicRecipe(omic, f"{cohort.sources[omic]} of {name}")
        if len(frame) < MIN_PATIENTS:
            raise InputError(
                f"{recipe.source} has {count(len(frame), 'patient')}, and scaling within a cohort needs "
                f"{MIN_PATIENTS}. Leave out that cohort or that omic."
            )
        choice = cohort.feature_choices.get(omic)
        values, rows = recipe.fit(frame, cohort.kinds.get(omic), choice or FeatureChoice())
        names = frame.columns if choice is None else recipe.kept_features
        if recipe.kind_ == "binary":
            return cls(frame.loc[rows], names, recipe.kind_)
        notes += capping_notes({recipe.source: recipe.n_capped_})
        spread = values.std(axis=0)
        values = (values - values.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
        return cls(pd.DataFrame(values, frame.index[rows], recipe.kept_features), names, recipe.kind_)

    def on(self, shared: pd.Index) -> pd.DataFrame:
        columns, targets = match_features(self.values.columns, shared)
        values = merge_columns(self.values.to_numpy(), columns, targets, len(shared), self.kind)
        # What does not vary in this cohort, or is not in its MAF, is 0 throughout.
        values[:, np.bincount(targets, minlength=len(shared)) == 0] = 0
        return pd.DataFrame(values, self.values.index, shared, copy=False)


def _joined_clinical(
    parts: Mapping[str, Cohort], ids: Mapping[str, pd.Series], notes: list[str]
) -> pd.DataFrame:
    """Every cohort's columns, with one endpoint, one unit of time, and one name for age, sex, stage and grade."""
    followed = {name: c for name, c in parts.items() if c.clinical is not None and "time" in c.clinical}
    endpoints = {name: cohort.endpoint for name, cohort in followed.items() if cohort.endpoint}
    if len(set(endpoints.values())) > 1:
        stated = ", ".join(f"{name} has {endpoint.upper()}" for name, endpoint in endpoints.items())
        raise InputError(f"The cohorts have different endpoints: {stated}. Read each with the same endpoint.")
    unit, factors = _one_unit(followed, notes)
    tables, spellings = [], dict[str, str]()
    for name, cohort in parts.items():
        refuse_outcome_values(cohort)  # pooled with other cohorts, such a feature would pass
        table = pd.DataFrame(index=cohort.patients) if cohort.clinical is None else cohort.clinical
        roles = {role: standard_columns(table, role)[0] for role in map(standard_name, table) if role}
        renamed = {column: spellings.setdefault(role, column) for role, column in roles.items()}
        table = table.rename(columns={old: new for old, new in renamed.items() if new not in table})
        if name in factors:
            table = table.assign(time=table["time"] * factors[name])
        if COLUMN in table:
            table = table.rename(columns={COLUMN: f"former_{COLUMN}"})
            notes.append(f"The column {COLUMN} of {name} is now former_{COLUMN}.")
        tables.append(table.dropna(axis=1, how="all").assign(**{COLUMN: name}).set_axis(ids[name]))
    clinical = pd.concat(tables)
    clinical.attrs = {"time_unit": unit, "endpoint": next(iter(endpoints.values()), None)}
    return clinical


def _one_unit(cohorts: Mapping[str, Cohort], notes: list[str]) -> tuple[str | None, dict[str, float]]:
    """The first stated unit of time, and the factor into it for each cohort that has another."""
    longest = pd.Series(
        {name: c.clinical["time"].max() for name, c in cohorts.items() if c.clinical is not None}, dtype=float
    )
    longest = longest.where(longest > 0)
    units = {name: working_unit(cohort.time_unit, longest[name]) for name, cohort in cohorts.items()}
    stated = next(filter(None, (cohort.time_unit for cohort in cohorts.values())), None)
    unit, factors = stated or next(filter(None, units.values()), None), {}
    for name, own in units.items():
        if unit and not cohorts[name].time_unit and (stated or not own):
            notes.append(f"The times of {name} have no stated unit, and are taken to be {own or unit}.")
        if own and unit and own != unit:
            factors[name] = DAYS[own] / DAYS[unit]
            longest[name] *= factors[name]
            notes.append(f"The times of {name} were converted from {own} to {unit}.")
    for name in (name for name, own in units.items() if own is None):
        if len(far := longest[abs(np.log(longest / longest[name])) > np.log(MAX_TIME_RATIO)]):
            raise InputError(
                f"The times of {name} have no stated unit and run to {longest[name]:g}, but those of "
                f"{far.index[0]} run to {far.iloc[0]:g} {unit or 'in an unknown unit'}. Set time_unit for each "
                "cohort, when you read it or in its cohort.yaml."
            )
    return stated, factors
