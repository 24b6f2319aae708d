"""The linear Cox models that CoxRisk combines, each fitted on every fold and on all patients at once."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from stratify.data.clinical.survival import Survival
from stratify.functional.blocks import Columns
from stratify.functional.correlation import principal_axes
from stratify.functional.cox import cox_loss, martingale_residuals
from stratify.functional.cox_path import cox_path, penalty_grid
from stratify.nn.risk import OmicCox

N_COMPONENTS = 40
N_SCREENED = 100
# Prior variances of an omic's log hazard: from almost no signal to more than cohorts are known to have.
PRIOR_VARIANCES = (0.03, 0.1, 0.3, 1.0, 3.0)
# Deviances are noisy in small cohorts, so penalties are averaged, with weights exp(-deviance / temperature).
RIDGE_TEMPERATURE = 10.0
SPARSE_TEMPERATURE = 2.0
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Folds:
    """Follow-up, and (f + 1, n) training masks: one for each fold, then one with every patient."""

    survival: Survival
    training: Tensor

    def among(self, present: Tensor) -> "Folds":
        return Folds(self.survival.select(present), self.training[:, present])

    def out_of_fold(self, scores: Tensor) -> Tensor:
        """From (f + 1, ..., n) scores, each patient's under the model that did not see them."""
        unseen = ~self.training.view(len(scores), *[1] * (scores.ndim - 2), -1)
        return (scores * unseen).sum(0)

    def candidate_shares(self, scores: Tensor, temperature: float) -> Tensor:
        """(k,) weights of the candidates behind (f + 1, k, n) scores, by their held-out deviance."""
        deviance = scores.new_zeros(scores.shape[1])
        for of_fold, rows in zip(scores[:-1], self.training[:-1], strict=True):
            deviance += _deviance(of_fold, self.survival)
            deviance -= _deviance(of_fold[:, rows], self.survival.select(rows))
        return (-deviance / temperature).softmax(0)


def _deviance(scores: Tensor, survival: Survival) -> Tensor:
    return 2 * cox_loss(scores, survival.time, survival.event, reduction="sum", strata=survival.strata)


class Member(NamedTuple):
    weights: Tensor  # (p,) of the features, from all patients
    scores: Tensor  # (n,) out of fold
    penalty: float  # that it was fitted at, on average


def fit_scale(member: OmicCox, omic: Columns, present: Tensor, strata: Tensor | None) -> Tensor:
    """Learn the scale of (n, p) values; return them scaled, and centred in any strata. Absent patients get zeros.

    Dividing by a feature's deviation plus the median one evens features out, yet keeps the flat ones small.
    """
    count = present.sum().clamp_min(1)
    values = omic.join(lambda block, _: block)  # a copy
    member.centre = values.sum(0) / count
    values.sub_(member.centre).mul_(present[:, None])
    deviation = torch.linalg.vector_norm(values, dim=0) / count.sqrt()
    member.factor = (
        (deviation + deviation.median()).reciprocal().where(deviation > 1e-6 * member.centre.abs(), 0)
    )
    member.deviation = deviation * member.factor
    return within_strata(values.mul_(member.factor), strata, present)


def within_strata(values: Tensor, strata: Tensor | None, present: Tensor | bool = True) -> Tensor:
    """(n, p) values without the means of the strata, which say nothing about who in one fares worse."""
    if strata is None:
        return values
    members = (strata.unique()[:, None] == strata).to(values) * present
    return values - members.T @ (members / members.sum(1, keepdim=True).clamp_min(1) @ values)


def spread(scores: Tensor, present: Tensor) -> float:
    """The standard deviation of (n,) centred scores, which are 0 for absent patients."""
    return float(scores.norm() / present.sum().clamp_min(1).sqrt())


def associations(x: Columns, residuals: Tensor, training: Tensor) -> Tensor:
    """(f + 1, p) score-test statistics of (n, p) centred features, each from one training set alone."""
    shares, residuals = normalize(training.to(x.source.dtype), p=1), normalize(residuals).to(x.source.dtype)

    def statistics(block: Tensor, _: slice) -> Tensor:
        squares = block.square()
        variances = shares @ squares - (shares @ block).square()
        return (residuals @ block * variances.rsqrt()).where(variances > 1e-5 * squares.mean(0), 0)

    return x.join(statistics)


