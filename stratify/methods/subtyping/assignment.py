"""Subtypes for all patients of a large cohort, from a clustering of its landmarks."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.functional.graphs import TINY
from stratify.functional.scores import indicators
from stratify.methods.subtype_model import apply_predictor
from stratify.methods.subtyping.clustering import Clustering
from stratify.nn.view import View, fit_views
from stratify.nn.vote import PSEUDOCOUNT, NeighbourVote, linear_discriminant

_BLOCK_PATIENTS = 128  # handled at once; more would fall out of a CPU's cache
_MAX_ROUNDS = 10
_SETTLED = 1e-3  # the share of patients who may still move
# Divides the centroids' evidence. Below it, real subtypes that are not round lose their borders.
_TEMPERATURE = 2.0
_CLEAR_VOTE = 2 / 3  # no centroid overrules it, or a small subtype would eat into a large, drawn-out one


@torch.no_grad()
def labels_of_all(
    found: Clustering, landmarks: Prepared, rows: Tensor, prepared: Prepared
) -> dict[int, Tensor]:
    """All patients' labels at each K, from a clustering of the `landmarks` at `rows`.

    Their neighbours among the landmarks vote, at every K at once, unless the method has an assigner. The
    subtypes are then refined on all patients.
    """
    if len(rows) == len(prepared.patients):
        return {k: labels[rows.argsort()] for k, labels in found.labels.items()}

    shares, views = {}, found.views
    if found.assigner is not None and found.k is not None:
        shares[found.k] = apply_predictor(found.assigner.eval(), prepared, found.k)[1].exp()
    if others := sorted(found.labels.keys() - shares.keys()):
        views = views or fit_views(list(landmarks.omics.values()), landmarks.present)
        labels = torch.stack([found.labels[k] for k in others])
        vote = NeighbourVote.of(views, labels, found.view_weights).eval()
        parts = (values.split(_BLOCK_PATIENTS) for values in (prepared.present, *prepared.omics.values()))
        votes = torch.cat([vote.poll(omics, present) for present, *omics in zip(*parts, strict=True)], -2)
        shares |= zip(others, votes, strict=True)

    omics = list(prepared.omics.values())
    if views is None:
        modules = [
            View().fit(*omic) for omic in zip(landmarks.omics.values(), landmarks.present.T, strict=True)
        ]
    readers = enumerate(modules) if views is None else zip(views.omics, views.modules, strict=True)
    sources = [_Source(module, omics[omic], prepared.present[:, omic, None]) for omic, module in readers]
    weights = omics[0].new_ones(len(sources)) if found.view_weights is None else found.view_weights
    refined = {}
    for k, labels in found.labels.items():
        start = labels.new_full((len(prepared.patients),), -1).index_put((rows,), labels)
        refined[k] = _refined(start, shares[k][:, :k].to(omics[0]), sources, weights / weights.max())
    return refined


class _Source(NamedTuple):
    """One view of all patients."""

    view: nn.Module
    values: Tensor  # (n, p)
    has: Tensor  # (n, 1)

    def points(self, marks: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The rows that (n,) `marks` choose, a block at a time, with their points."""
        rows = marks.nonzero()[:, 0]
        for start in range(0, len(rows), _BLOCK_PATIENTS):
            block = rows[start : start + _BLOCK_PATIENTS]
            yield block, self.view(self.values.index_select(0, block)).to(self.values.dtype)


def _refined(labels: Tensor, shares: Tensor, sources: list[_Source], weights: Tensor) -> Tensor:
    """Relabel everyone, until few move, by the (n, K) shares of the vote and by the subtypes' centroids.

    A clear vote decides. Where subtypes barely differ it is split, and the centroids decide, which gain from
    each patient who joins them. The (n,) labels to start from are -1 but for the landmarks.
    """
    prior = torch.where(shares > _CLEAR_VOTE, torch.inf, (shares + PSEUDOCOUNT).log())
    counted, sums = torch.zeros_like(prior), [prior.new_zeros(()) for _ in sources]
    for _ in range(_MAX_ROUNDS):
        members, scores = indicators(labels, prior.shape[1], prior.dtype), prior.repeat(2, 1, 1)
        changes, counted = members - counted, members
        for index, (source, weight) in enumerate(zip(sources, weights, strict=True)):
            for block, points in source.points((changes * source.has).any(1)):
                sums[index] = sums[index] + changes[block].T @ points
            if sums[index].ndim:
                scores += weight / _TEMPERATURE * _evidence(source, sums[index], members * source.has)
        calls = scores.masked_fill_(~members.any(0), -torch.inf).argmax(-1)
        # A subtype that would vanish keeps its patients.
        previous = labels
        labels, final = (
            torch.where((previous < 0) | torch.isin(previous, new), new, previous) for new in calls
        )
        if (labels != previous).float().mean() < _SETTLED:
            break
    return final


def _evidence(source: _Source, sums: Tensor, members: Tensor) -> Tensor:
    """(2, n, K) log-likelihoods, by a linear discriminant of each point's products with the centroids.

    The first leave a patient out of its own centroid, which would hold on to it. The second do not, and so are
    the same for identical patients.
    """
    products, own = torch.zeros_like(members), torch.zeros_like(members)
    for block, points in source.points(source.has[:, 0]):
        products[block], own[block] = points @ sums.T, members[block] * points.square().sum(1, keepdim=True)
    sizes = members.sum(0)
    both = torch.stack([(products - own) / (sizes - members).clamp_min(1), products / sizes.clamp_min(1)])
    both /= both.abs().mean().clamp_min(TINY)
    slopes, intercepts = linear_discriminant(both[0], members)
    return (both @ slopes + intercepts) * source.has
