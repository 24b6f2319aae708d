"""k-means with every problem and every restart in one batch."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.functional.distances import row_products

_CANDIDATES = 3  # greedy k-means++ keeps the best of this many draws
_STEPS_PER_CHECK = 3  # a check makes the host wait for the device
_FAR = 1e30


class KMeansResult(NamedTuple):
    labels: Tensor  # (..., n)
    centroids: Tensor  # (..., K, d), zero beyond a problem's own K
    inertia: Tensor  # (...)


def active_clusters(n_clusters: int | Tensor, device: torch.device) -> Tensor:
    """(..., K) mask of the clusters that each problem has, where K is the largest number asked for."""
    counts = torch.as_tensor(n_clusters, device="cpu")
    return (torch.arange(int(counts.max()), device="cpu") < counts.unsqueeze(-1)).to(device)


@torch.no_grad()
def kmeans(
    points: Tensor,
    n_clusters: int | Tensor,
    *,
    generator: torch.Generator,
    n_starts: int = 10,
    max_steps: int = 99,
    weights: Tensor | None = None,
    start: Tensor | None = None,
) -> KMeansResult:
    """Cluster (..., n, d) points by Lloyd's algorithm from greedy k-means++ starts, and keep the best start.

    `n_clusters` may be a tensor that broadcasts with the batch. Points of (..., n) weight 0 get a label but
    move no centroid. (..., K, d) `start` centroids replace the random starts. All problems share their random
    draws, so a result does not depend on what else is in the batch.
    """
    active = active_clusters(n_clusters, points.device)
    weights = points.new_ones(points.shape[-2]) if weights is None else weights
    batch = np.broadcast_shapes(points.shape[:-2], active.shape[:-1], weights.shape[:-1])
    (n, d), k = points.shape[-2:], active.shape[-1]
    active = active.expand(*batch, k).reshape(-1, 1, k)
    # Problems that share their points, as resamples and values of K may, keep one copy of them.
    is_shared = points.shape[:-2].numel() == 1
    points = points.to(torch.promote_types(points.dtype, torch.float32))
    points = (points if is_shared else points.expand(*batch, n, d)).reshape(-1, n, d)
    weights = weights.to(points.dtype).expand(*batch, n).reshape(-1, 1, n)

    with torch.autocast(points.device.type, enabled=False):
        masses = weights.sum(0, keepdim=True) if is_shared else weights
        centre = masses @ points / masses.sum(-1, keepdim=True).clamp_min(1e-30)
        points = points - centre
        # With these two extra coordinates, one product gives all squared distances.
        lifted = torch.cat([pad(points, (0, 1), value=1), points.square().sum(-1, keepdim=True)], -1)
        lifted = lifted.mT.contiguous()
        if start is None:
            centroids = _plus_plus(points, lifted, weights, k, n_starts, generator)
        else:
            centroids = (start.expand(*batch, k, d).reshape(-1, k, d) - centre).unsqueeze(1)
        centroids = _lloyd(centroids, lifted, weights, active, max_steps)

        distances = _distances(centroids, lifted, active)
        inertia, best = (distances.amin(2).clamp_min_(0) * weights).sum(-1).min(1)
    problems = torch.arange(len(best), device=points.device)
    labels = distances[problems, best].min(1).indices
    centroids = (centroids[problems, best] + centre) * active.mT
    return KMeansResult(labels.reshape(*batch, n), centroids.reshape(*batch, k, d), inertia.reshape(batch))


def _distances(centroids: Tensor, lifted: Tensor, active: Tensor | None = None) -> Tensor:
    """(B, S, K, n) squared distances from (B, S, K, d) centroids to the points."""
    norms = centroids.square().sum(-1, keepdim=True)
    if active is not None:
        norms = torch.where(active.unsqueeze(-1), norms, _FAR)
    rows = torch.cat([-2 * centroids, norms, torch.ones_like(norms)], -1)
    return _times(rows, lifted)


def _times(rows: Tensor, matrices: Tensor) -> Tensor:
    """(B, S, K, c) rows times (B, c, m) matrices, or times one that all share."""
    if len(matrices) == 1:
        return row_products(rows.flatten(0, 2), matrices[0].T).unflatten(0, rows.shape[:3])
    return torch.bmm(rows.flatten(1, 2), matrices).unflatten(1, rows.shape[1:3])


def _plus_plus(
    points: Tensor, lifted: Tensor, weights: Tensor, k: int, n_starts: int, generator: torch.Generator
) -> Tensor:
    size, n = len(weights), points.shape[1]
    points = points.expand(size, -1, -1)
    # One draw from the caller's generator, so that what follows does not depend on k.
    own = torch.Generator().manual_seed(int(torch.randint(2**62, (), generator=generator, device="cpu")))
    draws = torch.rand(k, n_starts, _CANDIDATES, generator=own, device="cpu").to(points)
    problems = torch.arange(size, device=points.device)[:, None]
    starts = torch.arange(n_starts, device=points.device)
    chosen, closest = [], None
    for draw in draws:
        mass = (weights.expand(-1, n_starts, -1) if closest is None else closest).cumsum(-1)
        targets = (draw[:, :1] if closest is None else draw) * mass[..., -1:]
        picks = torch.searchsorted(mass, targets, right=True).clamp_max_(n - 1)
        candidates = points[problems.unsqueeze(-1), picks]
        costs = _distances(candidates, lifted).clamp_min_(0).mul_(weights.unsqueeze(1))
        if closest is not None:
            torch.minimum(costs, closest.unsqueeze(2), out=costs)
        best = costs.sum(-1).argmin(-1)
        chosen.append(candidates[problems, starts, best])
        closest = costs[problems, starts, best]
    return torch.stack(chosen, 2)


def _lloyd(centroids: Tensor, lifted: Tensor, weights: Tensor, active: Tensor, max_steps: int) -> Tensor:
    """Iterate, setting starts and problems aside as they converge."""
    result = torch.empty_like(centroids)
    pending, starts = (torch.arange(size, device=centroids.device) for size in centroids.shape[:2])
    starts = starts.expand(len(pending), -1)
    is_shared = len(lifted) < len(pending)
    weighted = (lifted[:, :-1] if is_shared else lifted[:, :-1] * weights).mT
    for _ in range(-(-max_steps // _STEPS_PER_CHECK)):
        for _ in range(_STEPS_PER_CHECK):
            distances = _distances(centroids, lifted, active)
            nearest = distances.amin(2, keepdim=True)
            members = distances.eq_(nearest)  # several times faster than argmin
            totals = _times(members.mul_(weights.unsqueeze(1)) if is_shared else members, weighted)
            sizes = totals[..., -1:]
            previous, centroids = centroids, torch.where(sizes > 0, totals[..., :-1] / sizes, centroids)
        empty = (sizes.squeeze(-1) == 0) & active
        if empty.any():
            farthest = (nearest.squeeze(2) * weights).argmax(-1)
            refill = lifted[:, :-2].mT.take_along_dim(farthest.unsqueeze(-1), 1).unsqueeze(2)
            first_empty = empty & (empty.cumsum(-1) == 1)
            centroids = torch.where(first_empty.unsqueeze(-1), refill, centroids)
        result[pending[:, None], starts] = centroids
        is_moving = (centroids != previous).flatten(2).any(2)
        counts = is_moving.sum(1)
        if (most := int(counts.max())) == 0:
            break
        if most < starts.shape[1]:
            kept = is_moving.argsort(dim=1, descending=True, stable=True)[:, :most]
            starts, centroids = starts.gather(1, kept), centroids.take_along_dim(kept[..., None, None], 1)
        if len(moving := counts.nonzero()[:, 0]) < len(pending):
            pending, starts, centroids, weights, active = (
                tensor[moving] for tensor in (pending, starts, centroids, weights, active)
            )
            lifted, weighted = (lifted, weighted) if is_shared else (lifted[moving], weighted[moving])
    return result
