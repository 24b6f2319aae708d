"""The one space in which every method's subtypes are scored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.functional.blocks import Columns
from stratify.functional.eigen import top_eigenvectors
from stratify.functional.sampling import sample_rows
from stratify.functional.scores import silhouette_samples

MAX_PATIENTS = 2000


def centred(values: Tensor, present: Tensor) -> Tensor:
    """Subtract each feature's mean. Patients who lack the omic sit at that mean."""
    weights = present.to(values.dtype)
    return (values - weights @ values / weights.sum().clamp(min=1)).mul_(weights[:, None])


def centred_columns(values: Tensor, present: Tensor) -> Columns:
    """The same, a few columns at a time."""
    return Columns(values, lambda part: centred(values[:, part], present))


def leading_scores(gram: Tensor, count: int) -> Tensor:
    """The (n, count) leading component scores behind an (n, n) matrix of inner products."""
    gram = gram - gram.mean(0) - gram.mean(1, keepdim=True) + gram.mean()
    values, vectors = top_eigenvectors(gram, min(count, len(gram)), semidefinite=True)
    return vectors * values.clamp(min=0).sqrt()


@dataclass
class Space:
    """Inner products of the prepared features, each omic centred and scaled to a total variance of 1.

    A large cohort is represented by a random sample, which is the same for every method.
    """

    rows: Tensor
    grams: Tensor  # (omics, patients, patients)
    present: Tensor  # (patients, omics)

    @classmethod
    def of(cls, prepared: Prepared) -> "Space":
        rows = sample_rows(len(prepared.patients), MAX_PATIENTS, torch.Generator().manual_seed(0))
        if len(rows) < len(prepared.patients):
            prepared = prepared.select(rows)
        grams = []
        for values, present in zip(prepared.omics.values(), prepared.present.T, strict=True):
            gram = centred_columns(values, present).gram().cpu()
            grams.append(gram * (present.sum().cpu() / gram.trace().clamp(min=1e-30)))
        return cls(rows, torch.stack(grams), prepared.present.cpu())

    @cached_property
    def distances(self) -> Tensor:
        """Root mean squared distance over the omics that a pair shares; the mean for a pair with none."""
        present = self.present.to(self.grams.dtype)
        total = torch.zeros_like(self.grams[0])
        for gram, has in zip(self.grams, present.T, strict=True):
            norms = gram.diagonal()
            total += (norms[:, None] + norms - 2 * gram).clamp_(min=0).mul_(has).mul_(has[:, None])
        distances = (total / (present @ present.T)).sqrt_()
        return distances.nan_to_num_(float(distances.nanmean())).fill_diagonal_(0)

    def silhouettes(self, groups: pd.Series) -> pd.Series:
        """The silhouette of each sampled patient, given categorical groups of all. Empty for one group."""
        groups = groups.iloc[self.rows.numpy()]
        labelled = torch.tensor(groups.notna().to_numpy())
        distances = self.distances if labelled.all() else self.distances[labelled][:, labelled]
        groups = groups.dropna()
        levels, codes = np.unique(groups.cat.codes, return_inverse=True)
        if not 1 < len(levels) < len(groups):
            return pd.Series(dtype=float)
        widths = silhouette_samples(distances, torch.from_numpy(codes))
        return pd.Series(widths.double().numpy(), index=groups.index)

    def mean_silhouette(self, groups: pd.Series) -> float:
        """0 where there is none, as for a single group."""
        widths = self.silhouettes(groups)
        return float(widths.mean()) if len(widths) else 0.0

    def components(self, count: int) -> Tensor:
        """Principal components of the sampled patients, for pictures."""
        omics_held = self.present.sum(1, keepdim=True).clamp(min=1)
        return leading_scores(self.grams.sum(0), count) / omics_held

    def variance_shares(self, components: Tensor) -> Tensor:
        """The share of the total variance that lies along each of `components`."""
        scores = components * self.present.sum(1, keepdim=True).clamp(min=1)
        return scores.square().sum(0) / self.grams.sum(0).trace().clamp(min=1e-30)
