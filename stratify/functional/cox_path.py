"""Elastic-net Cox regression along a path of penalties, for many models and folds at once.

The objective is glmnet's: the negative log partial likelihood over the number of patients, plus the penalty.
Features are not standardised, and penalty factors are used as given.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from stratify.functional.cox import Ties
from stratify.functional.cox_solver import Likelihood, descend
from stratify.functional.sampling import dealt_places

_FULL_PRECISION = 1e-13
_VALUES_PER_BLOCK = 1 << 21


class _Models(NamedTuple):
    """A flat batch of models: (b, n, p) features, (b, n) patients to fit on and (b, p) penalty factors."""

    features: Tensor
    include: Tensor
    factors: Tensor

    @classmethod
    def flatten(cls, features: Tensor, include: Tensor | None, factors: Tensor | None) -> "_Models":
        *batch, n, p = features.shape
        include = features.new_ones(n, dtype=torch.bool) if include is None else include
        factors = features.new_ones(p) if factors is None else factors
        return cls(
            features.detach().reshape(-1, n, p),
            include.expand(*batch, n).reshape(-1, n),
            factors.double().expand(*batch, p).reshape(-1, p),
        )


def penalty_grid(
    features: Tensor,
    time: Tensor,
    event: Tensor,
    *,
    n_penalties: int = 100,
    smallest: float = 1e-4,
    l1_ratio: float = 0.5,
    factors: Tensor | None = None,
    include: Tensor | None = None,
    strata: Tensor | None = None,
    ties: Ties = "breslow",
) -> Tensor:
    """(..., n_penalties) log-spaced penalties, from the one that zeroes every penalised weight to `smallest` of it."""
    models = _Models.flatten(features, include, factors)
    likelihood = Likelihood(models.features, time, event, models.include[:, None], ties, strata=strata)
    weights = torch.zeros_like(models.factors)[:, None]
    if factors is not None:
        prohibitive = torch.full_like(weights[..., 0], 1e100)
        weights = descend(likelihood, weights, prohibitive, 1.0, models.factors, 1e-14)[:, :, 0]
    pull = (likelihood.slope(weights)[1][:, 0].abs() / models.factors).where(models.factors > 0, 0)
    # As in glmnet, a ridge path starts where one with a trace of lasso would. The margin absorbs rounding.
    largest = pull.amax(-1, keepdim=True) / max(l1_ratio, 1e-3) * (1 + 1e-6)
    shares = torch.logspace(0, math.log10(smallest), n_penalties, dtype=largest.dtype, device=largest.device)
    return (largest * shares).reshape(*features.shape[:-2], n_penalties).to(features.dtype)


def cox_path(
    features: Tensor,
    time: Tensor,
    event: Tensor,
    penalties: Tensor,
    *,
    l1_ratio: float = 0.5,
    factors: Tensor | None = None,
    include: Tensor | None = None,
    offset: Tensor | None = None,
    strata: Tensor | None = None,
    ties: Ties = "breslow",
    tolerance: float = _FULL_PRECISION,
) -> Tensor:
    """(..., k, p) weights for (..., n, p) features at (..., k) falling penalties, with exact zeros.

    `factors` (..., p) scales the penalty per feature, and `include` (..., n) picks each model's patients.
    An (n,) `offset` is added to every model's scores, and (n,) `strata` part the risk sets.
    A solution is accepted once a Newton step promises to lower the objective by less than `tolerance`.
    """
    models = _Models.flatten(features, include, factors)
    likelihood = Likelihood(models.features, time, event, models.include[:, None], ties, offset, strata)
    penalties = penalties.double().expand(*features.shape[:-2], -1).reshape(len(models.features), -1)
    start = torch.zeros_like(models.factors)[:, None]
    path = descend(likelihood, start, penalties, l1_ratio, models.factors, tolerance)
    return path.reshape(*features.shape[:-2], *path.shape[2:]).to(features.dtype)


def event_folds(
    event: Tensor, n_folds: int, *, generator: torch.Generator, groups: Tensor | None = None
) -> Tensor:
    """A random fold number for each patient, with the events spread evenly over the folds.

    Patients with the same number in the (n,) `groups` get the same fold.
    """
    return dealt_places(event, groups, generator).to(event.device) % n_folds


class CrossValidatedCox(NamedTuple):
    """`weights` (..., p) at the best `penalty` (...), and each penalty's `deviance` (..., k), inf if not tried."""

    weights: Tensor
    penalty: Tensor
    deviance: Tensor


def cross_validate_cox(
    features: Tensor,
    time: Tensor,
    event: Tensor,
    penalties: Tensor,
    folds: Tensor,
    *,
    l1_ratio: float = 0.5,
    factors: Tensor | None = None,
    include: Tensor | None = None,
    ties: Ties = "breslow",
    tolerance: float = 1e-7,
    patience: int | None = None,
) -> CrossValidatedCox:
    """Choose each model's penalty on (..., n) fold numbers, and refit. The rest is as in `cox_path`.

    A fold's deviance is that of all patients minus that of the training folds. A model's path is
    abandoned once its best penalty lies `patience` or more behind. `tolerance` is for the folds only.
    """
    batch, count = features.shape[:-2], penalties.shape[-1]
    models = _Models.flatten(features, include, factors)
    penalties = penalties.double().expand(*batch, -1).reshape(-1, count)
    folds = folds.expand(*batch, -1).reshape(models.include.shape)
    training = models.include[:, None] & (folds[:, None] != folds.unique()[:, None])
    paths = penalties.new_zeros(*training.shape[:2], count, features.shape[-1])
    deviance = torch.full_like(penalties, torch.inf)
    stride = count if patience is None else patience + 1
    block = max(1, _VALUES_PER_BLOCK // (training.shape[1] * models.features[0].numel()))
    for live in torch.arange(len(penalties), device=features.device).split(block):
        n_built = 0
        for first in range(0, count, stride):
            stage = slice(first, first + stride)
            if len(live) != n_built:
                n_built = len(live)
                inside = Likelihood(models.features[live], time, event, training[live], ties)
                everyone = Likelihood(models.features[live], time, event, models.include[live, None], ties)
            start = paths[live, :, max(first - 1, 0)]
            found = descend(inside, start, penalties[live, stage], l1_ratio, models.factors[live], tolerance)
            paths[live, :, stage] = found
            held_out = [everyone.at(weights)[0] - inside.at(weights)[0] for weights in found.unbind(2)]
            deviance[live, stage] = 2 * torch.stack(held_out, -1).sum(1)
            if patience is not None:
                live = live[stage.stop - 1 - deviance[live].argmin(1) < patience]
                if not len(live):
                    break
    best = deviance.argmin(1, keepdim=True)
    penalty = penalties.gather(1, best)
    start = paths.mean(1).take_along_dim(best[..., None], 1)
    everyone = Likelihood(models.features, time, event, models.include[:, None], ties)
    weights = descend(everyone, start, penalty, l1_ratio, models.factors, _FULL_PRECISION)
    found_all = weights.reshape(*batch, -1), penalty.reshape(batch), deviance.reshape(*batch, count)
    return CrossValidatedCox(*(values.to(features.dtype) for values in found_all))
