"""A cohort as batches of patients."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from stratify.data.cohort import as_cohort
from stratify.data.leaks import refuse_outcome_values
from stratify.data.prepare.outcomes import Outcome, strata_of
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.replicates import with_replicates
from stratify.errors import InputError, whole_number
from stratify.functional.sampling import dealt_places, sample_rows, seeded_generator

MAX_VALIDATION = 1000


class Batch(NamedTuple):
    """n patients."""

    omics: list[Tensor]  # (n, p) each, with zeros for a patient who lacks it
    present: Tensor  # (n, V)
    outcomes: dict[str, Tensor]  # by name, as `Outcome.values` gives them: NaN marks the unknown
    scored: Tensor  # (n,) False for the training patients who only give held-out ones their neighbours
    rows: Tensor  # (n,) positions in the cohort's `patients`


class CohortData(LightningDataModule):
    """Batches of a cohort's patients, with the `outcomes` to learn: clinical columns, or "survival".

    A `validation_fraction` of them, at most 1,000, is held out, with their replicates and their share of each
    class and of the events. An epoch covers all others once. `test` is another cohort, prepared like the first.
    Prediction covers that one, or else the whole of the first.
    """

    def __init__(
        self,
        cohort: Any,
        outcomes: str | Sequence[str | Outcome] = (),
        *,
        batch_size: int = 256,
        validation_fraction: float = 0.2,
        test: Any = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not 0 < validation_fraction < 1:
            raise InputError(f"validation_fraction must lie between 0 and 1, not {validation_fraction!r}.")
        self.batch_size, self.seed = whole_number("batch_size", batch_size, 2), seed
        if not isinstance(cohort, Prepared):
            refuse_outcome_values(cohort := as_cohort(cohort))
            cohort = Preprocessor().fit_transform(cohort).keep_usable()
        self.prepared = replace(cohort, cohort=with_replicates(cohort.cohort))
        if not isinstance(test, Prepared | None):
            test = self.prepared.preprocessor.transform(as_cohort(test)).keep_usable()
        self.test: Prepared | None = test
        outcomes = [outcomes] if isinstance(outcomes, str) else outcomes
        self.outcomes = [
            Outcome(one).fit(self.prepared, []) if isinstance(one, str) else one for one in outcomes
        ]
        self.patients = Patients(self.prepared, self.outcomes)
        self.held_out = self._hold_out(min(int(validation_fraction * len(self.patients)), MAX_VALIDATION))

    def train_dataloader(self) -> DataLoader:
        rows = (~self.held_out).nonzero()[:, 0]
        return self._loader(self.patients, _Batches(rows, self.batch_size, self.seed, shuffle=True))

    def val_dataloader(self) -> DataLoader:
        """Up to half of a batch is held out. Training patients fill it, so that its graphs are as dense."""
        rows, others = self.held_out.nonzero()[:, 0], (~self.held_out).nonzero()[:, 0]
        patients = Patients(self.prepared, self.outcomes, scored=self.held_out)
        return self._loader(patients, _Batches(rows, self.batch_size, self.seed, filling=others))

    def test_dataloader(self) -> DataLoader:
        if self.test is None:
            raise InputError("There are no patients to test. Give the data module another cohort as test=.")
        patients = Patients(self.test, self.outcomes)
        if lacking := [name for name, values in patients.outcomes.items() if values[:, 0].isnan().all()]:
            raise InputError(f"No test patient has a known {lacking[0]}. Use predict, which needs none.")
        return self._loader(
            patients, _Batches(torch.arange(len(patients), device="cpu"), self.batch_size, self.seed)
        )

    def predict_dataloader(self) -> DataLoader:
        patients = self.patients if self.test is None else Patients(self.test, self.outcomes)
        return DataLoader(
            patients, batch_size=self.batch_size, collate_fn=_as_it_is, generator=torch.Generator()
        )

    def _loader(self, patients: "Patients", batches: "_Batches") -> DataLoader:
        if self.trainer is not None:
            batches.rank, batches.num_replicas = self.trainer.global_rank, self.trainer.world_size
        # Without a generator of its own, a loader draws from the global one.
        return DataLoader(
            patients, batch_size=None, sampler=batches, collate_fn=_as_it_is, generator=torch.Generator()
        )

    def _hold_out(self, count: int) -> Tensor:
        """An (n,) mask, on the CPU."""
        strata = strata_of(self.outcomes, self.prepared)
        places = dealt_places(strata, self.prepared.replicate_groups(), seeded_generator(self.seed))
        n_places = int(places.max()) + 1
        count = max(math.ceil(count * n_places / len(places)), 1)
        return torch.isin(places, torch.arange(count, device="cpu") * n_places // count)


class Patients(Dataset):
    """Indexed by a list of rows, it gives a `Batch`."""

    def __init__(self, prepared: Prepared, outcomes: Sequence[Outcome], scored: Tensor | None = None) -> None:
        self.omics, self.present = list(prepared.omics.values()), prepared.present
        self.outcomes = {outcome.name_: outcome.values(prepared) for outcome in outcomes}
        self.scored = (
            torch.ones_like(self.present[:, 0]) if scored is None else scored.to(self.present.device)
        )

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, positions: Sequence[int] | Tensor) -> Batch:
        rows = torch.as_tensor(positions, device=self.present.device)
        outcomes = {name: values[rows] for name, values in self.outcomes.items()}
        return Batch(
            [values[rows] for values in self.omics], self.present[rows], outcomes, self.scored[rows], rows
        )

    __getitems__ = __getitem__


class _Batches(DistributedSampler):
    """Batches of nearly equal size, of which each rank gets a share. They depend only on the seed and the epoch.

    Being a `DistributedSampler` keeps Lightning from dividing it again.
    """

    def __init__(
        self, rows: Tensor, size: int, seed: int, *, shuffle: bool = False, filling: Tensor | None = None
    ) -> None:
        super().__init__(rows, num_replicas=1, rank=0, shuffle=shuffle, seed=seed)  # type: ignore[arg-type]
        self.rows, self.size, self.filling = rows, size, filling

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / (self.size if self.filling is None else self.size // 2))

    def __iter__(self) -> Iterator[Any]:
        generator = seeded_generator(self.seed + (self.epoch + 1) * self.shuffle)
        order = torch.randperm(len(self.rows), generator=generator, device="cpu")
        for rows in self.rows[order].tensor_split(len(self)):
            if self.filling is not None:
                rows = torch.cat(
                    [rows, self.filling[sample_rows(len(self.filling), self.size - len(rows), generator)]]
                )
            yield rows.sort().values.tensor_split(self.num_replicas)[self.rank]


def _as_it_is(batch: Any) -> Any:
    return batch
