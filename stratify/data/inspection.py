"""What was understood of a cohort, before anything is fitted."""

import numpy as np
import pandas as pd

from stratify.data.clinical.survival import has_survival, survival_of
from stratify.data.clinical.variables import column_type
from stratify.data.cohort import Cohort
from stratify.data.io.formats.rules import as_yaml
from stratify.data.leaks import refuse_outcome_values
from stratify.data.prepare.kinds import KINDS
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.prepare.statistics import column_range, gap_counts
from stratify.data.replicates import replicate_notes
from stratify.data.wording import count, examples
from stratify.errors import InputError


def describe(cohort: Cohort) -> dict[str, pd.DataFrame]:
    """Tables by title: omics, overlap of patients and, where they apply, clinical, survival and notes.

    An omic that cannot be prepared does not stop the description: its error is among the notes.
    """
    notes = list(cohort.notes)
    omics = {name: _describe_omic(cohort, name, notes) for name in cohort.omics}
    try:
        refuse_outcome_values(cohort)
    except InputError as error:
        notes.append(str(error))
    notes += replicate_notes(cohort)
    presence = cohort.presence
    if cohort.clinical is not None:
        presence["clinical"] = cohort.clinical.notna().any(axis=1)
    tables = {
        "omics": pd.DataFrame.from_dict(omics, orient="index").rename_axis("omic"),
        "overlap": (presence.T.astype(int) @ presence.astype(int)).rename_axis("patients in both"),
    }
    if cohort.clinical is not None and cohort.clinical.shape[1]:
        columns = {name: _describe_column(column) for name, column in cohort.clinical.items()}
        tables["clinical"] = pd.DataFrame.from_dict(columns, orient="index").rename_axis("column")
    if has_survival(cohort):
        survival = survival_of(cohort, min_events=0)
        row = {
            "patients": int(survival.usable.sum()),
            "events": survival.n_events,
            "unknown or not positive": int((~survival.usable).sum()),
            "median time": round(float(np.nanmedian(survival.time.numpy())), 1),
            "unit": survival.unit or "not stated",
        }
        tables["survival"] = pd.DataFrame([row], index=["survival"])
    if notes:
        tables["notes"] = pd.DataFrame({"note": notes}, index=range(1, len(notes) + 1))
    return tables


def manifest_text(cohort: Cohort, omics: pd.DataFrame) -> str:
    """The cohort.yaml that states how a cohort's files were read, with the kinds that `describe` found."""
    if not cohort.manifest:
        return ""
    kinds = {name: {"kind": kind} for name, kind in omics["kind"].items() if kind in KINDS}
    entries = {name: entry | kinds.get(name, {}) for name, entry in cohort.manifest["omics"].items()}
    return as_yaml(cohort.manifest | {"omics": entries})


def _describe_omic(cohort: Cohort, name: str, notes: list[str]) -> dict[str, object]:
    values = cohort.omics[name].to_numpy()
    low, high, _ = column_range(values)
    row: dict[str, object] = {
        "file": cohort.sources[name],
        "format": cohort.formats[name] or "table",
        "patients": len(values),
        "features": values.shape[1],
        "range": f"{np.fmin.reduce(low):.4g} to {np.fmax.reduce(high):.4g}",
        "missing": f"{gap_counts(values).sum() / values.size:.1%}",
    }
    preprocessor = Preprocessor()
    try:
        notes += preprocessor.fit_transform(cohort.select_omics([name])).notes[:1]
    except InputError as error:
        notes.append(str(error))
        return row | {"kind": "see notes", "transform": "", "features kept": 0, "dropped": ""}
    return row | dict(preprocessor.summary().loc[name, ["kind", "transform", "features kept", "dropped"]])


def _describe_column(column: pd.Series) -> dict[str, object]:
    kind, known = column_type(column), column.dropna()
    if known.empty:
        values = ""
    elif kind == "numeric":
        values = f"{known.min():.4g} to {known.max():.4g}"
    else:
        values = f"{count(known.nunique(), 'level')}: {examples(known.value_counts().index)}"
    return {"type": kind, "missing": len(column) - len(known), "values": values}
