"""Linear discriminant analysis for many features and few patients. docs/classifier.md gives the reasons."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stratify.functional import low_rank
from stratify.functional.blocks import Columns

RANK = 16
_FLOOR = 0.15  # shares of a feature's own variance, and of the omic's mean, that count as noise in any case
_POWER = 0.75  # of the F statistic, less the 1 that chance gives, in a feature's relevance
# Per relevant feature and patient, and at least. Positions are far less noisy targets than labels.
_RIDGES, _RIDGES_WITH_POSITIONS = (2.0, 0.02), (0.25, 0.1)
_NEAREST = 0.95  # the share of patients whose class must be their nearest centroid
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


class Positions(NamedTuple):
    """Where patients and classes lie in a space that the features are regressed on. By default, at indicators."""

    patients: Tensor  # (n, K)
    classes: Tensor  # (K, K)
    spread: float  # of a class's patients around it, in every direction


def positions_in(embedding: Tensor, members: Tensor) -> Positions | None:
    """Positions in the (n, d) embedding, if the (n, K) memberships are those of its nearest centroids.

    A clustering cuts a continuum. How near each patient lies to a border says more about that border than a label.
    """
    known, sizes = members.any(1), members.sum(0)
    centroids = members.T @ embedding / sizes.clamp_min(1)[:, None]
    centre = centroids[sizes > 0].mean(0)
    embedding, centroids = embedding - centre, (centroids - centre) * (sizes > 0)[:, None]
    distances = torch.cdist(embedding[known], centroids).masked_fill(sizes == 0, torch.inf)
    if sizes.count_nonzero() < 2 or members[known].gather(1, distances.argmin(1, True)).mean() < _NEAREST:
        return None
    # Only the directions between centroids matter. More would also hold more of each profile.
    left, values, right = torch.linalg.svd(centroids, full_matrices=False)
    basis = right.T @ (left * (values > 1e-4 * values[0])).T
    spread = (distances.amin(1).square().mean() / (sizes.count_nonzero() - 1)).sqrt()
    return Positions(embedding @ basis, centroids @ basis, float(spread))


class _Regression(NamedTuple):
    """One omic's features on its patients' positions."""

    rows: Tensor  # of the patients who count
    positions: Positions  # of those, centred
    overall: Tensor  # (p,) means
    loadings: Tensor  # (K, p)
    freedom: int  # the degrees of freedom of the next
    within: Tensor  # (p,) variances
    noise: Tensor  # (p,) the same with their floor
    relevance: Tensor  # (p,)

    def deviations(self, points: Tensor, part: slice) -> Tensor:
        """What the regression leaves of these columns."""
        centred = points.index_select(0, self.rows).sub_(self.overall[part])
        return centred.addmm_(self.positions.patients, self.loadings[:, part], alpha=-1)


def fit_gaussians(
    points: Sequence[Columns],
    members: Tensor,
    priors: Sequence[Tensor],
    panel: int | None = None,
    positions: Positions | None = None,
) -> list[Gaussians]:
    """Fit (n, p) omics to (V, n, K) memberships, which are zero for the patients to leave out of an omic.

    The (p,) `priors` multiply the features' relevance. With `panel`, only that many features are used.
    """
    fits = [_regress(*omic, positions) for omic in zip(points, members, priors, strict=True)]
    relevance = torch.cat([fit.relevance for fit in fits])
    if panel is not None:
        chosen = _choose(points, members, relevance, panel)
        relevance = torch.zeros_like(relevance).index_put_((chosen,), relevance[chosen])
    per_feature, least = _RIDGES if positions is None else _RIDGES_WITH_POSITIONS
    total, n = relevance.sum(), members.amax(0).sum().clamp_min(1)
    ridge = per_feature * total / n + least * relevance.square().sum() / total
    fitted = []
    for values, fit, weights in zip(points, fits, relevance.split([x.width for x in points]), strict=True):
        _, classes, spread = fit.positions
        if panel is None:
            factors = low_rank.leading_factors(values.map(fit.deviations), RANK)
        else:
            used, factors = weights > 0, weights.new_zeros(len(weights), RANK)
            few = fit._replace(overall=fit.overall[used], loadings=fit.loadings[:, used])
            factors[used] = low_rank.leading_factors(Columns(values.take(used)).map(few.deviations), RANK)
        factors /= fit.freedom**0.5
        residuals = (fit.within - factors.square().sum(1)).clamp_min(0)
        if positions is not None:
            factors = torch.cat([factors, spread * fit.loadings.T], 1)
        means = fit.overall + classes @ fit.loadings
        fitted.append(Gaussians(means, factors, residuals, ridge * fit.noise / weights))
    return fitted


def _regress(points: Columns, members: Tensor, prior: Tensor, positions: Positions | None) -> _Regression:
    has, seen = members.sum(1), members.any(0)
    n, k = max(int(has.sum()), 1), int(seen.sum())
    if positions is None or (positions.classes.any(1) & ~seen).any():
        # A class that lacks the omic sits at the average patient.
        shares = members.sum(0) / n
        positions = Positions(members, torch.where(seen[:, None], torch.diag(seen.to(shares)), shares), 0.0)
    centre = has @ positions.patients / n
    patients = (positions.patients - centre) * has[:, None]
    weights, precise = torch.cat([has[None] / n, patients.T]), patients.double()
    moments = points.join(lambda block, _: torch.cat([weights[:1] @ block.square(), weights @ block]))
    squares, overall, sums = moments[0], moments[1], moments[2:]
    loadings = torch.linalg.pinv(precise.T @ precise, rtol=1e-8, hermitian=True).to(sums) @ sums
    variances, between = (squares - overall.square()).clamp_min(0), (loadings * sums).sum(0)
    freedom = max(n - k, 1)
    within = (n * variances - between).clamp_min(0) / freedom
    noise = within + _FLOOR * (variances + variances.mean()) + 1e-6
    relevance = (between / max(k - 1, 1) / noise - 1).clamp_min(1e-3) ** _POWER * prior
    positions = Positions(patients[has > 0], positions.classes - centre, positions.spread)
    return _Regression(has.nonzero()[:, 0], positions, overall, loadings, freedom, within, noise, relevance)


def _choose(points: Sequence[Columns], members: Tensor, relevance: Tensor, size: int) -> Tensor:
    """Forward selection among the most relevant features, by a ridge regression of the classes on them."""
    pool = relevance.topk(min(len(relevance), max(_CANDIDATES, 2 * size))).indices.sort().values
    in_pool = torch.zeros_like(relevance, dtype=torch.bool).index_fill_(0, pool, True)
    classes, columns = members.amax(0), []
    for omic, has, kept in zip(points, members.sum(2), in_pool.split([x.width for x in points]), strict=True):
        values = omic.take(kept)
        values = (values - has @ values / has.sum().clamp_min(1)) * has[:, None]
        columns.append(torch.nn.functional.normalize(values, dim=0) * (has.sum() / classes.sum()).sqrt())
    features = torch.cat(columns, 1)
    # Each class weighs the same, however small.
    covariances = features.T @ classes / classes.sum(0).clamp_min(1).sqrt()
    gram = features.T @ features
    variances = gram.diagonal().add_(_REDUNDANCY_RIDGE).clone()
    cholesky, chosen = gram.new_zeros(min(size, len(pool)), len(pool)), list[int]()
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
