"""Each subtype's mean profile: what a model keeps in order to judge a new cohort as a whole."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.platforms import BY_PATIENT
from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.functional.blocks import Columns
from stratify.storable import storable

MIN_PATIENTS = 3  # the mean of fewer would give a patient's profile away
MAX_Z = 4.0
# A cohort's mix clearly differs if its mean lies this far on the way to one subtype, by this many standard
# errors, and if removing that offset changes this share of the calls.
MIN_SLOPE, MIN_T, MIN_CHANGED = 0.4, 5.0, 0.25


@storable
class Centroids:
    subtypes_: list[Any]
    shares_: Tensor  # (K,) of the training patients
    means_: dict[str, Tensor]  # (K, p) for each omic, in training standard deviations, on the CPU

    def __init__(self) -> None:
        pass

    def fit(self, prepared: Prepared, labels: pd.Series) -> Self:
        """`labels` is indexed by patient, and may lack some."""
        codes, subtypes = pd.factorize(labels.reindex(prepared.patients), sort=True)
        members = torch.from_numpy(codes == np.arange(len(subtypes))[:, None]).float()
        self.subtypes_, self.shares_ = subtypes.tolist(), members.sum(1) / members.sum()
        self.means_ = {}
        for (name, values), has in zip(prepared.omics.items(), prepared.present.T.cpu(), strict=True):
            weights, (mean, spread) = members * has, _moments(prepared, name)
            totals, sizes = _z_totals(weights, values, mean, spread), weights.sum(1, keepdim=True)
            # Centred on the others, from which a small subtype's mean could else be worked out.
            is_kept = sizes >= MIN_PATIENTS
            centre = (totals * is_kept).sum(0) / (sizes * is_kept).sum()
            self.means_[name] = torch.where(is_kept, totals / sizes - centre, 0)
        return self

    def check_mix(self, prepared: Prepared) -> None:
        """Refuse a cohort that `standardize=True` has moved because it is rich in one subtype."""
        offsets, directions, centroids, scores = [], [], [], []
        for name, applied in prepared.applied.items():
            if applied.offset is None:
                continue
            kept, (mean, spread) = torch.from_numpy(applied.measured), _moments(prepared, name)
            has = prepared.present[:, list(prepared.omics).index(name), None].cpu()
            scores.append((has * (prepared.omics[name].cpu() - mean) / spread)[:, kept].clamp(-MAX_Z, MAX_Z))
            centroids.append(self.means_[name][:, kept])
            offset, mean, spread = torch.from_numpy(applied.offset)[kept], mean[kept], spread[kept]
            # A platform moves steady features as far as variable ones, and abundant ones unlike rare ones.
            rows = torch.stack([torch.ones_like(mean), mean, offset, *(centroids[-1] * spread)])
            rows /= (spread.square() + offset.square().mean()).sqrt()
            rest = rows[2:] - rows[2:] @ torch.linalg.pinv(rows[:2]) @ rows[:2]
            offsets.append(rest[0])
            directions.append(rest[1:])
        if not offsets:
            return
        offset, direction, centres, z = (torch.cat(x, -1) for x in (offsets, directions, centroids, scores))
        slopes = direction @ offset / direction.square().sum(1)
        r = torch.cosine_similarity(direction, offset[None])
        is_rich = (slopes > MIN_SLOPE) & (
            r * len(offset) ** 0.5 > MIN_T * (1 - r.square()).clamp_min(0).sqrt()
        )
        shift = offset @ torch.linalg.pinv(direction, rtol=1e-2) @ centres
        changed = (
            (torch.cdist(z, centres).argmin(1) != torch.cdist(z + shift, centres).argmin(1)).float().mean()
        )
        if is_rich.any() and changed > MIN_CHANGED + 1.5 / len(z):  # a few patients differ by chance
            subtype = self.subtypes_[int(torch.where(is_rich, r, -1).argmax())]
            raise InputError(
                "standardize=True assumes a mix of subtypes like that of training, but this cohort as a whole "
                f"resembles the subtype {subtype}. Centring its features would change about {changed:.0%} of the "
                f"calls. Leave standardize out or, for another platform, set {BY_PATIENT}."
            )


def _z_totals(weights: Tensor, values: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    """(K, p) sums of the capped z-scores of (n, p) values, under (K, n) weights."""
    return Columns(values).join(
        lambda block, part: weights @ (block.cpu() - mean[part]).div_(spread[part]).clamp_(-MAX_Z, MAX_Z)
    )


def _moments(prepared: Prepared, name: str) -> tuple[Tensor, Tensor]:
    recipe = prepared.preprocessor.recipes_[name]
    mean, spread = (torch.from_numpy(recipe.of_kept(values)) for values in (recipe.mean_, recipe.spread_))
    return mean, spread.clamp_min(1e-12)
