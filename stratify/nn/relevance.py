"""Which features and omics matter, estimated in closed form.

Where factors private to an omic dominate its distances, its graph holds no trace of the subtypes, and no
gradient through the fusion points towards them. These estimates give training a start from which one does.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from stratify.functional.blocks import Columns
from stratify.functional.distances import row_products, unit_rows
from stratify.functional.eigen import eigh
from stratify.functional.graphs import other_omics, reciprocal, sum_to_one

# For each round, how many principal components predict, as shares of the number of patients. Few detect
# weaker agreement, but in the first round the shared components may rank below many private ones.
_DEPTHS = ((0.2, 0.5), (0.2,), (0.2,))
_MOST_PATIENTS = 200  # a larger cohort gets as many components as one of this size
_CHANCE = 2.5  # z-scores up to here count as no agreement
_FLOOR = 0.01  # the least weight, which is above 0 so that training can raise it again
# An omic's features are reweighted in full when its variance agrees a fifth as well as its best tenth of
# features does, and not at all from three tenths up.
_PRIVATE, _SHARED = 0.2, 0.3
# An omic has its full weight from this many features, or from this share of the widest omic's.
_WIDE, _WIDE_SHARE = 200, 0.25


class Relevance(NamedTuple):
    features: list[Tensor]  # (p,) weights for each omic
    omics: Tensor  # (V,) weights, at most 1
    selectivity: Tensor  # (V,) in 0..1: how far an omic was narrowed down to some of its features

    @classmethod
    def equal(cls, values: list[Tensor]) -> "Relevance":
        ones = values[0].new_ones(len(values))
        return cls([x.new_ones(x.shape[1]) for x in values], ones, 0 * ones)


@torch.no_grad()
def agreement_relevance(
    values: list[Tensor], present: Tensor, rows: Tensor | None = None
) -> Relevance | None:
    """Weigh the features of (n, p) omics by how well the other omics predict them in a left-out patient.

    `present` is (n, V), and `rows` may choose a sample. None means that no omic predicts another beyond chance.
    """
    if len(values) < 2:
        return None
    sampled = [Columns(x) if rows is None else Columns(x).of_rows(rows) for x in values]
    present = present if rows is None else present[rows]
    columns, spreads = zip(*map(_unit_columns, sampled, present.T), strict=True)
    gates, omics, _ = Relevance.equal(values)
    # The features found in one round are the predictors of the next.
    for depths in _DEPTHS:
        smoothers = torch.stack([_smoother(x, gate, depths) for x, gate in zip(columns, gates, strict=True)])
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
        if omics.min() == 1 and selectivity.max() == 0:  # the usual case: all omics agree as they are
            break

    # Dividing by the spread keeps a feature of high variance that agrees by chance from dominating.
    features = [
        (gate * reciprocal(s)) ** power for gate, s, power in zip(gates, spreads, selectivity, strict=True)
    ]
    return Relevance(features, omics, selectivity)


def width_weights(values: list[Tensor]) -> Tensor:
    """(V,) weights, at most 1, that keep the sharp groups of a few features from outvoting a wide omic."""
    widths = values[0].new_tensor([x.shape[1] for x in values])
    enough = (_WIDE_SHARE * widths.max()).clamp(max=_WIDE)
    return (widths.log1p() / enough.log1p()).clamp(max=1).square()


@torch.no_grad()
def outcome_relevance(values: Tensor, residuals: Tensor) -> Tensor:
    """Weights (1 + z^2)^0.75 for (n, p) features whose correlations with (n, c) residuals have a mean square z^2."""
    columns, _ = _unit_columns(Columns(values), torch.ones_like(residuals[:, 0]))
    squares = columns.join(lambda block, _: (unit_rows(residuals.T.to(block)) @ block).square().mean(0))
    return (1 + len(values) * squares) ** 0.75


def _unit_columns(values: Columns, present: Tensor) -> tuple[Columns, Tensor]:
    """Centred columns of length 1, zero in absent rows, and their (p,) lengths before."""
    there = present.to(values.source.dtype)
    centred = values.map(lambda block, _: (block - sum_to_one(there) @ block).mul_(there.unsqueeze(1)))
    lengths, before = (x.join(lambda block, _: block.square().sum(0)).sqrt() for x in (centred, values))
    lengths = lengths * (lengths > 1e-5 * before)  # a constant column is left with rounding errors
    return centred.times(reciprocal(lengths)), lengths


def _smoother(columns: Columns, gates: Tensor, depths: tuple[float, ...]) -> Tensor:
    """The (n, n) matrix that regresses on the gated columns' leading components, each patient on the others only.

    Every component well above the noise counts alike, so that a weak shared one is not lost beside a strong
    private one.
    """
    products = columns.times(gates).gram()
    counts = [math.ceil(depth * min(len(products), _MOST_PATIENTS)) for depth in depths]
    values, vectors = (part[..., -max(counts) :] for part in eigh(products))
    noise = torch.stack([values[-count] for count in counts]).maximum(1e-3 * values[-1]).clamp_min(1e-20)
    shrinkage = (1 - noise[:, None] / values.maximum(noise[:, None])).mean(0)
    smoother = (vectors * shrinkage) @ vectors.T
    return smoother.fill_diagonal_(0)


def _prediction_z(smoother: Tensor, columns: Columns, present: Tensor) -> Tensor:
    """(p,) covariances of unit columns with their predictions, in standard deviations under independence."""
    there = present.to(smoother.dtype)
    deviation = (2 * there @ smoother.square() @ there).sqrt() / there.sum().clamp_min(1)
    covariances = columns.join(
        lambda block, _: row_products(turned := block.T.contiguous(), smoother).mul_(turned).sum(1)
    )
    return covariances * reciprocal(deviation)
