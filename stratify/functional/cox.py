"""The Cox partial likelihood, its elastic-net penalty and the Breslow baseline hazard."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Ties = Literal["efron", "breslow"]

# Ratios of hazards within exp(±300) are well inside float64's range.
_LARGEST_SAFE_SCORE = 300.0


class RiskSets(NamedTuple):
    """Follow-up sorted from longest to shortest, so that every risk set is a prefix.

    `group` numbers the runs of patients with the same time and outcome, and `faced[i]` events have the prefix
    up to position i as their risk set. Breslow's rule puts all of a group's events at its last position.
    Efron's leaves them in place and gives each member an equal `share` of the group's hazard.
    Strata lie one after another, with these `sizes`, and a prefix starts where its stratum does.
    """

    order: Tensor
    group: Tensor
    event: Tensor
    faced: Tensor
    share: Tensor | None
    sizes: list[int] | None


def risk_sets(
    time: Tensor,
    event: Tensor,
    ties: Ties = "efron",
    include: Tensor | None = None,
    strata: Tensor | None = None,
) -> RiskSets:
    """Sort (n,) follow-up. With an (..., n) mask `include`, only the events of those patients count.

    A patient is at risk only beside those with the same number in the (n,) `strata`.
    """
    if ties not in ("efron", "breslow"):
        raise ValueError(f"ties must be 'efron' or 'breslow', not {ties!r}.")
    if time.ndim != 1 or time.shape != event.shape:
        raise ValueError(f"time and event must both have shape (n,), not {time.shape} and {event.shape}.")
    event = event.bool()
    key, order = _sort_key(time, event).sort()
    sizes = None
    if strata is not None:
        strata, by_stratum = strata[order].sort(stable=True)
        ranks = key.unique_consecutive(return_inverse=True)[1]
        key, order = ranks[by_stratum] + len(key) * strata, order[by_stratum]
        sizes = strata.unique_consecutive(return_counts=True)[1].tolist()
    _, group, size = torch.unique_consecutive(key, return_inverse=True, return_counts=True)
    counted = (event if include is None else event & include).index_select(-1, order).double()
    if ties == "breslow":
        last = size.cumsum(0).sub_(1).index_select(0, group)
        faced = torch.zeros_like(counted).index_add_(-1, last, counted)
        return RiskSets(order, group, counted, faced, None, sizes)
    if include is None:
        share = size.double().reciprocal_().index_select(0, group)
    else:
        members = include.index_select(-1, order).double()
        share = members / _group_totals(members, group).clamp_min_(1)
    return RiskSets(order, group, counted, counted, share, sizes)


def _sort_key(time: Tensor, event: Tensor) -> Tensor:
    """Integers that rise as time falls, and put the censored ahead of the events that they tie with."""
    shortest = time.min().item()
    if not math.isfinite(shortest):
        raise ValueError("time has missing values: leave those patients out.")
    time = time.double() if shortest > 0 else (time.double() - shortest).abs_()
    # Non-negative floats order as their bits do, and integers sort faster. The event takes the last bit.
    return event.long().sub_(time.view(torch.int64) | 1)


def _group_totals(values: Tensor, group: Tensor) -> Tensor:
    return torch.zeros_like(values).index_add_(-1, group, values).index_select(-1, group)


def prefix_sums_(values: Tensor, sizes: list[int] | None) -> Tensor:
    """Cumulate (..., n) values in place, afresh in each stratum: subtracting totals would lose small ones."""
    for part in (values,) if sizes is None else values.split(sizes, -1):
        part.cumsum_(-1)
    return values


def tail_sums(values: Tensor, sets: RiskSets) -> Tensor:
    """The sum of sorted (..., n) values over the risk sets that each patient is in."""
    return prefix_sums_(values.flip(-1), sets.sizes and sets.sizes[::-1]).flip(-1)


def risk_totals(values: Tensor, sets: RiskSets) -> Tensor:
    """The sum of sorted (..., n) values over the risk set at each position."""
    shared = values.clone() if sets.share is None else _group_totals(values, sets.group).mul_(sets.share)
    return prefix_sums_(shared, sets.sizes)


def expected_events(hazard: Tensor, at_risk: Tensor, sets: RiskSets) -> Tensor:
    """Each patient's expected number of events, from sorted (..., n) hazards and their positive risk totals."""
    exposure = tail_sums(sets.faced / at_risk, sets)
    if sets.share is not None:
        exposure = _group_totals(exposure.mul_(sets.share), sets.group)
    return exposure.mul_(hazard)


def _divisor(sets: RiskSets, mean: bool) -> Tensor | float:
    return sets.event.sum().clamp_min_(1.0) if mean else 1.0


