"""A cohort as tensors, ready for a method."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import pandas as pd
import torch
from torch import Tensor


@dataclass(frozen=True)
class Prepared:
    """Each omic is (n, p) float32 with a row for every patient, and zeros where `present` (n, V) is False.

    The tensors may share memory with the cohort: never write into them.
    """

    patients: pd.Index
    omics: dict[str, Tensor]
    present: Tensor
    features: dict[str, pd.Index]
    kinds: dict[str, str]
    notes: list[str] = field(default_factory=list)

    def to(self, device: torch.device | str) -> "Prepared":
        omics = {name: values.to(device) for name, values in self.omics.items()}
        return replace(self, omics=omics, present=self.present.to(device))

    def select(self, rows: Tensor) -> "Prepared":
        """Keep the patients at these positions."""
        patients = self.patients[rows.cpu().numpy()]
        rows = rows.to(self.present.device)
        omics = {name: values[rows] for name, values in self.omics.items()}
        return replace(self, patients=patients, omics=omics, present=self.present[rows])

    def select_omics(self, names: Iterable[str]) -> "Prepared":
        """Keep these omics and all patients, also those who have none of them."""
        names, order = list(names), list(self.omics)
        return replace(
            self,
            omics={name: self.omics[name] for name in names},
            present=torch.stack([self.present[:, order.index(name)] for name in names], dim=1),
            features={name: self.features[name] for name in names},
            kinds={name: self.kinds[name] for name in names},
        )
