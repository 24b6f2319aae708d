"""The classifier of subtypes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stratify.functional.calibration import calibrated_weights
from stratify.functional.discriminant import Gaussians, fit_gaussians
from stratify.functional.eigen import eigh
from stratify.functional.scores import indicators
from stratify.nn.stage import Stage
from stratify.storable import storable

MIN_PATIENTS = 3  # of a class in an omic: the mean of fewer would give a patient's profile away
CALIBRATION_FOLDS = 4
_WIDTH = 1.5  # in mean absolute deviations, at which tanh is close to the ranks of normal values
_MEDIAN_SAMPLE = 128
_AVERAGE_FEATURES = 5  # join a patient's own, so that the length of a short or empty profile stays sound
_MAX_STRETCH = 1.5  # a patient close to the average has no direction worth magnifying
_SIMULATED_PATIENTS = 400


@storable
class Discriminant(Stage):
    """Calibrated log-probabilities of K equally common classes, from whichever omics and features are at hand.

    Values are squashed with tanh, and each patient's omic is scaled to the usual length. Each omic is then
    Gaussian within a class, and adds its weighted log-likelihoods. `panel` limits the model to that many
    features, and leaves out the scaling. The buffers hold the P features of all omics side by side, and
    nothing about any one patient.
    """

    centres: Tensor  # (P,) a value x becomes tanh((x - centre) / width) - offset
    widths: Tensor  # (P,)
    offsets: Tensor  # (P,)
    variances: Tensor  # (P,) of the result
    means: Tensor  # (K, P); this and the next three are those of `Gaussians`
    factors: Tensor  # (P, rank)
    residuals: Tensor  # (P,)
    ridges: Tensor  # (P,)
    sizes: Tensor  # (V,) the number of features in each omic
    weights: Tensor  # (V,) of the omics' log-likelihoods
    learned: Tensor  # (K,) marks the classes with enough patients. The others have probability 0
    accuracies: Tensor  # (V + 1,) the held-out balanced accuracy of each omic alone, and of all

    def __init__(self, panel: int | None = None) -> None:
        super().__init__()
        self.panel = panel

    @property
    def used(self) -> Tensor:
        """(P,) marks the features of the panel, or all."""
        return self.ridges.isfinite()

    @torch.no_grad()
    def fit_predict(
        self, omics: Sequence[Tensor], present: Tensor, labels: Tensor, n_classes: int, folds: Tensor
    ) -> Tensor:
        """Learn from (n, p) omics, their (n, V) presence and (n,) labels from 0, which are negative if unknown.

        Returns each patient's (n, K) log-probabilities from a fit without its fold. They calibrate the model.
        """
        *scaling, priors = zip(*map(_scaling, omics, present.T), strict=True)
        self.centres, self.widths, self.offsets, self.variances = map(torch.cat, scaling)
        self.sizes = torch.tensor([values.shape[1] for values in omics], device=present.device)
        points = self._points(omics, self._marks(None))
        classes = indicators(labels, n_classes, self.centres.dtype)
        members = classes * present.T[:, :, None]
        members *= members.sum(1, keepdim=True) >= MIN_PATIENTS
        self.learned = members.any(1).any(0)
        self.learned |= ~self.learned.any()  # then no class is more likely than another

        scores = torch.zeros_like(members)
        for held_out in folds.unique()[:, None] == folds:
            for omic, model in enumerate(
                fit_gaussians(points, members * ~held_out[:, None], priors, self.panel)
            ):
                slopes, intercepts = model.linear()
                scores[omic, held_out] = points[omic][held_out] @ slopes + intercepts
        scores *= present.T[:, :, None]
        self.weights = calibrated_weights(scores[..., self.learned], members.amax(0)[:, self.learned])
        total = torch.tensordot(self.weights, scores, 1)
        self.accuracies = self._accuracy(
            torch.cat([scores, total[None]]), torch.cat([members, members.amax(0, keepdim=True)])
        )
        means, *rest = zip(*fit_gaussians(points, members, priors, self.panel), strict=True)
        self.means, (self.factors, self.residuals, self.ridges) = torch.cat(means, 1), map(torch.cat, rest)
        return self._normalised(total)

    def forward(
        self, omics: Sequence[Tensor], present: Tensor, measured: Sequence[Tensor] | None = None
    ) -> Tensor:
        """(m, K) log-probabilities for (m, p) omics with (m, V) presence, from the (p,) `measured` features."""
        parts = zip(self._points(omics, self._marks(measured)), self.linear(measured), present.T, strict=True)
        scores = [
            (points @ slopes + intercepts) * has[:, None] for points, (slopes, intercepts), has in parts
        ]
        return self._normalised(torch.stack(scores).sum(0))

    def linear(self, measured: Sequence[Tensor] | None = None) -> list[tuple[Tensor, Tensor]]:
        """Each omic's calibrated (p, K) slopes and (K,) intercepts."""
        result = []
        for model, kept, weight in zip(self._models(), self._marks(measured), self.weights, strict=True):
            model, _, weight = _narrowed(model, kept, weight)
            slopes, intercepts = model.linear()
            result.append((weight * slopes, weight * intercepts))
        return result

    def expected_accuracy(self, measured: Sequence[Tensor]) -> float:
        """The balanced accuracy that these features would reach in the training cohort.

        Patients are drawn from the model, with as much noise as gives each whole omic its held-out accuracy.
        """
        k, draws = len(self.means), torch.Generator().manual_seed(0)
        normal = torch.randn(len(measured), _SIMULATED_PATIENTS, k, generator=draws, device="cpu").to(
            self.means
        )
        levels = torch.logspace(0, 2, 40, device=self.means.device)
        members = torch.diag(self.learned.to(self.means)).repeat_interleave(_SIMULATED_PATIENTS, 0)

        def simulated(model: Gaussians, noise: Tensor, level: Tensor) -> Tensor:
            means, covariance = model.score_moments()
            values, vectors = eigh(covariance)
            noise = noise * values.clamp_min(0).sqrt() @ vectors.T
            return (means[:, None] + level[..., None, None, None] * noise).flatten(-3, -2)

        total = torch.zeros_like(members)
        for omic, (model, kept) in enumerate(zip(self._models(), measured, strict=True)):
            whole = self._accuracy(simulated(model, normal[omic], levels), members)
            level = levels[(whole - self.accuracies[omic]).abs().argmin()]
            model, share, weight = _narrowed(model, kept, self.weights[omic])
            total += weight * simulated(model, normal[omic], (1 + (level**2 - 1) * share.sqrt()).sqrt())
        return float(self._accuracy(total, members).minimum(self.accuracies.max()))

    def _models(self) -> list[Gaussians]:
        return list(
            map(
                Gaussians,
                self._split(self.means, 1),
                *map(self._split, (self.factors, self.residuals, self.ridges)),
            )
        )

    def _split(self, values: Tensor, dim: int = 0) -> Sequence[Tensor]:
        return values.split(self.sizes.tolist(), dim)

    def _marks(self, measured: Sequence[Tensor] | None) -> Sequence[Tensor]:
        return self._split(torch.ones_like(self.centres, dtype=torch.bool)) if measured is None else measured

    def _points(self, omics: Sequence[Tensor], measured: Sequence[Tensor]) -> list[Tensor]:
        result, scaling = [], map(self._split, (self.centres, self.widths, self.offsets, self.variances))
        for values, kept, centres, widths, offsets, variances in zip(omics, measured, *scaling, strict=True):
            points = ((values - centres) / widths).tanh() - offsets
            if self.panel is None:
                padding = _AVERAGE_FEATURES * variances.mean() + 1e-12
                lengths = points.square() @ kept.to(points) + padding
                stretch = ((variances @ kept.to(points) + padding) / lengths).sqrt()
                points = points * stretch.clamp_max(_MAX_STRETCH)[:, None]
            result.append(points)
        return result

    def _normalised(self, scores: Tensor) -> Tensor:
        return scores.masked_fill(~self.learned, -torch.inf).log_softmax(-1)

    def _accuracy(self, scores: Tensor, members: Tensor) -> Tensor:
        """The balanced accuracy of (..., n, K) scores, over the classes that have members."""
        calls = indicators(scores.masked_fill(~self.learned, -torch.inf).argmax(-1), members.shape[-1])
        return ((calls * members).sum(-2) / members.sum(-2)).nanmean(-1).nan_to_num(0)


