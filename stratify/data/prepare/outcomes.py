"""What a supervised method learns: the classes or numbers of a clinical column, or follow-up."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.columns import find_column, level_key
from stratify.data.clinical.groups import as_levels
from stratify.data.clinical.survival import has_survival
from stratify.data.clinical.variables import column_type
from stratify.data.cohort import Cohort
from stratify.data.leaks import refuse_outcome_columns
from stratify.data.prepare.prepared import Prepared
from stratify.data.wording import count, examples
from stratify.errors import InputError
from stratify.nn.discriminant import MIN_PATIENTS
from stratify.storable import storable

SURVIVAL = "survival"
MIN_EVENTS = 4
MAX_CLASSES = 200
Kind = Literal["classes", "number", "survival"]


@storable
class Outcome:
    """The clinical `column`, or follow-up if that is "survival". Without a `kind`, the column's type decides."""

    name_: str  # as the training cohort spells the column
    kind_: Kind
    classes_: pd.Index  # empty for the other kinds
    centre_: float  # a number is learned in standard deviations from its mean
    scale_: float

    def __init__(self, column: str, kind: Kind | None = None) -> None:
        self.column = column
        self.kind = kind

    def fit(self, prepared: Prepared, notes: list[str]) -> Self:
        """Learn the column's classes or scale, and refuse one that these patients cannot teach."""
        self.classes_, self.centre_, self.scale_ = pd.Index([]), 0.0, 1.0
        if self.column == SURVIVAL and self.kind is None:
            prepared.survival(MIN_EVENTS)
            self.name_, self.kind_ = SURVIVAL, "survival"
            return self
        column = find_column(prepared.cohort.clinical, self.column)
        self.name_ = str(column.name)
        self.kind_ = self.kind or ("number" if column_type(column) == "numeric" else "classes")
        self._refuse_leaks(prepared)
        known = column.dropna().index.intersection(prepared.patients)
        if len(known) < len(prepared.patients):
            unknown = count(len(prepared.patients) - len(known), "patient")
            notes.append(f"Not learned from: {unknown} without a {self.column}.")
        if self.kind_ == "classes":
            self.classes_ = _learnable_classes(prepared, column, notes)
        else:
            self.centre_, self.scale_ = float(column[known].mean()), float(column[known].std())
            if not 0 < self.scale_ < np.inf:
                raise InputError(
                    f"The column {self.column!r} must have finite numbers that differ. Name another."
                )
        return self

    @property
    def n_outputs(self) -> int:
        return max(len(self.classes_), 1)

    def values(self, prepared: Prepared) -> Tensor:
        """(n, 1) class positions or standardised numbers, or (n, 2) times and events. NaN marks the unknown."""
        values = np.full((len(prepared.patients), 2 if self.kind_ == "survival" else 1), np.nan)
        if self.kind_ == "classes":
            known = known_classes(prepared, self.column, self.classes_)
            values[prepared.patients.get_indexer(known.index), 0] = self.classes_.get_indexer(known)
        elif self.kind_ == "number":
            numbers = pd.to_numeric(column_or_empty(prepared.cohort, self.column), errors="coerce")
            values[:, 0] = (numbers.astype(float).reindex(prepared.patients) - self.centre_) / self.scale_
        elif has_survival(prepared.cohort):
            survival = prepared.survival(0)
            return torch.stack([survival.time, survival.event.double()], 1)
        return torch.from_numpy(values).to(prepared.present.device)

    def predictions(self, outputs: Tensor, patients: pd.Index) -> pd.DataFrame:
        """A head's (n, d) outputs as calls, numbers in the column's unit or relative hazards.

        A head with a loss of its own may give another number of outputs, which are then left as they are.
        """
        values = outputs.double().cpu().numpy()
        if values.shape[1] != self.n_outputs:
            return pd.DataFrame(values, patients).add_prefix(f"output_{self.name_}_")
        if self.kind_ == "survival":
            return pd.DataFrame(np.exp(values), patients, ["risk"])
        if self.kind_ == "classes":
            return pd.DataFrame({f"predicted_{self.name_}": self.classes_[values.argmax(1)]}, patients)
        return pd.DataFrame(values * self.scale_ + self.centre_, patients, [f"predicted_{self.name_}"])

    def _refuse_leaks(self, prepared: Prepared) -> None:
        if self.kind is None:  # known subtypes may foretell survival almost perfectly
            refuse_outcome_columns(prepared.cohort.clinical, [self.column], "heads")
        _refuse_column_as_input(prepared, self.column)


