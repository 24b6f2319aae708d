"""Where the learned fusion's training starts: closed-form weights, heads and targets."""

from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from stratify.data.prepare.outcomes import Outcome
from stratify.data.prepare.prepared import Prepared
from stratify.functional.cox import martingale_residuals
from stratify.functional.eigen import principal_components
from stratify.functional.graphs import reciprocal
from stratify.functional.sampling import dealt_places, sample_rows, seeded_generator
from stratify.nn.discriminant import CALIBRATION_FOLDS
from stratify.nn.encoders import FeatureWeights, OutcomeIndex, Profile, has_encoder
from stratify.nn.heads import ClassStart, IndexStart
from stratify.nn.network import FusionNetwork
from stratify.nn.relevance import Relevance, agreement_relevance, outcome_relevance
from stratify.nn.trainable import TrainableFusion

MAX_SAMPLE = 1000  # an estimate that compares all pairs of patients uses at most this many
_PROFILE_SIZE = 16
_STRETCH = 2.0  # the variance added along an omic's indices, in units of its total
Stage = TypeVar("Stage")


@dataclass(frozen=True)
class Sample:
    """The patients from whom the estimates are made, with their omics as the network takes them."""

    omics: list[Tensor]
    present: Tensor
    outcomes: list[Outcome]
    truths: list[Tensor]  # the values of each outcome
    groups: Tensor  # (n,) shared by replicates, on the CPU
    rows: Tensor  # those of all these patients that may be used, on the CPU
    seed: int

    @classmethod
    def of(
        cls,
        prepared: Prepared,
        model: TrainableFusion,
        outcomes: list[Outcome],
        seed: int,
        held_out: Tensor | None = None,
    ) -> "Sample":
        rows = torch.arange(len(prepared.patients), device="cpu")
        truths = [outcome.values(prepared) for outcome in outcomes]
        groups = prepared.replicate_groups() if outcomes else rows
        omics, present = model.aligned(list(prepared.omics.values()), prepared.present)
        return cls(
            omics, present, outcomes, truths, groups, rows if held_out is None else rows[~held_out], seed
        )

    def some(self, wanted: Tensor | None = None, limit: int | None = None) -> Tensor:
        """The rows of the (n,) `wanted` patients, or of a random sample if there are many."""
        rows = self.rows if wanted is None else self.rows[wanted.cpu()[self.rows]]
        return rows[sample_rows(len(rows), limit or MAX_SAMPLE, seeded_generator(self.seed))].to(
            self.present.device
        )

    def folds(self, rows: Tensor, strata: Tensor) -> Tensor:
        places = dealt_places(strata, self.groups[rows.cpu()], seeded_generator(self.seed))
        return places.to(rows.device) % CALIBRATION_FOLDS

    def agreement(self) -> Relevance | None:
        return agreement_relevance(self.omics, self.present, self.some())

    def residuals(self, omic: int, which: list[int]) -> tuple[Tensor, Tensor]:
        """(m, p) values of patients with this omic and any of the outcomes at these positions, and (m, c) residuals."""
        known = torch.stack([self.truths[place].isfinite().all(1) for place in which]).any(0)
        rows = self.some(known & self.present[:, omic])
        columns = [_residuals(self.outcomes[place], self.truths[place][rows]) for place in which]
        return self.omics[omic][rows], torch.cat(columns, 1)


def stages_of(network: FusionNetwork, kind: type[Stage]) -> list[Stage]:
    """Each omic's encoder stage of this kind."""
    return [
        next(stage for stage in encoder.children() if isinstance(stage, kind)) for encoder in network.encoders
    ]


def set_relevance(
    network: FusionNetwork, relevance: Relevance | None, sample: Sample, *, trained: bool = False
) -> None:
    """Give the network these estimates; None weighs everything alike. A `trained` encoder keeps its inputs."""
    relevance = relevance or Relevance.equal(sample.omics)
    network.relevance.copy_(relevance.omics)
    for omic, stage in enumerate(stages_of(network, FeatureWeights)):
        if not (trained and has_encoder(network.encoders[omic])):
            values = sample.omics[omic][sample.some(sample.present[:, omic])]
            # A patient's mean is not removed before an encoder that may learn from it.
            keeps_level = bool(sample.outcomes) and has_encoder(network.encoders[omic])
            stage.set_relevance(
                relevance.features[omic], relevance.selectivity[omic].clamp_min(keeps_level), values
            )


