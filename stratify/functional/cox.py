"""The Cox partial likelihood, its elastic-net penalty and the Breslow baseline hazard."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

Ties = Literal["efron", "breslow"]

# exp(-600) and its inverse are well inside float64's range.
_WIDEST_SAFE_SPREAD = 600.0


class RiskSets(NamedTuple):
    """Follow-up sorted from longest to shortest, so that every risk set is a prefix.

    The patient at position i is tied with positions start[i]..end[i] - 1. Efron's rule takes
    `fraction[i]` of those tied patients out of the risk set; Breslow's, with `fraction` None, takes none.
    """

    order: Tensor
    start: Tensor
    end: Tensor
    event: Tensor
    fraction: Tensor | None


def risk_sets(time: Tensor, event: Tensor, ties: Ties = "efron", include: Tensor | None = None) -> RiskSets:
    """Sort (n,) follow-up. With an (..., n) mask `include`, only the events of those patients count."""
    if ties not in ("efron", "breslow"):
        raise ValueError(f"ties must be 'efron' or 'breslow', not {ties!r}.")
    if time.ndim != 1 or time.shape != event.shape:
        raise ValueError(f"time and event must both have shape (n,), not {time.shape} and {event.shape}.")
    event = event.bool()
    key, order = _sort_key(time, event).sort()
    _, group, size = key.unique_consecutive(return_inverse=True, return_counts=True)
    end, size = size.cumsum(0).index_select(0, group), size.index_select(0, group)
    start = end - size
    counted = (event if include is None else event & include).index_select(-1, order).double()
    if ties == "breslow":
        return RiskSets(order, start, end, counted, None)
    if include is None:
        fraction = torch.arange(len(key), device=key.device, dtype=torch.float64).sub_(start).div_(size)
    else:
        before = pad(counted, (1, 0)).cumsum(-1)
        fraction = counted * (before[..., :-1] - before[..., start])
        fraction = fraction / (before[..., end] - before[..., start]).clamp_min(1)
    return RiskSets(order, start, end, counted, fraction)


def _sort_key(time: Tensor, event: Tensor) -> Tensor:
    """Integers that rise as time falls, and put the censored ahead of the events that they tie with."""
    shortest = time.min().item()
    if not math.isfinite(shortest):
        raise ValueError("time has missing values: leave those patients out.")
    # Non-negative floats order as their bits do, and integers sort faster. The event takes the last bit.
    bits = (time.double() - shortest).abs_().view(torch.int64)
    return bits.bitwise_or_(1).neg_().add_(event)


def likelihood_terms(hazard: Tensor, sets: RiskSets) -> tuple[Tensor, Tensor]:
    """From sorted (..., n) hazards: each patient's risk-set total, and their expected number of events."""
    total = torch.constant_pad_nd(hazard, (1, 0)).cumsum_(-1)
    at_risk = total.index_select(-1, sets.end)
    if sets.fraction is not None:
        at_risk.lerp_(total.index_select(-1, sets.start), sets.fraction)
    rate, jumps = sets.event / at_risk.clamp_min_(1e-300), total.zero_()
    if sets.fraction is not None:
        spared = rate * sets.fraction
        rate.sub_(spared)
        jumps.index_add_(-1, sets.start, spared)
    jumps.index_add_(-1, sets.end, rate)
    return at_risk, jumps[..., 1:].flip(-1).cumsum_(-1).flip(-1).mul_(hazard)


def _loss_in_logs(scores: Tensor, sets: RiskSets) -> Tensor:
    """The summed loss with no bound on the scores. It is slower, and autograd can differentiate it twice."""
    scores = scores.index_select(-1, sets.order).double()
    # A doubling scan, since the second derivative of torch.logcumsumexp is wrong where a patient is censored.
    log_total, reach = scores, 1
    while reach < scores.shape[-1]:
        joined = log_total[..., reach:].logaddexp(log_total[..., :-reach])
        log_total, reach = torch.cat([log_total[..., :reach], joined], -1), 2 * reach
    log_total = pad(log_total, (1, 0), value=-torch.inf)
    log_at_risk = log_total[..., sets.end]
    if sets.fraction is not None:
        tied_share = -(log_total[..., sets.start] - log_at_risk).expm1()
        log_at_risk = log_at_risk + (-sets.fraction * tied_share).log1p()
    return ((log_at_risk - scores) * sets.event).sum(-1)


