"""Harrell's concordance index, and each patient's share of its sampling error."""

import torch
from torch import Tensor

_PAIRS_PER_BLOCK = 1 << 21


def concordant_pairs(
    risk: Tensor, time: Tensor, event: Tensor, strata: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Per patient: the (..., n) pairs that `risk` orders rightly (a tie is half), of (n,) comparable ones.

    A pair is comparable when one patient has an event while the other is known to be free of it: followed
    for longer, or censored at that same time, and of the same number in the (n,) `strata`. Memory is linear in n.
    """
    event = event.bool()
    concordant = torch.zeros_like(risk, dtype=torch.float64)
    comparable = torch.zeros_like(time, dtype=torch.float64)
    for first in event.nonzero()[:, 0].split(max(1, _PAIRS_PER_BLOCK // max(1, risk.numel()))):
        when, own = time[first, None], risk[..., first, None]
        outlived = ((time > when) | ((time == when) & ~event)).float()
        if strata is not None:
            outlived *= strata == strata[first, None]
        credit = ((own > risk[..., None, :]).float() + (own >= risk[..., None, :])) * outlived
        concordant += credit.sum(-2) / 2
        concordant[..., first] += credit.sum(-1) / 2
        comparable += outlived.sum(0)
        comparable[first] += outlived.sum(1)
    return concordant, comparable


def concordance_index(risk: Tensor, time: Tensor, event: Tensor, strata: Tensor | None = None) -> Tensor:
    """Harrell's C of (..., n) risks, where higher means an earlier event. NaN if no pair is comparable."""
    concordant, comparable = concordant_pairs(risk, time, event, strata)
    index = concordant.sum(-1) / comparable.sum()
    return index.masked_fill(risk.isnan().any(-1), torch.nan)


def concordance_influence(concordant: Tensor, comparable: Tensor) -> tuple[Tensor, Tensor]:
    """From `concordant_pairs`: C, and (..., n) influences whose norm is its standard error.

    The norm of the difference of two models' influences is the standard error of their difference in C.
    """
    index = concordant.sum(-1) / comparable.sum()
    return index, 2 * (concordant - index[..., None] * comparable) / comparable.sum()