@torch.no_grad()
def shape_omics(network: FusionNetwork, sample: Sample, share: float) -> None:
    """In proportion to `share`, weigh features by their association with the outcomes, and stretch along these.

    An omic with an encoder is left to it, since what it finds need not show in any one feature.
    """
    for omic, stages in enumerate(network.encoders):
        if not has_encoder(stages):
            values, residuals = sample.residuals(omic, list(range(len(sample.outcomes))))
            weights, index = stages.children()
            _fit_index(weights, index, values, residuals, share, _STRETCH * share)


@torch.no_grad()
def start_heads(model: TrainableFusion, sample: Sample) -> None:
    """Estimate the closed-form part of each head that was not pretrained."""
    for place, head in enumerate(model.named_heads.values()):
        start, truth = None if head.pretrained else head.start, sample.truths[place][:, 0]
        if isinstance(start, ClassStart):
            rows = sample.some(truth.isfinite(), len(truth))
            labels, omics = truth[rows].long(), [values[rows] for values in sample.omics]
            start.fit(
                omics,
                sample.present[rows],
                labels,
                sample.outcomes[place].n_outputs,
                sample.folds(rows, labels),
            )
        elif isinstance(start, IndexStart):
            if head.kind == "number":
                start.combination.requires_grad_(False).weight.copy_(_slopes(start, sample, place))
            _fit_indices(start, sample, place)


def _fit_indices(start: IndexStart, sample: Sample, place: int) -> None:
    for omic in start.omics:
        values, residuals = sample.residuals(omic, [place])
        weights = FeatureWeights().fit(values, torch.ones_like(values[:, 0])).requires_grad_(False)
        # A number such as age may go with a patient's mean over the features, so that is kept.
        weights.selectivity.fill_(sample.outcomes[place].kind_ == "number")
        start.weights[omic] = weights
        _fit_index(weights, start.indices[omic], values, residuals, 1, 0)


def _slopes(start: IndexStart, sample: Sample, place: int) -> Tensor:
    """The (V,) regression of a number on the omics' indices, each from a fit without the patient's fold."""
    from scipy.optimize import nnls  # slow to import

    truth = sample.truths[place][:, 0]
    rows = sample.some(truth.isfinite())
    folds = sample.folds(rows, torch.zeros_like(rows))
    indices = truth.new_zeros(len(rows), len(sample.omics))
    for own in folds.unique()[:, None] == folds:
        _fit_indices(start, replace(sample, rows=rows[~own].cpu()), place)
        indices[own] = start.by_omic(
            [values[rows[own]] for values in sample.omics], sample.present[rows[own]]
        ).double()
    # An index that is worse than chance goes the wrong way in held-out folds, which must not be learned.
    slopes, _ = nnls(indices.cpu().numpy(), truth[rows].cpu().numpy())
    return torch.from_numpy(slopes)


@torch.no_grad()
def profiles_of(network: FusionNetwork, sample: Sample) -> nn.ModuleList:
    """For each omic, the map to its leading principal components under the network's present weights."""
    profiles = nn.ModuleList()
    for omic, (stage, weight) in enumerate(
        zip(stages_of(network, FeatureWeights), network.relevance, strict=True)
    ):
        values = sample.omics[omic][sample.some(sample.present[:, omic])]
        points = stage(values)
        centred = points - points.mean(0)
        scores = principal_components(centred)[:, :_PROFILE_SIZE]
        squares = scores.square().sum(0)
        loadings = centred.T @ scores * reciprocal(squares * (squares > 1e-8 * squares.sum()))
        loadings *= (weight * len(values) * reciprocal(squares.sum())).sqrt()
        profiles.append(Profile().fit(stage, pad(loadings, (0, _PROFILE_SIZE - scores.shape[1])), values))
    return profiles


def _fit_index(
    weights: nn.Module, index: nn.Module, values: Tensor, residuals: Tensor, power: float, stretch: float
) -> None:
    assert isinstance(weights, FeatureWeights) and isinstance(index, OutcomeIndex)
    if len(values):
        relevance = weights.relevance * outcome_relevance(values, residuals) ** power
        weights.set_relevance(relevance, weights.selectivity, values)
        index.fit(weights(values), residuals, stretch)


def _residuals(outcome: Outcome, truth: Tensor) -> Tensor:
    """(n, c) deviations from what is expected of anyone; 0 where the outcome is unknown."""
    known = truth.isfinite().all(1, keepdim=True)
    values = truth.nan_to_num()
    if outcome.kind_ == "survival" and known.any():
        time, event = values.T
        return martingale_residuals(torch.zeros_like(time), time, event == 1, known[:, 0])[:, None]
    values = one_hot(values[:, 0].long(), outcome.n_outputs) if outcome.kind_ == "classes" else values[:, :1]
    return (values - (values * known).sum(0) / known.sum().clamp_min(1)).double() * known
