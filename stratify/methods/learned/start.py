"""Where the learned fusion's training starts: the held-out patients, the closed-form weights and the targets."""

import math
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.data.clinical.survival import Survival
from stratify.data.prepare.prepared import Prepared
from stratify.data.replicates import with_replicates
from stratify.functional.cox import martingale_residuals
from stratify.functional.eigen import principal_components
from stratify.functional.graphs import reciprocal
from stratify.functional.sampling import dealt_places, sample_rows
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
    """The patients that the network learns from, with their follow-up if the objective includes it."""

    omics: list[Tensor]
    present: Tensor
    survival: Survival | None
    groups: Tensor  # (n,) shared by replicates, on the CPU

    @classmethod
    def of(cls, prepared: Prepared, *, with_survival: bool) -> "Sample":
        survival = prepared.survival(MIN_EVENTS) if with_survival else None
        return cls(list(prepared.omics.values()), prepared.present, survival, prepared.replicate_groups())

    def select(self, rows: Tensor) -> "Sample":
        survival = None if self.survival is None else self.survival.select(rows)
        omics = [values[rows] for values in self.omics]
        return Sample(omics, self.present[rows], survival, self.groups[rows.cpu()])


def random_sample(prepared: Prepared, generator: torch.Generator) -> Prepared:
    """The patients to learn from, in a cohort that knows the replicates among them."""
    if (n := len(prepared.patients)) > MAX_SAMPLE:
        prepared = prepared.select(sample_rows(n, MAX_SAMPLE, generator))
        prepared = replace(prepared, cohort=prepared.cohort.select(prepared.patients))
    return replace(prepared, cohort=with_replicates(prepared.cohort))


def hold_out(sample: Sample, count: int, generator: torch.Generator) -> Tensor:
    """An (n,) mask of about `count` patients with their replicates and their share of the events, on the CPU."""
    strata = torch.zeros_like(sample.groups) if sample.survival is None else sample.survival.event
    places = dealt_places(strata, sample.groups, generator)
    n_places = int(places.max()) + 1
    count = math.ceil(count * n_places / len(places))
    return torch.isin(places, torch.arange(count, device="cpu") * n_places // count)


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
    """Estimate each omic's prognostic index, if there is follow-up.

    In proportion to `share`, the features associated with survival gain weight, and the omic is stretched
    along its index.
    """
    if sample.survival is None:
        return
    time, known = sample.survival.time.nan_to_num(), sample.survival.usable
    residuals = martingale_residuals(torch.zeros_like(time), time, sample.survival.event, known)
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
    targets = Targets(sample.present, torch.ones_like(sample.present[:, 0]), torch.stack(profiles, 1))
    if sample.survival is None:
        return targets
    indices = prognosis(network, sample.omics, sample.present)
    return targets._replace(prognosis=indices, time=sample.survival.time, event=sample.survival.event)