def _loss_in_logs(scores: Tensor, time: Tensor, event: Tensor, ties: Ties, mean: bool) -> Tensor:
    """The loss with no bound on the scores. It is slower, and autograd can differentiate it twice."""
    sets = risk_sets(time, event, ties)
    log_total = scores = scores.index_select(-1, sets.order).double()
    if sets.share is not None:
        group = sets.group.expand_as(scores)
        peak = scores.detach().scatter_reduce(-1, group, scores.detach(), "amax", include_self=False)
        peak = peak.gather(-1, group)
        log_total = (_group_totals((scores - peak).exp(), sets.group) * sets.share).log() + peak
    # A doubling scan, since the second derivative of torch.logcumsumexp is wrong where a patient is censored.
    reach = 1
    while reach < scores.shape[-1]:
        joined = log_total[..., reach:].logaddexp(log_total[..., :-reach])
        log_total, reach = torch.cat([log_total[..., :reach], joined], -1), 2 * reach
    return (log_total @ sets.faced - scores @ sets.event) / _divisor(sets, mean)


class _Loss(torch.autograd.Function):
    """The loss with its gradient in closed form: expected minus observed events."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, time: Tensor, event: Tensor, ties: Ties, mean: bool) -> Tensor:
        # On a minibatch the time goes to dispatching operations, which this mode shortens.
        with torch.inference_mode():
            sets = risk_sets(time, event, ties)
            ordered, divisor = scores.index_select(-1, sets.order).double(), _divisor(sets, mean)
            hazard = ordered.exp()
            at_risk = risk_totals(hazard, sets)
            residual = expected_events(hazard, at_risk, sets).sub_(sets.event).div_(divisor)
            ctx.gradient = hazard.scatter_(-1, sets.order.expand_as(hazard), residual).to(dtype=scores.dtype)
            loss = (at_risk.log_() @ sets.faced).sub_(ordered @ sets.event).div_(divisor)
        ctx.save_for_backward(scores)
        ctx.rest = time, event, ties, mean
        return loss.to(dtype=scores.dtype, copy=True)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradient = ctx.gradient
        if torch.is_grad_enabled():
            (scores,) = ctx.saved_tensors
            (gradient,) = torch.autograd.grad(
                _loss_in_logs(scores, *ctx.rest).sum(), scores, create_graph=True
            )
        return gradient * upstream.unsqueeze(-1), None, None, None, None


def cox_loss(
    scores: Tensor,
    time: Tensor,
    event: Tensor,
    *,
    ties: Ties = "efron",
    reduction: Literal["mean", "sum"] = "mean",
    strata: Tensor | None = None,
) -> Tensor:
    """Negative log partial likelihood of (..., n) log hazards, given (n,) follow-up. Returns (...).

    "mean" divides by the number of events. With no event the loss is 0, and so is its gradient.
    Patients are compared only with those who have the same number in the (n,) `strata`.
    """
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction must be 'mean' or 'sum', not {reduction!r}.")
    if scores.shape[-1:] != time.shape:
        raise ValueError(f"scores of shape {scores.shape} need a last dimension like time's {time.shape}.")
    if not scores.numel():
        return scores.sum(-1)
    if strata is not None:
        masks = (strata == stratum for stratum in strata.unique())
        losses = [
            cox_loss(scores[..., own], time[own], event[own], ties=ties, reduction="sum") for own in masks
        ]
        return torch.stack(losses).sum(0) / (event.sum().clamp_min(1) if reduction == "mean" else 1)
    safe = scores.detach().abs().max().item() < _LARGEST_SAFE_SCORE
    arguments = scores, time, event, ties, reduction == "mean"
    return _Loss.apply(*arguments) if safe else _loss_in_logs(*arguments).to(scores.dtype)


def martingale_residuals(
    scores: Tensor, time: Tensor, event: Tensor, include: Tensor, strata: Tensor | None = None
) -> Tensor:
    """Observed minus expected events of (..., n) scores among the patients of `include`; 0 for the others."""
    sets = risk_sets(time, event, "breslow", include, strata)
    hazard = ((scores.double() - scores.max()).exp() * include)[..., sets.order]
    residuals = sets.event - expected_events(hazard, risk_totals(hazard, sets).clamp_min_(1e-300), sets)
    return residuals[..., sets.order.argsort()].to(scores.dtype)


def elastic_net_penalty(weights: Tensor, l1_ratio: float = 0.5, factors: Tensor | None = None) -> Tensor:
    """glmnet's penalty on (..., p) weights. A feature whose factor is 0 is not penalised."""
    each = l1_ratio * weights.abs() + (1 - l1_ratio) / 2 * weights.square()
    return (each if factors is None else each * factors).sum(-1)


def breslow_baseline(scores: Tensor, time: Tensor, event: Tensor) -> tuple[Tensor, Tensor]:
    """The (t,) distinct event times, rising, and the (..., t) cumulative hazard there at score 0."""
    sets = risk_sets(time, event, "breslow")
    ends = sets.faced.nonzero()[:, 0].flip(0)
    log_at_risk = scores[..., sets.order].logcumsumexp(-1)[..., ends]
    return time[sets.order[ends]], ((-log_at_risk).exp() * sets.faced[ends].to(scores.dtype)).cumsum(-1)
