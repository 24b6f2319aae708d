"""The classifier of subtypes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stratify.functional.blocks import Columns
from stratify.functional.calibration import calibrated_weights
from stratify.functional.discriminant import Gaussians, Positions, fit_gaussians, positions_in
from stratify.functional.eigen import eigh
from stratify.functional.scores import indicators
from stratify.nn.stage import Stage
from stratify.storable import storable

MIN_PATIENTS = 3  # of a class in an omic: the mean of fewer would give a patient's profile away
CALIBRATION_FOLDS = 4
_WIDTH = 1.5  # in mean absolute deviations, at which tanh is close to the ranks of normal values
_MEDIAN_SAMPLE = 128
# How firmly the omics keep one weight. An embedding already reflects how its method weighted them.
_PULL, _PULL_WITH_POSITIONS = 3.0, 300.0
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
    stretches: Tensor  # (V,) the most that a training patient was scaled up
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
        self,
        omics: Sequence[Tensor | Columns],
        present: Tensor,
        labels: Tensor,
        n_classes: int,
        folds: Tensor,
        embedding: Tensor | None = None,
    ) -> Tensor:
        """Learn from (n, p) omics, their (n, V) presence and (n,) labels from 0, which are negative if unknown.

        Returns each patient's (n, K) log-probabilities from a fit without its fold. They calibrate the model.
        An (n, d) `embedding` in which the labels were found shows where their borders run.
        """
        columns = [Columns.of(values) for values in omics]
        classes = indicators(labels, n_classes, columns[0].source.dtype)
        members = classes * present.T[:, :, None]
        members *= members.sum(1, keepdim=True) >= MIN_PATIENTS
        # Of the patients who count alone, or the profile of one who does not would be the remainder of the means.
        *scaling, priors = zip(*map(_scaling, columns, members.any(2)), strict=True)
        self.centres, self.widths, self.offsets, self.variances = map(torch.cat, scaling)
        self.sizes = torch.tensor([values.width for values in columns], device=present.device)
        squashed = self._squashed(columns, self._marks(None))
        self.stretches = (torch.stack([stretch for _, stretch in squashed]) * present.T).amax(1)
        points = [
            _scaled(values, stretch * has) for (values, stretch), has in zip(squashed, present.T, strict=True)
        ]
        self.learned = members.any(1).any(0)
        self.learned |= ~self.learned.any()  # then no class is more likely than another

        positions = None if embedding is None else positions_in(embedding.to(members), members.amax(0))
        scores = self._held_out_scores(points, members, priors, positions, folds)
        scores *= present.T[:, :, None]
        pull = _PULL if positions is None else _PULL_WITH_POSITIONS
        self.weights = calibrated_weights(scores[..., self.learned], members.amax(0)[:, self.learned], pull)
        total = torch.tensordot(self.weights, scores, 1)
        self.accuracies = self._accuracy(
            torch.cat([scores, total[None]]), torch.cat([members, members.amax(0, keepdim=True)])
        )
        means, factors, *rest = zip(
            *fit_gaussians(points, members, priors, self.panel, positions), strict=True
        )
        self.means, (self.residuals, self.ridges) = torch.cat(means, 1), map(torch.cat, rest)
        self.factors = torch.cat([part.half() for part in factors])  # they are most of a saved model
        return self._normalised(total)

    def forward(
        self,
        omics: Sequence[Tensor],
        present: Tensor,
        measured: Sequence[Tensor] | None = None,
        attenuation: Sequence[float] | None = None,
    ) -> Tensor:
        """(m, K) log-probabilities for (m, p) omics with (m, V) presence, from the (p,) `measured` features.

        `attenuation` is the share of the differences between classes that each omic is expected to show.
        """
        total, squashed = (
            self.means.new_zeros(()),
            self._squashed(list(map(Columns, omics)), self._marks(measured)),
        )
        for omic, (slopes, intercepts) in enumerate(self.linear(measured)):
            (points, stretch), share = squashed[omic], 1 if attenuation is None else attenuation[omic]
            # A patient who is closer to the average than any in training has no direction worth magnifying.
            scores = points @ slopes * stretch.minimum(self.stretches[omic])[:, None] + share * intercepts
            total = total + scores * present[:, omic, None]
        return self._normalised(total)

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

    def _held_out_scores(
        self,
        points: list[Columns],
        members: Tensor,
        priors: Sequence[Tensor],
        positions: Positions | None,
        folds: Tensor,
    ) -> Tensor:
        """Each omic's (V, n, K) log-likelihoods, from the fit without the patient's fold."""
        names, places = folds.unique(return_inverse=True)
        by_fold = [
            [
                model.linear()
                for model in fit_gaussians(points, members * kept[:, None], priors, self.panel, positions)
            ]
            for kept in names[:, None] != folds
        ]
        scores = []
        for values, models in zip(points, zip(*by_fold, strict=True), strict=True):
            slopes, intercepts = (torch.cat(part, -1) for part in zip(*models, strict=True))
            of_every_fold = (values @ slopes + intercepts).unflatten(1, (len(names), -1))
            scores.append(of_every_fold.take_along_dim(places[:, None, None], 1)[:, 0])
        return torch.stack(scores)

    def _models(self) -> list[Gaussians]:
        return list(
            map(
                Gaussians,
                self._split(self.means, 1),
                *map(self._split, (self.factors.to(self.means), self.residuals, self.ridges)),
            )
        )

    def _split(self, values: Tensor, dim: int = 0) -> Sequence[Tensor]:
        return values.split(self.sizes.tolist(), dim)

    def _marks(self, measured: Sequence[Tensor] | None) -> Sequence[Tensor]:
        return self._split(torch.ones_like(self.centres, dtype=torch.bool)) if measured is None else measured

    def _squashed(self, omics: Sequence[Columns], measured: Sequence[Tensor]) -> list[tuple[Columns, Tensor]]:
        """Each omic's (m, p) bounded values, and the (m,) factors that give each patient the usual length."""
        result, scaling = [], map(self._split, (self.centres, self.widths, self.offsets, self.variances))
        for values, kept, centres, widths, offsets, variances in zip(omics, measured, *scaling, strict=True):
            points = _bounded(values, centres, widths, offsets)
            counted = kept.to(variances) * (self.panel is None)
            padding = variances.mean() + 1e-12  # one average feature keeps an empty profile's length sound
            squares = _weighted_squares(points, counted)
            result.append((points, ((variances @ counted + padding) / (squares + padding)).sqrt()))
        return result

    def _normalised(self, scores: Tensor) -> Tensor:
        return scores.masked_fill(~self.learned, -torch.inf).log_softmax(-1)

    def _accuracy(self, scores: Tensor, members: Tensor) -> Tensor:
        """The balanced accuracy of (..., n, K) scores, over the classes that have members."""
        calls = indicators(scores.masked_fill(~self.learned, -torch.inf).argmax(-1), members.shape[-1])
        return ((calls * members).sum(-2) / members.sum(-2)).nanmean(-1).nan_to_num(0)