def _scaling(values: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """An omic's centres, widths, offsets and variances, and a prior that favours its more variable features."""
    rows = values[present] if present.any() else torch.zeros_like(values[:1])
    centres = rows[:: -(-len(rows) // _MEDIAN_SAMPLE)].median(0).values
    widths = _WIDTH * rows.sub_(centres).abs().mean(0)
    spreads = rows.square().mean(0).sqrt()
    prior = (spreads / spreads.median().clamp_min(1e-12)).sqrt().clamp(0.5, 2)
    widths = torch.where(widths > 0, widths, 1)
    offsets = rows.div_(widths).tanh_().mean(0)
    return centres, widths, offsets, rows.sub_(offsets).square_().mean(0), prior


def _narrowed(model: Gaussians, kept: Tensor, weight: Tensor) -> tuple[Gaussians, Tensor, Tensor]:
    """The model of the (p,) marked features, their share of its relevance, and the weight that calibrates it."""
    relevance = model.ridges.reciprocal()
    share = relevance[kept].sum() / relevance.sum().clamp_min(1e-30)
    if not relevance[~kept].any():
        return model, share, weight
    # Fewer features need less of a ridge, and have less of the correlation that the factors miss.
    # The root of the share gave the best calibration on random subsets of real cohorts' features.
    narrow = model._replace(ridges=torch.where(kept, model.ridges * share.clamp_min(1e-3), torch.inf))
    excess = _sharpness(model) / weight
    return narrow, share, _sharpness(narrow) / (1 + (excess - 1) * share.sqrt())


def _sharpness(model: Gaussians) -> Tensor:
    """The factor that would make the scores true log-likelihoods, were the ridges no part of the noise."""
    means, covariance = model.score_moments()
    return (means.diagonal() - means.mean(0)).sum().clamp_min(1e-12) / covariance.trace().clamp_min(1e-12)
