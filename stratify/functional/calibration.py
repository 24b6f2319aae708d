"""Turning held-out scores into probabilities."""

import torch
from torch import Tensor

_STEPS = 30
_LEAST = 1e-3  # a source without signal still ranks the classes
# Half a patient counts as misjudged by the usual margin, which keeps the weights finite if no real one is.
_DOUBT = 0.5


def calibrated_weights(scores: Tensor, members: Tensor, pull: float) -> Tensor:
    """(V,) positive weights, whose sum of the (V, n, K) scores gives the log-odds of the (n, K) memberships.

    `pull` is the penalty on each weight's relative distance from the best weight for all together.
    """
    rows, dtype = members.any(1), scores.dtype
    if members.shape[1] < 2 or not rows.any():
        return scores.new_ones(len(scores))
    scores, members = scores[:, rows].double(), members[rows].double()
    total = scores.sum(0, keepdim=True)
    margin = (total.amax(-1) - total.mean(-1)).mean().clamp_min(1e-12)
    shared = _fit(total / margin, members, total.new_zeros(1), _DOUBT, 0) / margin
    return (shared * _fit(shared * scores, members, total.new_ones(len(scores)), 0, pull)).to(dtype)


def _fit(scores: Tensor, members: Tensor, weights: Tensor, slope: float, pull: float) -> Tensor:
    """Projected Newton steps on the cross-entropy + slope * weight + pull / 2 * (weight - 1)^2."""
    lengths = 0.25 ** torch.arange(4, device=scores.device)[:, None]
    for _ in range(_STEPS):
        chances = torch.tensordot(weights, scores, 1).softmax(-1)
        gradient = scores.flatten(1) @ (chances - members).flatten() + slope + pull * (weights - 1)
        free = (weights > _LEAST) | (gradient < 0)
        spread = (scores - (scores * chances).sum(-1, keepdim=True)).mul_(chances.sqrt()).flatten(1)
        hessian = spread @ spread.T * free * free[:, None]
        hessian.diagonal().add_(pull + 1e-9)
        step = torch.linalg.solve_ex(hessian, gradient * free).result
        tried = (weights - lengths * step).clamp_min(_LEAST)
        losses = -(torch.tensordot(tried, scores, 1).log_softmax(-1) * members).sum((1, 2))
        weights = tried[(losses + (slope * tried + pull / 2 * (tried - 1) ** 2).sum(1)).argmin()]
        if (step.abs() < 1e-3 * weights).all():
            break
    return weights