def _scaling(values: Columns, present: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """An omic's centres, widths, offsets and variances, and a prior that favours its more variable features."""
    rows = present.nonzero()[:, 0]

    def statistics(block: Tensor, _: slice) -> Tensor:
        block = block.index_select(0, rows) if len(rows) else torch.zeros_like(block[:1])
        centres = block[:: -(-len(block) // _MEDIAN_SAMPLE)].median(0).values
        widths = _WIDTH * block.sub_(centres).abs().mean(0)
        spreads = block.square().mean(0).sqrt()
        widths = torch.where(widths > 0, widths, 1)
        offsets = (block := _tanh(block, widths, 0 * widths)).mean(0)
        return torch.stack([centres, widths, offsets, block.sub_(offsets).square_().mean(0), spreads])

    centres, widths, offsets, variances, spreads = values.join(statistics)
    prior = (spreads / spreads.median().clamp_min(1e-12)).sqrt().clamp(0.5, 2)
    return centres, widths, offsets, variances, prior


def _tanh(centred: Tensor, widths: Tensor, offsets: Tensor) -> Tensor:
    """tanh(centred / widths) - offsets, by the sigmoid, which is several times quicker. It overwrites `centred`."""
    return torch.add(-1 - offsets, centred.div_(widths / 2).sigmoid_(), alpha=2)


def _bounded(values: Columns, centres: Tensor, widths: Tensor, offsets: Tensor) -> Columns:
    return values.map(lambda block, part: _tanh(block - centres[part], widths[part], offsets[part]))


def _weighted_squares(points: Columns, weights: Tensor) -> Tensor:
    return points.sum(lambda block, part: block.square() @ weights[part])


def _scaled(points: Columns, factors: Tensor) -> Columns:
    return points.map(lambda block, _: block * factors[:, None])


def _narrowed(model: Gaussians, kept: Tensor, weight: Tensor) -> tuple[Gaussians, Tensor, Tensor]:
    """The model of the (p,) marked features, their share of its relevance, and the weight that calibrates it."""
    relevance = model.ridges.reciprocal()
    share = relevance[kept].sum() / relevance.sum().clamp_min(1e-30)
    if not relevance[~kept].any():
        return model, share, weight
    # Fewer features need less of a ridge, and have less of the correlation that the factors miss.
    # Roots of the share did best on real cohorts, both on random subsets and across platforms.
    narrow = model._replace(ridges=torch.where(kept, model.ridges * share.clamp_min(1e-4).sqrt(), torch.inf))
    excess = _sharpness(model) / weight
    return narrow, share, _sharpness(narrow) / (1 + (excess - 1) * share.sqrt())


def _sharpness(model: Gaussians) -> Tensor:
    """The factor that would make the scores true log-likelihoods, were the ridges no part of the noise."""
    means, covariance = model.score_moments()
    return (means.diagonal() - means.mean(0)).sum().clamp_min(1e-12) / covariance.trace().clamp_min(1e-12)
