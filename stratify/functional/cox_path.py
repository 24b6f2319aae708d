"""Elastic-net Cox regression along a path of penalties, for many models and folds at once.

The objective is glmnet's: the negative log partial likelihood over the number of patients, plus the penalty.
Features are not standardised, and penalty factors are used as given.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from stratify.functional.cox import Ties, elastic_net_penalty, likelihood_terms, risk_sets

_STEPS_BETWEEN_CHECKS = 3
_MAX_STEPS_PER_PENALTY = 60
_VALUES_PER_BLOCK = 1 << 21


class _Likelihood:
    """The partial likelihood of (b, n, p) features on (b, f, n) subsets of the patients."""

    def __init__(
        self,
        features: Tensor,
        time: Tensor,
        event: Tensor,
        subsets: Tensor,
        ties: Ties,
        offset: Tensor | None = None,
    ) -> None:
        self.sets = risk_sets(time, event, ties, subsets)
        self.offset = 0.0 if offset is None else offset[self.sets.order]
        self.outside = ~subsets[..., self.sets.order]
        self.size = subsets.sum(-1).clamp_min(1)
        features = features[:, self.sets.order].double()
        self.features = (features - features.mean(1, keepdim=True)).mT.contiguous()

    def _terms(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        scores = weights @ self.features + self.offset
        scores = scores - scores.masked_fill(self.outside, -1e300).amax(-1, keepdim=True).clamp_min(-1e6)
        hazard = scores.exp().masked_fill_(self.outside, 0)
        at_risk, expected = likelihood_terms(hazard, self.sets)
        # A risk set that underflows would make a wild step look good.
        loss = ((at_risk.log() - scores).clamp_min(-20) * self.sets.event).sum(-1)
        return loss, hazard, at_risk, expected

    def total(self, weights: Tensor) -> Tensor:
        """The summed loss (b, f) of (b, f, p) weights."""
        return self._terms(weights)[0]

    def derivatives(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Loss, gradient and Hessian per patient. Under Efron's rule the Hessian is a close stand-in."""
        loss, hazard, _, expected = self._terms(weights)
        gradient = (expected - self.sets.event) @ self.features.mT
        # Each risk set's mean is read off once, at the set's last position.
        events_ending = torch.zeros_like(hazard).index_add_(-1, self.sets.end - 1, self.sets.event)
        scale = events_ending.sqrt() / hazard.cumsum(-1).clamp_min(1e-300)
        means = (self.features[:, None] * hazard[:, :, None]).cumsum_(-1).mul_(scale[:, :, None])
        spread = (self.features[:, None] * expected[:, :, None]).flatten(1, 2) @ self.features.mT
        hessian = spread.unflatten(1, weights.shape[1:]).sub_(means @ means.mT)
        size = self.size[..., None]
        return loss / self.size, gradient / size, hessian.div_(size[..., None])


