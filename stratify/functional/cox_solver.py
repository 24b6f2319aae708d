"""The Newton solver behind the Cox path, for a batch of models that are each fitted on several subsets."""

import itertools

import torch
from torch import Tensor

from stratify.functional.cox import (
    Ties,
    elastic_net_penalty,
    expected_events,
    prefix_sums_,
    risk_sets,
    risk_totals,
    tail_sums,
)

_STEPS_ON_THE_MODEL = 2
_ROUNDS_PER_HESSIAN = 6
_ROUNDS_ON_A_ROUGH_HESSIAN = 3
_MAX_ROUNDS_PER_PENALTY = 60


class Likelihood:
    """The partial likelihood of (b, n, p) features on (b, f, n) subsets of the patients."""

    def __init__(
        self,
        features: Tensor,
        time: Tensor,
        event: Tensor,
        subsets: Tensor,
        ties: Ties,
        offset: Tensor | None = None,
        strata: Tensor | None = None,
    ) -> None:
        self.sets = risk_sets(time, event, ties, subsets, strata)
        self.offset = None if offset is None else offset[self.sets.order]
        self.inside = subsets.index_select(-1, self.sets.order).double()
        self.barred = (self.inside - 1) * 1e300
        self.size = subsets.sum(-1).clamp_min(1)
        self.features = features.index_select(1, self.sets.order).mT.contiguous().double()
        self.features -= self.features.mean(-1, keepdim=True)

    def at(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The summed loss (b, f) of (b, f, p) weights, with the (b, f, n) hazards and their risk totals."""
        scores = weights @ self.features
        if self.offset is not None:
            scores += self.offset
        scores -= (scores + self.barred).amax(-1, keepdim=True).clamp_min(-1e6)
        # A risk set that underflows would make a wild step look good.
        hazard = scores.clamp(-600, 0).exp_().mul_(self.inside)
        at_risk = risk_totals(hazard, self.sets).clamp_min_(1e-300)
        loss = at_risk.log().mul_(self.sets.faced).addcmul_(scores, self.sets.event, value=-1).sum(-1)
        return loss, hazard, at_risk

    def slope(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Loss and gradient per patient."""
        loss, hazard, at_risk = self.at(weights)
        gradient = expected_events(hazard, at_risk, self.sets).sub_(self.sets.event) @ self.features.mT
        return loss / self.size, gradient / self.size[..., None]

    def hessian(self, weights: Tensor, dtype: torch.dtype) -> Tensor:
        """The Hessian per patient, computed in `dtype`. It sets only the pace; the gradient sets the solution.

        Under Efron's rule it is a close stand-in, which takes tied events one after another.
        """
        # Hazards and the inverse squares of their totals must fit in `dtype`, so they are centred in its range.
        largest = torch.finfo(dtype).max ** 0.45
        hazard, x = self.at(weights)[1].mul_(largest), self.features.to(dtype)
        total = prefix_sums_(hazard.clone(), self.sets.sizes).clamp_min_(1e-300)
        expected = tail_sums(self.sets.faced / total, self.sets).mul_(hazard)
        # Two patients meet in the risk sets of the later position, so the outer products of the sets' means
        # are a triangular matrix plus its transpose. One product with the features then gives both terms.
        shared = tail_sums(self.sets.faced / total.clamp_min_(1 / largest).square_(), self.sets).mul_(hazard)
        own, earlier, hazard = (
            values.to(dtype)[:, :, None]
            for values in (expected.addcmul_(shared, hazard), -2 * shared, hazard)
        )
        rows = prefix_sums_(x[:, None] * hazard, self.sets.sizes).mul_(earlier).addcmul_(x[:, None], own)
        half = (rows.flatten(1, 2) @ x.mT).unflatten(1, weights.shape[1:]).double()
        return (half + half.mT) / (2 * self.size[..., None, None])


def _newton_step(
    weights: Tensor, gradient: Tensor, hessian: Tensor, penalty: Tensor, l1_ratio: float, held: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """An active-set step: it goes as far as the first weight to reach zero, and moves none that is `held`.

    Returns the new weights, the gain that a full step promised, and the weights that cut the step short.
    """
    l1, l2 = l1_ratio * penalty, (1 - l1_ratio) * penalty
    gradient = gradient + l2 * weights
    sign = torch.where(weights != 0, weights, -gradient).sign()
    free = ((weights != 0) | ((gradient.abs() > l1) & ~held)).to(weights.dtype)
    slope = (gradient + l1 * sign) * free
    hessian = (hessian * free[..., None]).mul_(free[..., None, :])
    hessian.diagonal(dim1=-2, dim2=-1).mul_(1 + 1e-10).add_(l2 * free + (1 - free) + 1e-30)
    step = -torch.linalg.solve_ex(hessian, slope).result.nan_to_num(0, 0, 0)
    reach = torch.where((step * sign < 0) & (l1 > 0), -weights / step, torch.inf)
    length = reach.amin(-1, keepdim=True).clamp_max(1)
    stopped = reach <= length
    return (weights + length * step).masked_fill(stopped, 0), (slope * step).sum(-1).abs(), stopped


def descend(
    likelihood: Likelihood,
    weights: Tensor,
    penalties: Tensor,
    l1_ratio: float,
    factors: Tensor,
    tolerance: float,
) -> Tensor:
    """Solve for (b, k) penalties in turn, from (b, f, p) weights. Returns (b, f, k, p).

    A round reads the patients once, tests for convergence, and takes further steps on the quadratic model.
    Each problem moves on to its next penalty when it is ready, so a slow one holds up no other.
    """
    count, factors = penalties.shape[1], factors[:, None]
    path = weights.new_zeros(*weights.shape[:2], count + 1, weights.shape[2])
    position = torch.zeros_like(weights[..., 0], dtype=torch.long)
    rounds, kept_loss = torch.zeros_like(position), torch.full_like(weights[..., 0], torch.inf)
    trial, held = weights, torch.zeros_like(weights, dtype=torch.bool)
    penalty, slowest = penalties[:, :1, None] * factors, 0
    for turn in itertools.count():
        loss, gradient = likelihood.slope(trial)
        added, removed = (elastic_net_penalty(each, l1_ratio, penalty) for each in (trial, weights))
        better = loss + added <= kept_loss + removed + 1e-13
        weights, kept_loss = trial.where(better[..., None], weights), loss.where(better, kept_loss)
        # A rough Hessian serves several rounds. Separation and collinearity need a fresh, exact one.
        if slowest >= _ROUNDS_ON_A_ROUGH_HESSIAN:
            hessian = likelihood.hessian(weights, torch.float64)
        elif turn % _ROUNDS_PER_HESSIAN == 0:
            hessian = likelihood.hessian(weights, torch.float32)
        stepped, gain, stopped = _newton_step(trial, gradient, hessian, penalty, l1_ratio, held)
        converged = better & (gain < tolerance) & ~held.any(-1)
        done = converged | (rounds >= _MAX_ROUNDS_PER_PENALTY + 10 * weights.shape[-1])
        found = stepped.where(converged[..., None], weights)[:, :, None]
        path.scatter_(2, position[..., None, None].expand_as(found), found)
        position, rounds = (position + done).clamp_max(count), (rounds + 1).masked_fill(done, 0)
        slowest = int(rounds.masked_fill(position == count, -1).max())
        if slowest < 0:
            break
        penalty = penalties.gather(1, position.clamp_max(count - 1))[..., None] * factors
        stepped, held = trial.where(done[..., None], stepped), (held | stopped) & ~done[..., None]
        for _ in range(_STEPS_ON_THE_MODEL):
            predicted = gradient + (hessian * (stepped - trial)[..., None, :]).sum(-1)
            stepped, _, stopped = _newton_step(stepped, predicted, hessian, penalty, l1_ratio, held)
            held |= stopped
        # Holding stopped weights at zero until a round ends in a full step keeps them from zigzagging.
        held &= (better & stopped.any(-1))[..., None]
        trial = stepped.where(better[..., None], (trial + weights) / 2)
    return path[:, :, :count]