def ridge_member(x: Columns, folds: Folds, generator: torch.Generator) -> Member:
    """Ridge Cox on one omic, whose features count by their association with survival.

    The ridge is solved in the span of the leading components and of the likelihood's gradient.
    """
    time, event, strata = folds.survival.time, folds.survival.event, folds.survival.strata
    residuals = martingale_residuals(torch.zeros_like(time), time, event, folds.training, strata)
    relevance = associations(x, residuals, folds.training).abs()
    by_fold = []
    for rows, scale, residual in zip(folds.training, relevance, residuals.to(relevance), strict=True):
        basis = relevance.new_empty(0)  # frees the fold before's: only the last is needed
        basis = _basis(x.of_rows(rows.nonzero()[:, 0]), scale, residual[rows], generator)
        by_fold.append(x.row_products(basis).T)
    components = torch.stack(by_fold)
    precisions = 1 / components.new_tensor(PRIOR_VARIANCES)
    penalties = precisions / folds.training.sum(1, keepdim=True).clamp_min(1)
    path = cox_path(
        components,
        time,
        event,
        penalties,
        l1_ratio=0,
        include=folds.training,
        strata=strata,
        tolerance=TOLERANCE,
    )
    scores = path @ components.mT
    shares = folds.candidate_shares(scores, RIDGE_TEMPERATURE)
    penalty = float((shares @ penalties[-1].log()).exp())
    return Member(shares @ path[-1] @ basis, folds.out_of_fold(shares @ scores), penalty)


def _basis(x: Columns, relevance: Tensor, residuals: Tensor, generator: torch.Generator) -> Tensor:
    """(N_COMPONENTS + 1, p) weights that give the components and the rest of the gradient, or are zero."""
    means = x.join(lambda block, _: block.mean(0))
    weighted = x.map(lambda block, part: (block - means[part]).mul_(relevance[part])).for_many_passes()
    if not any(block.any() for block, _ in weighted):
        return relevance.new_zeros(N_COMPONENTS + 1, x.width)
    axes = principal_axes(weighted, N_COMPONENTS, generator=generator).T
    gradient = normalize(weighted.combine(residuals), dim=0)
    basis = pad(axes, (0, 0, 0, N_COMPONENTS + 1 - len(axes)))
    basis[len(axes)] = normalize(gradient - axes @ gradient @ axes, dim=0, eps=0.01)
    return basis.mul_(relevance * len(residuals) ** 0.5 / weighted.row_products(basis).norm())


def sparse_member(omics: list[Tensor], clinical: Tensor, folds: Folds) -> Member:
    """Elastic net on the standardised features, of any omic, that add most to the (n,) clinical score.

    Returns weights for the omics side by side. The clinical score is refitted with them, unpenalised.
    """
    follow_up, strata = (folds.survival.time, folds.survival.event), folds.survival.strata
    residuals = martingale_residuals(clinical, *follow_up, folds.training, strata)
    strength = torch.cat([associations(Columns(x), residuals, folds.training).abs() for x in omics], 1)
    chosen = strength.topk(min(N_SCREENED, strength.shape[1])).indices
    screened, first = omics[0].new_zeros(*chosen.shape, len(clinical)), 0
    for x in omics:
        own = (chosen >= first) & (chosen < first + x.shape[1])
        screened[own] = x.T[chosen[own] - first]
        first += x.shape[1]
    scale = screened.std(-1).clamp_min(1e-12).reciprocal().where(strength.gather(1, chosen) > 0, 0)
    design = torch.cat(
        [(screened * scale[..., None]).mT, clinical[:, None].to(scale).expand(len(chosen), -1, 1)], 2
    )
    factors = pad(torch.ones_like(scale[0]), (0, 1))
    penalties = penalty_grid(
        design[-1], *follow_up, n_penalties=8, smallest=0.1, factors=factors, strata=strata
    )
    path = cox_path(
        design,
        *follow_up,
        penalties,
        factors=factors,
        include=folds.training,
        strata=strata,
        tolerance=TOLERANCE,
    )
    shares = folds.candidate_shares(path @ design.mT, SPARSE_TEMPERATURE)
    of_screened = (shares @ path)[:, :-1] * scale
    weights = torch.zeros_like(strength[-1]).scatter_(0, chosen[-1], of_screened[-1])
    scores = folds.out_of_fold((of_screened[:, None] @ screened)[:, 0])
    return Member(weights, scores, float((shares @ penalties.log()).exp()))
