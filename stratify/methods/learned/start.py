"""Where the learned fusion's training starts: the held-out patients, the closed-form weights and the targets."""

from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.data.clinical.survival import survival_of
from stratify.data.cohort import Cohort
from stratify.data.prepare.prepared import Prepared
from stratify.functional.cox import martingale_residuals
from stratify.functional.eigen import principal_components
from stratify.functional.graphs import reciprocal
from stratify.functional.sampling import sample_rows, spread_order
from stratify.nn.encoders import FeatureWeights, PrognosticIndex
from stratify.nn.losses import Targets
from stratify.nn.network import FusionNetwork
from stratify.nn.relevance import Relevance, survival_relevance

MAX_SAMPLE = 1000  # the network learns from at most this many patients
MIN_EVENTS = 4
_PROFILE_SIZE = 16
_STRETCH = 2.0  # the variance added along an omic's prognostic index, in units of its total
Stage = TypeVar("Stage")


@dataclass(frozen=True)
class Sample:
    """The patients that the network learns from. Follow-up is None unless the objective includes it."""

    omics: list[Tensor]
    present: Tensor
    time: Tensor | None = None  # NaN where it is not usable
    event: Tensor | None = None

    @classmethod
    def of(cls, prepared: Prepared, cohort: Cohort | None) -> "Sample":
        """The prepared patients, with their follow-up if a cohort is given."""
        omics, present = list(prepared.omics.values()), prepared.present
        if cohort is None:
            return cls(omics, present)
        survival, rows = (
            survival_of(cohort, min_events=MIN_EVENTS),
            cohort.patients.get_indexer(prepared.patients),
        )
        time, event, usable = (
            torch.from_numpy(values[rows]).to(present.device)
            for values in (survival.time, survival.event, survival.usable)
        )
        return cls(omics, present, torch.where(usable, time, torch.nan), event)

    def select(self, rows: Tensor) -> "Sample":
        chosen = replace(self, omics=[values[rows] for values in self.omics], present=self.present[rows])
        if self.time is None or self.event is None:
            return chosen
        return replace(chosen, time=self.time[rows], event=self.event[rows])


def random_sample(prepared: Prepared, generator: torch.Generator) -> Prepared:
    n = len(prepared.patients)
    if n <= MAX_SAMPLE:
        return prepared
    return prepared.select(sample_rows(n, MAX_SAMPLE, generator))


def hold_out(sample: Sample, count: int, generator: torch.Generator) -> Tensor:
    """An (n,) mask of `count` patients with their share of the events, on the CPU."""
    n = len(sample.present)
    held_out = torch.zeros(n, dtype=torch.bool, device="cpu")
    order = spread_order(held_out if sample.event is None else sample.event, generator)
    return held_out.index_fill(0, order[torch.arange(count, device="cpu") * n // count], True)


def stages_of(network: FusionNetwork, kind: type[Stage]) -> list[Stage]:
    """Each omic's encoder stage of this kind."""
    return [
        next(stage for stage in encoder.children() if isinstance(stage, kind)) for encoder in network.encoders
    ]


def set_relevance(network: FusionNetwork, relevance: Relevance | None, sample: Sample) -> None:
    """Give the network these estimates; None weighs everything alike."""
    relevance = relevance or Relevance.equal(sample.omics)
    network.relevance.copy_(relevance.omics)
    for omic, stage in enumerate(stages_of(network, FeatureWeights)):
        values = sample.omics[omic][sample.present[:, omic]]
        stage.set_relevance(relevance.features[omic], relevance.selectivity[omic], values)


@torch.no_grad()
def set_prognosis(network: FusionNetwork, sample: Sample, share: float) -> None:
    """Estimate each omic's prognostic index, if there is follow-up, and give survival this `share` of the say.

    That raises the weights of the features associated with survival, and stretches the omic along its index.
    """
    if sample.time is None or sample.event is None:
        return
    known = sample.time.isfinite()
    residuals = martingale_residuals(
        torch.zeros_like(sample.time), sample.time.nan_to_num(), sample.event, known
    )
    for omic, (weights, stretch) in enumerate(_prognostic_stages(network)):
        rows = known & sample.present[:, omic]
        values = sample.omics[omic][rows]
        if share:
            relevance = weights.relevance * survival_relevance(values, residuals[rows]) ** share
            weights.set_relevance(relevance, weights.selectivity, values)
        stretch.fit(weights(values), residuals[rows], _STRETCH * share)


@torch.no_grad()
def prognosis(network: FusionNetwork, omics: list[Tensor], present: Tensor) -> Tensor:
    """The (n, V) prognostic indices of (n, p) omics; 0 for an absent one."""
    stages = zip(_prognostic_stages(network), omics, strict=True)
    return torch.stack([stretch.index(weights(values)) for (weights, stretch), values in stages], 1) * present


def _prognostic_stages(network: FusionNetwork) -> list[tuple[FeatureWeights, PrognosticIndex]]:
    return list(zip(stages_of(network, FeatureWeights), stages_of(network, PrognosticIndex), strict=True))


@torch.no_grad()
def targets_of(sample: Sample, network: FusionNetwork) -> Targets:
    """The sample's targets, by the network's present estimates."""
    profiles = []
    stages = zip(
        stages_of(network, FeatureWeights), sample.omics, sample.present.T, network.relevance, strict=True
    )
    for stage, values, present, weight in stages:
        there = present.unsqueeze(1)
        points = stage(values) * there
        centred = (points - points.sum(0) / there.sum().clamp_min(1)) * there
        scores = principal_components(centred)[:, :_PROFILE_SIZE]
        scores = scores * (weight * there.sum() * reciprocal(scores.square().sum())).sqrt()
        profiles.append(pad(scores, (0, _PROFILE_SIZE - scores.shape[1])))
    indices = None if sample.time is None else prognosis(network, sample.omics, sample.present)
    scored = torch.ones_like(sample.present[:, 0])
    return Targets(sample.present, scored, torch.stack(profiles, 1), indices, sample.time, sample.event)