def strata_of(outcomes: Sequence[Outcome], prepared: Prepared) -> Tensor:
    """(n,) numbers, on the CPU, shared by patients with the same classes, the same event and the same gaps."""
    columns = [outcome.values(prepared).cpu() for outcome in outcomes]
    codes = [
        torch.where(values.isfinite().all(1), values[:, -1] * (outcome.kind_ != "number"), -1)
        for outcome, values in zip(outcomes, columns, strict=True)
    ]
    nothing = torch.zeros(len(prepared.patients), dtype=torch.float64, device="cpu")
    return torch.stack([nothing, *codes], 1).unique(dim=0, return_inverse=True)[1]


def _learnable_classes(prepared: Prepared, column: pd.Series, notes: list[str]) -> pd.Index:
    """The classes of a clinical column that have enough patients. The others are noted."""
    known = as_levels(column)
    sizes = known[known.index.isin(prepared.patients)].value_counts(sort=False)
    if column_type(column) == "numeric" or (sizes >= MIN_PATIENTS).sum() > MAX_CLASSES:
        raise InputError(
            f"The column {column.name!r} has {len(sizes):,} different values, such as "
            f"{examples(sizes.index[:2])}. Name a column of classes, or group its values first."
        )
    if (sizes >= MIN_PATIENTS).sum() < 2:
        raise InputError(
            f"{prepared.cohort.sources['clinical']}: the column {column.name!r} must have two classes with "
            f"at least {MIN_PATIENTS} patients each. Name another column, or use more patients."
        )
    if len(rare := sizes.index[sizes.between(1, MIN_PATIENTS - 1)]):
        notes.append(f"Not learned, with fewer than {MIN_PATIENTS} patients: {examples(rare, 10)}.")
    return pd.Index(sizes.index[sizes >= MIN_PATIENTS].tolist())


def column_or_empty(cohort: Cohort, name: str) -> pd.Series:
    """A new cohort need not have the column that a model has learned."""
    try:
        return find_column(cohort.clinical, name)
    except InputError:
        return pd.Series(index=cohort.patients[:0], dtype=object)


def known_classes(prepared: Prepared, column: str, classes: pd.Index) -> pd.Series:
    """The class, spelled as in `classes`, of each of these patients who is in one."""
    known = spelled_as(classes, column_or_empty(prepared.cohort, column))
    return known[prepared.patients[prepared.patients.isin(known.index)]]


def spelled_as(classes: pd.Index, column: pd.Series) -> pd.Series:
    """The values of a clinical column that are among `classes` in any spelling."""
    known = as_levels(column).astype(object)
    spelling = {level_key(name): name for name in classes}
    known = known.map(lambda name: name if name in classes else spelling.get(level_key(name)))
    return known.dropna().astype(classes.dtype)


def _refuse_column_as_input(prepared: Prepared, name: str) -> None:
    """The column to learn must not shape the omics, nor be among them."""
    clinical = prepared.cohort.clinical
    column = str(find_column(clinical, name).name)
    if column in [find_column(clinical, adjusted).name for adjusted in prepared.preprocessor.adjust]:
        raise InputError(f"adjust cannot hold {name!r}, the column to learn. Leave it out.")
    for omic, features in prepared.features.items():
        if column in features:
            raise InputError(
                f"{prepared.cohort.sources[prepared.tables[omic]]} has {column!r}, the column to learn, as a "
                "feature. Remove it from that table, or rename the column if it is only a namesake."
            )
