"""Scores of clusterings."""

import torch
from torch import Tensor


def indicators(labels: Tensor, n_clusters: int | None = None, dtype: torch.dtype = torch.float32) -> Tensor:
    """One-hot (..., n, K) form of (..., n) labels. A negative label gives a row of zeros."""
    count = int(labels.max()) + 1 if n_clusters is None else n_clusters
    return (labels.unsqueeze(-1) == torch.arange(count, device=labels.device)).to(dtype)


def adjusted_rand_index(a: Tensor, b: Tensor) -> Tensor:
    """ARI, in float64, between (..., n) labels counted from 0, whose batch dimensions broadcast.

    A patient with a negative label on either side is left out.
    """
    table = torch.einsum("...ni,...nj->...ij", indicators(a), indicators(b)).double()

    def pairs(counts: Tensor) -> Tensor:
        return counts * (counts - 1) / 2

    both = pairs(table).sum((-1, -2))
    in_a, in_b = pairs(table.sum(-1)).sum(-1), pairs(table.sum(-2)).sum(-1)
    expected = in_a * in_b / pairs(table.sum((-1, -2))).clamp_min(1)
    room = (in_a + in_b) / 2 - expected
    return torch.where(room > 0, (both - expected) / room, 1)


def silhouette_samples(distances: Tensor, labels: Tensor) -> Tensor:
    """Each patient's silhouette (..., n) from (..., n, n) distances; 0 for a patient alone in its cluster."""
    members = indicators(labels, dtype=distances.dtype)
    sizes = members.sum(-2, keepdim=True)
    totals = distances @ members
    companions = (members * sizes).sum(-1) - 1
    within = (totals * members).sum(-1) / companions.clamp_min(1)
    between = torch.where((members == 0) & (sizes > 0), totals / sizes, torch.inf).amin(-1)
    scores = ((between - within) / torch.maximum(within, between)).nan_to_num(0)
    return torch.where(companions > 0, scores, 0)