class _Loss(torch.autograd.Function):
    """The loss with its gradient in closed form: expected minus observed events."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, sets: RiskSets, peak: float, count: float) -> Tensor:
        shifted = scores.index_select(-1, sets.order).double().sub_(peak)
        at_risk, expected = likelihood_terms(shifted.exp(), sets)
        ctx.save_for_backward(scores)
        ctx.sets, ctx.count, ctx.residual = sets, count, expected.sub_(sets.event).to(scores.dtype)
        return (at_risk.log_().sub_(shifted) @ sets.event / count).to(scores.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        (scores,) = ctx.saved_tensors
        if torch.is_grad_enabled():
            (gradient,) = torch.autograd.grad(
                _loss_in_logs(scores, ctx.sets).sum(), scores, create_graph=True
            )
        else:
            gradient = torch.empty_like(ctx.residual).index_copy_(-1, ctx.sets.order, ctx.residual)
        return gradient * (upstream / ctx.count).unsqueeze(-1), None, None, None


def cox_loss(
    scores: Tensor,
    time: Tensor,
    event: Tensor,
    *,
    ties: Ties = "efron",
    reduction: Literal["mean", "sum"] = "mean",
) -> Tensor:
    """Negative log partial likelihood of (..., n) log hazards, given (n,) follow-up. Returns (...).

    "mean" divides by the number of events. With no event the loss is 0, and so is its gradient.
    """
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction must be 'mean' or 'sum', not {reduction!r}.")
    if scores.shape[-1:] != time.shape:
        raise ValueError(f"scores of shape {scores.shape} need a last dimension like time's {time.shape}.")
    if not scores.numel():
        return scores.sum(-1)
    sets = risk_sets(time, event, ties)
    count = max(sets.event.sum().item(), 1.0) if reduction == "mean" else 1.0
    lowest, peak = (bound.item() for bound in scores.detach().aminmax())
    if peak - lowest < _WIDEST_SAFE_SPREAD:
        return _Loss.apply(scores, sets, peak, count)
    return (_loss_in_logs(scores, sets) / count).to(scores.dtype)


def martingale_residuals(scores: Tensor, time: Tensor, event: Tensor, include: Tensor) -> Tensor:
    """Observed minus expected events of (..., n) scores among the patients of `include`; 0 for the others."""
    sets = risk_sets(time, event, "breslow", include)
    hazard = ((scores.double() - scores.max()).exp() * include)[..., sets.order]
    residuals = sets.event - likelihood_terms(hazard, sets)[1]
    return residuals[..., sets.order.argsort()].to(scores.dtype)


def elastic_net_penalty(weights: Tensor, l1_ratio: float = 0.5, factors: Tensor | None = None) -> Tensor:
    """glmnet's penalty on (..., p) weights. A feature whose factor is 0 is not penalised."""
    each = l1_ratio * weights.abs() + (1 - l1_ratio) / 2 * weights.square()
    return (each if factors is None else each * factors).sum(-1)


def breslow_baseline(scores: Tensor, time: Tensor, event: Tensor) -> tuple[Tensor, Tensor]:
    """The (t,) distinct event times, rising, and the (..., t) cumulative hazard there at score 0."""
    sets = risk_sets(time, event, "breslow")
    log_at_risk = scores[..., sets.order].logcumsumexp(-1)[..., sets.end - 1].flip(-1)
    observed = sets.event.flip(0).bool()
    times, counts = time[sets.order].flip(0)[observed].unique_consecutive(return_counts=True)
    return times, (-log_at_risk[..., observed]).exp().cumsum(-1)[..., counts.cumsum(0) - 1]