def _newton_step(
    weights: Tensor, gradient: Tensor, hessian: Tensor, l1: Tensor, l2: Tensor, held: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """An active-set step: it goes as far as the first weight to reach zero, and moves none that is `held`.

    Returns the new weights, the gain that a full step promised, and the weights that cut the step short.
    """
    gradient = gradient + l2 * weights
    sign = torch.where(weights != 0, weights, -gradient).sign()
    free = ((weights != 0) | ((gradient.abs() > l1) & ~held)).to(weights.dtype)
    slope = (gradient + l1 * sign) * free
    hessian = hessian.mul_(free[..., None]).mul_(free[..., None, :])
    hessian.diagonal(dim1=-2, dim2=-1).mul_(1 + 1e-10).add_(l2 * free + (1 - free) + 1e-30)
    step = -torch.linalg.solve_ex(hessian, slope).result.nan_to_num(0, 0, 0)
    reach = torch.where((step * sign < 0) & (l1 > 0), -weights / step, torch.inf)
    length = reach.amin(-1, keepdim=True).clamp_max(1)
    stopped = reach <= length
    return (weights + length * step).masked_fill(stopped, 0), (slope * step).sum(-1).abs(), stopped


def _descend(
    likelihood: _Likelihood,
    weights: Tensor,
    penalties: Tensor,
    l1_ratio: float,
    factors: Tensor,
    tolerance: float,
) -> Tensor:
    """Solve for (b, k) penalties in turn, from (b, f, p) weights. Returns (b, f, k, p).

    Each problem moves on to its next penalty when it is ready, so a slow one holds up no other.
    """
    count = penalties.shape[1]
    path = weights.new_zeros(*weights.shape[:2], count + 1, weights.shape[2])
    position = torch.zeros_like(weights[..., 0], dtype=torch.long)
    steps, best, trial = torch.zeros_like(position), torch.full_like(weights[..., 0], torch.inf), weights
    factors, held = factors[:, None], torch.zeros_like(weights, dtype=torch.bool)
    while bool((position < count).any()):
        for _ in range(_STEPS_BETWEEN_CHECKS):
            penalty = penalties.gather(1, position.clamp_max(count - 1))
            loss, gradient, hessian = likelihood.derivatives(trial)
            objective = loss + penalty * elastic_net_penalty(trial, l1_ratio, factors)
            better = objective <= best + 1e-13
            weights, best = trial.where(better[..., None], weights), objective.where(better, best)
            l1, l2 = (share * penalty[..., None] * factors for share in (l1_ratio, 1 - l1_ratio))
            stepped, gain, stopped = _newton_step(trial, gradient, hessian, l1, l2, held)
            converged = better & (gain < tolerance) & ~held.any(-1)
            # Holding stopped weights at zero until a step is taken in full keeps them from zigzagging.
            held = (held | stopped) & (stopped.any(-1) & better & ~converged)[..., None]
            steps += 1
            done = converged | (steps >= _MAX_STEPS_PER_PENALTY + 10 * weights.shape[-1])
            trial = stepped.where(better[..., None], (trial + weights) / 2)
            trial = weights.where((done & ~converged)[..., None], trial)
            path.scatter_(2, position[..., None, None].expand_as(trial[:, :, None]), trial[:, :, None])
            position = (position + done).clamp_max(count)
            steps, best = steps.masked_fill(done, 0), best.masked_fill(done, torch.inf)
    return path[:, :, :count]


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
    ties: Ties = "breslow",
) -> Tensor:
    """(..., n_penalties) log-spaced penalties, from the one that zeroes every penalised weight to `smallest` of it."""
    models = _Models.flatten(features, include, factors)
    likelihood = _Likelihood(models.features, time, event, models.include[:, None], ties)
    weights = torch.zeros_like(models.factors)[:, None]
    if factors is not None:
        prohibitive = torch.full_like(weights[..., 0], 1e100)
        weights = _descend(likelihood, weights, prohibitive, 1.0, models.factors, 1e-14)[:, :, 0]
    pull = (likelihood.derivatives(weights)[1][:, 0].abs() / models.factors).where(models.factors > 0, 0)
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
    ties: Ties = "breslow",
    tolerance: float = 1e-13,
) -> Tensor:
    """(..., k, p) weights for (..., n, p) features at (..., k) falling penalties, with exact zeros.

    `factors` (..., p) scales the penalty per feature, and `include` (..., n) picks each model's patients.
    An (n,) `offset` is added to every model's scores. A solution is accepted once a Newton step promises
    to lower the objective by less than `tolerance`.
    """
    models = _Models.flatten(features, include, factors)
    likelihood = _Likelihood(models.features, time, event, models.include[:, None], ties, offset)
    penalties = penalties.double().expand(*features.shape[:-2], -1).reshape(len(models.features), -1)
    start = torch.zeros_like(models.factors)[:, None]
    path = _descend(likelihood, start, penalties, l1_ratio, models.factors, tolerance)
    return path.reshape(*features.shape[:-2], *path.shape[2:]).to(features.dtype)


def event_folds(event: Tensor, n_folds: int, *, generator: torch.Generator) -> Tensor:
    """A random fold number for each patient, with the events spread evenly over the folds."""
    shuffled = torch.randperm(len(event), generator=generator, device="cpu").to(event.device)
    dealt = shuffled[event[shuffled].byte().argsort(stable=True, descending=True)]
    return dealt.argsort() % n_folds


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
    abandoned once its best penalty lies `patience` or more behind.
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
        for first in range(0, count, stride):
            stage = slice(first, first + stride)
            inside = _Likelihood(models.features[live], time, event, training[live], ties)
            everyone = _Likelihood(models.features[live], time, event, models.include[live, None], ties)
            start = paths[live, :, max(first - 1, 0)]
            found = _descend(inside, start, penalties[live, stage], l1_ratio, models.factors[live], tolerance)
            paths[live, :, stage] = found
            held_out = [everyone.total(weights) - inside.total(weights) for weights in found.unbind(2)]
            deviance[live, stage] = 2 * torch.stack(held_out, -1).sum(1)
            if patience is not None:
                live = live[stage.stop - 1 - deviance[live].argmin(1) < patience]
                if not len(live):
                    break
    best = deviance.argmin(1, keepdim=True)
    penalty = penalties.gather(1, best)
    start = paths.mean(1).take_along_dim(best[..., None], 1)
    everyone = _Likelihood(models.features, time, event, models.include[:, None], ties)
    weights = _descend(everyone, start, penalty, l1_ratio, models.factors, tolerance)
    found_all = weights.reshape(*batch, -1), penalty.reshape(batch), deviance.reshape(*batch, count)
    return CrossValidatedCox(*(values.to(features.dtype) for values in found_all))
