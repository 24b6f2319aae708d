"""Linear discriminant analysis for many features and few patients. docs/classifier.md gives the reasons."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stratify.functional import low_rank

RANK = 16
_FLOOR = 0.15  # shares of a feature's own variance, and of the omic's mean, that count as noise in any case
_POWER = 0.75  # of the F statistic, less the 1 that chance gives, in a feature's relevance
_RIDGE, _LEAST_RIDGE = 2.0, 0.02  # per relevant feature and patient; for the most relevant features
_CANDIDATES = 400
_REDUNDANCY_RIDGE = 3.0  # at 0, a second marker of the same pathway would count for nothing


class Gaussians(NamedTuple):
    """One omic's classes. They share the covariance diag(residuals + ridges) + factors @ factors.T."""

    means: Tensor  # (K, p)
    factors: Tensor  # (p, rank)
    residuals: Tensor  # (p,) the variance within classes that the factors leave
    ridges: Tensor  # (p,) large for a feature of little relevance, and infinite for one that is left out

    def linear(self) -> tuple[Tensor, Tensor]:
        """(p, K) slopes and (K,) intercepts of the log-likelihoods, up to a constant for each patient."""
        contrasts = (self.means - self.means.mean(0)).T
        slopes = low_rank.solve(self.residuals + self.ridges, self.factors, contrasts)
        return slopes, ((contrasts / 2 - self.means.T) * slopes).sum(0)

    def score_moments(self) -> tuple[Tensor, Tensor]:
        """The (K, K) mean log-likelihoods of each class's patients, by row, and their (K, K) covariance."""
        slopes, intercepts = self.linear()
        shared = self.factors.T @ slopes
        return self.means @ slopes + intercepts, (slopes.T * self.residuals) @ slopes + shared.T @ shared


class _Moments(NamedTuple):
    means: Tensor  # (K, p)
    deviations: Tensor  # (n, p) from the class means, over the root of the degrees of freedom
    within: Tensor  # (p,) variances
    noise: Tensor  # (p,) the same with their floor
    relevance: Tensor  # (p,)


def fit_gaussians(
    points: Sequence[Tensor], members: Tensor, priors: Sequence[Tensor], panel: int | None
) -> list[Gaussians]:
    """Fit (n, p) omics to (V, n, K) memberships, which are zero for the patients to leave out of an omic.

    The (p,) `priors` multiply the features' relevance. With `panel`, only that many features are used.
    """
    moments = list(map(_moments, points, members, priors))
    relevance = torch.cat([omic.relevance for omic in moments])
    if panel is not None:
        chosen = _choose(points, members, relevance, panel)
        relevance = torch.zeros_like(relevance).index_put_((chosen,), relevance[chosen])
    total = relevance.sum()
    ridge = (
        _RIDGE * total / members.amax(0).sum().clamp_min(1) + _LEAST_RIDGE * relevance.square().sum() / total
    )
    fitted = []
    for omic, weights in zip(moments, relevance.split([x.shape[1] for x in points]), strict=True):
        used = slice(None) if panel is None else weights > 0
        factors = weights.new_zeros(len(weights), RANK)
        factors[used] = low_rank.leading_factors(omic.deviations[:, used], RANK)
        residuals = (omic.within - factors.square().sum(1)).clamp_min(0)
        fitted.append(Gaussians(omic.means, factors, residuals, ridge * omic.noise / weights))
    return fitted


def _moments(points: Tensor, members: Tensor, prior: Tensor) -> _Moments:
    rows = members.any(1)
    points, members = points[rows], members[rows]
    sizes, n = members.sum(0)[:, None], max(len(members), 1)
    k = int(sizes.count_nonzero())
    sums = members.T @ points
    overall = sums.sum(0) / n
    means = torch.where(sizes > 0, sums / sizes, overall)
    deviations = points.addmm_(members, means, alpha=-1).div_(max(n - k, 1) ** 0.5)
    within, between = deviations.square().sum(0), (sizes * (means - overall).square()).sum(0)
    variances = within + between / n
    noise = within + _FLOOR * (variances + variances.mean()) + 1e-6
    relevance = (between / max(k - 1, 1) / noise - 1).clamp_min(1e-3) ** _POWER * prior
    return _Moments(means, deviations, within, noise, relevance)


def _choose(points: Sequence[Tensor], members: Tensor, relevance: Tensor, size: int) -> Tensor:
    """Forward selection among the most relevant features, by a ridge regression of the classes on them."""
    pool = relevance.topk(min(len(relevance), max(_CANDIDATES, 2 * size))).indices.sort().values
    in_pool = torch.zeros_like(relevance, dtype=torch.bool).index_fill_(0, pool, True)
    classes, columns = members.amax(0), []
    for values, has, kept in zip(
        points, members.sum(2), in_pool.split([x.shape[1] for x in points]), strict=True
    ):
        values = values[:, kept]
        values = (values - has @ values / has.sum().clamp_min(1)) * has[:, None]
        columns.append(torch.nn.functional.normalize(values, dim=0) * (has.sum() / classes.sum()).sqrt())
    features = torch.cat(columns, 1)
    # Each class weighs the same, however small.
    covariances = features.T @ classes / classes.sum(0).clamp_min(1).sqrt()
    gram = features.T @ features
    variances = gram.diagonal().add_(_REDUNDANCY_RIDGE).clone()
    cholesky, chosen = gram.new_zeros(min(size, len(pool)), len(pool)), []
    for row in cholesky:
        gains = covariances.square().sum(1) / variances
        gains[chosen] = -1
        best = int(gains.argmax())
        root = variances[best].sqrt()
        row += (gram[best] - cholesky[:, best] @ cholesky) / root
        covariances = covariances - torch.outer(row, covariances[best] / root)
        variances -= row.square()
        chosen.append(best)
    return pool[chosen]
