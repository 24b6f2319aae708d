"""Which features and omics matter, estimated in closed form.

Where factors private to an omic dominate its distances, its graph holds no trace of the subtypes, and no
gradient through the fusion points towards them. These estimates give training a start from which one does.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from stratify.functional.distances import gram
from stratify.functional.graphs import other_omics, reciprocal, sum_to_one

_ROUNDS = 3
_CHANCE = 2.5  # z-scores up to here count as no agreement
_FLOOR = 0.01  # nothing is dropped for good: training can raise a weight again
# An omic's features are reweighted in full when its variance agrees a fifth as well as its best tenth of
# features does, and not at all from three tenths up.
_PRIVATE, _SHARED = 0.2, 0.3


class Relevance(NamedTuple):
    features: list[Tensor]  # (p,) weights for each omic
    omics: Tensor  # (V,) weights, at most 1
    selectivity: Tensor  # (V,) in 0..1: how far an omic was narrowed down to some of its features

    @classmethod
    def equal(cls, values: list[Tensor]) -> "Relevance":
        ones = values[0].new_ones(len(values))
        return cls([x.new_ones(x.shape[1]) for x in values], ones, 0 * ones)

    def combined(self, other: "Relevance", power: float) -> "Relevance":
        """These weights times the other's, raised to `power`."""
        features = [own * theirs**power for own, theirs in zip(self.features, other.features, strict=True)]
        omics = self.omics * other.omics**power
        return Relevance(features, omics / omics.max(), self.selectivity.maximum(power * other.selectivity))


@torch.no_grad()
def agreement_relevance(values: list[Tensor], present: Tensor) -> Relevance | None:
    """Weigh the features of (n, p) omics by how well the other omics predict them in a left-out patient.

    `present` is (n, V). None means that no omic predicts another better than chance does.
    """
    if len(values) < 2:
        return None
    columns, spreads = zip(*map(_unit_columns, values, present.T), strict=True)
    gates, omics, _ = Relevance.equal(values)
    # The features found in one round are the predictors of the next.
    for _ in range(_ROUNDS):
        smoothers = torch.stack([_smoother(x * gate) for x, gate in zip(columns, gates, strict=True)])
        others = torch.tensordot(sum_to_one(other_omics(omics)), smoothers, 1)
        scores = list(map(_prediction_z, others, columns, present.T))
        best = torch.stack([z.topk(math.ceil(len(z) / 10)).values.mean() for z in scores])
        if best.max() <= _CHANCE + 0.5:
            return None
        excess = (best - _CHANCE).clamp_min(0.5)
        gates = [((z - _CHANCE) / top).clamp(_FLOOR, 1) for z, top in zip(scores, excess, strict=True)]
        omics = (3 * (excess - 0.5) / (excess.max() - 0.5)).clamp(_FLOOR, 1)

    typical = torch.stack([sum_to_one(s.square()) @ z for s, z in zip(spreads, scores, strict=True)])
    selectivity = ((_SHARED - typical / best.clamp_min(_CHANCE)) / (_SHARED - _PRIVATE)).clamp(0, 1)
    # Dividing by the spread keeps a loud feature that agrees by chance from drowning the rest.
    features = [
        (gate * reciprocal(s)) ** power for gate, s, power in zip(gates, spreads, selectivity, strict=True)
    ]
    return Relevance(features, omics, selectivity)


@torch.no_grad()
def survival_scores(values: Tensor, present: Tensor, residuals: Tensor) -> Tensor:
    """(p,) z-scores of the association of (n, p) features with (n,) martingale residuals."""
    columns, _ = _unit_columns(values, present)
    residuals = residuals * present
    return residuals @ columns * (present.sum() * reciprocal(residuals.square().sum())).sqrt()


def survival_relevance(scores: list[Tensor]) -> Relevance:
    """Weights from each omic's (p,) `survival_scores`."""
    features = [z.abs().pow(1.5).clamp_min(_FLOOR) for z in scores]
    omics = torch.stack([z.square().mean() for z in scores]).clamp_min(_FLOOR)
    return Relevance(features, omics / omics.max(), 0 * omics)


def _unit_columns(values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Centred columns of length 1, zero in absent rows, and their (p,) lengths before."""
    there = present.to(values.dtype)
    centred = (values - sum_to_one(there) @ values).mul_(there.unsqueeze(1))
    lengths = torch.linalg.vector_norm(centred, dim=0)
    lengths = lengths * (lengths > 1e-5 * values.abs().amax(0) * there.sum().sqrt())  # else only rounding
    return centred.mul_(reciprocal(lengths)), lengths


def _smoother(points: Tensor) -> Tensor:
    """The (n, n) matrix that regresses on the points' leading components, each patient on the others only.

    Every component well above the noise counts alike, so that a weak shared one is not lost beside a strong
    private one.
    """
    count = min(max(len(points) // 5, 5), 40, len(points))
    # In float32, eigh can fail to converge when absent patients leave many rows of zeros.
    values, vectors = (
        part[..., -count:].to(points.dtype) for part in torch.linalg.eigh(gram(points).double())
    )
    noise = values[0].maximum(1e-3 * values[-1]).clamp_min(1e-20)
    smoother = (vectors * (1 - noise / values.clamp_min(noise))) @ vectors.T
    return smoother.fill_diagonal_(0)


def _prediction_z(smoother: Tensor, columns: Tensor, present: Tensor) -> Tensor:
    """(p,) covariances of unit columns with their predictions, in standard deviations under independence."""
    there = present.to(columns.dtype)
    deviation = (2 * there @ smoother.square() @ there).sqrt() / there.sum().clamp_min(1)
    return (smoother @ columns).mul_(columns).sum(0) * reciprocal(deviation)
