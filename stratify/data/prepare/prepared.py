"""A cohort as tensors, ready for a method."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.survival import Survival, survival_of
from stratify.data.cohort import Cohort
from stratify.data.limits import check_memory
from stratify.data.prepare.applied import Applied
from stratify.data.prepare.features import PAIR_THEM, too_few_features
from stratify.data.prepare.platforms import Standardize
from stratify.data.replicates import replicate_groups
from stratify.errors import InputError
from stratify.functional.blocks import Columns

if TYPE_CHECKING:
    from stratify.data.prepare.preprocessor import Preprocessor

# For each feature: the bytes that a fit takes beside a copy of the patients, and for its model afterwards.
_BYTES_BESIDE_COPY, _BYTES_OF_MODEL = 150, 600


def _take(values: Tensor, rows: Tensor) -> Tensor:
    """A copy of the rows. NumPy asks Linux for huge pages, which makes a large copy several times as fast."""
    if values.is_cpu and values.is_contiguous() and not values.requires_grad:
        return torch.from_numpy(values.numpy().take(rows.numpy(), 0))
    return values.index_select(0, rows)


@dataclass(frozen=True)
class _ChosenRows(Mapping[str, Tensor]):
    """Some rows of each omic, which are copied each time that they are asked for."""

    sources: dict[str, tuple[Tensor, Tensor]]  # the values and the rows

    def __getitem__(self, name: str) -> Tensor:
        values, rows = self.sources[name]
        return values.index_select(0, rows)

    def __contains__(self, name: object) -> bool:
        return name in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


@dataclass(frozen=True)
class Prepared:
    """Each omic is (n, p) float32 with a row for every patient, and zeros where `present` (n, V) is False.

    The tensors may share memory with the cohort: never write into them.
    """

    patients: pd.Index
    omics: Mapping[str, Tensor]
    present: Tensor
    features: dict[str, pd.Index]
    measured: dict[str, Tensor]  # (p,) marks the features that the cohort has; others hold training medians
    tables: dict[str, str]  # the cohort's name for each omic that it has
    kinds: dict[str, str]
    notes: list[str]
    cohort: Cohort  # where the patients come from; `select` leaves it whole
    preprocessor: "Preprocessor"
    applied: dict[str, Applied]  # of the omics that a new cohort has; empty in training
    standardize: Standardize
    is_sorted_copy: bool = False  # in an order that depends on the values alone, and sharing no memory

    def summary(self) -> pd.DataFrame:
        """What was done to these patients' cohort, with a row for each omic that it has."""
        trained = self.preprocessor.summary()
        if not self.applied:
            return trained
        rows = {
            name: {
                "transform": applied.transform,
                "patients": applied.n_patients,
                "features read": applied.n_features_read,
                "features kept": int(applied.measured.sum()),
                "features of the model": len(applied.measured),
                "gaps filled": applied.n_filled,
            }
            for name, applied in self.applied.items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("omic")
        return table.join(trained.filter(["adjusted for"]))

    @property
    def clinical(self) -> pd.DataFrame | None:
        """The clinical table's rows for these patients."""
        return None if self.cohort.clinical is None else self.cohort.clinical.loc[self.patients]

    def survival(self, min_events: int = 1) -> Survival:
        """These patients' follow-up, on their device. The cohort must have that many events."""
        survival = survival_of(self.cohort, min_events=min_events)
        return survival.of_patients(self.patients).to(self.present.device)

    def replicate_groups(self) -> Tensor:
        """(n,) numbers that only replicates share, on the CPU. A method's own folds must keep them together."""
        return torch.from_numpy(replicate_groups(self.cohort).loc[self.patients].to_numpy())

    def to(self, device: torch.device | str) -> "Prepared":
        omics = {name: values.to(device) for name, values in self.omics.items()}
        measured = {name: marks.to(device) for name, marks in self.measured.items()}
        return replace(self, omics=omics, measured=measured, present=self.present.to(device))

    def with_values(self) -> "Prepared":
        """The same, with the columns that are empty throughout no longer counted as measured."""
        measured = dict(self.measured)
        for name, applied in self.applied.items():
            if applied.empty is not None:
                measured[name] = torch.from_numpy(applied.measured & ~applied.empty).to(self.present.device)
        return replace(self, measured=measured)

    def too_few_features(self, reason: str) -> InputError:
        """The error of a model that cannot do without the absent features. `reason` is a sentence."""
        lacking = [
            too_few_features(
                self.cohort.sources[table], name, self.cohort.omics[table].columns, self.features[name], found
            )
            for name, table in self.tables.items()
            if not (found := self.measured[name].cpu().numpy()).all()
        ]
        advice = "Otherwise fit the model on the features that both cohorts have (data.features)."
        return InputError(" ".join([*lacking, reason, PAIR_THEM, advice]))

    def select(self, rows: Tensor) -> "Prepared":
        """Keep the patients at these positions, or those that a mask marks."""
        if rows.dtype == torch.bool and rows.all():
            return self
        rows = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        self.check_memory(n_copied=len(rows))
        patients = self.patients[rows.cpu().numpy()]
        rows = rows.to(self.present.device)
        omics = {name: _take(values, rows) for name, values in self.omics.items()}
        return replace(self, patients=patients, omics=omics, present=self.present[rows], is_sorted_copy=False)

    def select_lazily(self, rows: Tensor, copy: "Prepared | None" = None) -> "Prepared":
        """As `select` at these positions, but with no copy for as long as only `columns` reads the values.

        An omic that shares its memory with the user's table, which may change later, comes from a `copy` of them.
        """
        if copy is None:
            self.check_memory(n_copied=0)
        patients, rows, sources = self.patients[rows.cpu().numpy()], rows.to(self.present.device), {}
        for name, values in self.omics.items():
            sources[name] = values, rows
            if (
                copy
                and values.is_cpu
                and np.may_share_memory(values.numpy(), self.cohort.omics[name].to_numpy())
            ):
                sources[name] = copy.omics[name], torch.arange(len(rows), device="cpu")
        return replace(
            self,
            patients=patients,
            omics=_ChosenRows(sources),
            present=self.present[rows],
            is_sorted_copy=False,
        )

    def check_memory(self, n_copied: int) -> None:
        """Refuse a fit that copies so many patients, if it would not fit in free memory."""
        if self.present.is_cpu:
            width = sum(map(len, self.features.values()))
            needed = width * max(4 * n_copied + _BYTES_BESIDE_COPY, _BYTES_OF_MODEL)
            check_memory(f"Fitting {width:,} features", needed)

    def columns(self) -> list[Columns]:
        """The omics, to be read a few features at a time."""
        if isinstance(self.omics, _ChosenRows):
            return [Columns(values).of_rows(rows) for values, rows in self.omics.sources.values()]
        return [Columns(values) for values in self.omics.values()]

    def keep_usable(self) -> "Prepared":
        """Leave out the patients without any omic, from the cohort too, whose notes then name them."""
        usable = self.present.any(1)
        if usable.all() or not usable.any():
            return self
        return replace(self.select(usable), cohort=self.cohort.keep_usable(usable.cpu().numpy()))

    def measured_only(self) -> "Prepared":
        """Without the omics and features that the cohort lacks. A model cannot take the result."""
        if all(marks.all() for marks in self.measured.values()):
            return self
        given = self.select_omics(name for name in self.omics if name in self.tables)
        return replace(
            given,
            omics={name: given.omics[name][:, marks] for name, marks in given.measured.items()},
            features={
                name: given.features[name][marks.cpu().numpy()] for name, marks in given.measured.items()
            },
            measured={name: marks[marks] for name, marks in given.measured.items()},
        )

    def select_omics(self, names: Iterable[str]) -> "Prepared":
        """Keep these omics and all patients, also those who have none of them."""
        names, order = list(names), list(self.omics)
        return replace(
            self,
            omics={name: self.omics[name] for name in names},
            present=torch.stack([self.present[:, order.index(name)] for name in names], dim=1),
            features={name: self.features[name] for name in names},
            measured={name: self.measured[name] for name in names},
            applied={name: self.applied[name] for name in names if name in self.applied},
            tables={name: self.tables[name] for name in names if name in self.tables},
            kinds={name: self.kinds[name] for name in names},
        )
