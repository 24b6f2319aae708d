"""Where the learned fusion's training starts: the held-out patients, the closed-form weights and the targets."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.data.cohort import Cohort
from stratify.data.prepared import Prepared
from stratify.data.survival import survival_of
from stratify.functional.cox import martingale_residuals
from stratify.functional.eigen import principal_components
from stratify.functional.graphs import reciprocal
from stratify.nn.encoders import FeatureWeights, PrognosticIndex
from stratify.nn.losses import Targets
from stratify.nn.network import FusionNetwork
from stratify.nn.relevance import Relevance, survival_scores

MAX_SAMPLE = 1000  # the network learns from at most this many patients
MIN_EVENTS = 4
_PROFILE_SIZE = 16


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

    def residuals(self) -> Tensor:
        """(n,) observed minus expected events if all patients had one hazard; 0 without follow-up."""
        assert self.time is not None and self.event is not None
        zeros = torch.zeros_like(self.time, dtype=self.omics[0].dtype)
        return martingale_residuals(zeros, self.time.nan_to_num(), self.event, self.time.isfinite())

    def survival_scores(self) -> list[Tensor]:
        """Each omic's (p,) z-scores of association with survival."""
        residuals = self.residuals()
        return [
            survival_scores(x, there, residuals) for x, there in zip(self.omics, self.present.T, strict=True)
        ]

    def prognostic_index(self) -> PrognosticIndex:
        return PrognosticIndex(self.omics, self.present, self.survival_scores())


def in_order_of_ids(prepared: Prepared) -> Prepared:
    """In this order, random draws do not depend on the order of the rows."""
    ids = prepared.patients.astype(str)
    return prepared if ids.is_monotonic_increasing else prepared.select(torch.from_numpy(ids.argsort()))


def random_sample(prepared: Prepared, generator: torch.Generator) -> Prepared:
    n = len(prepared.patients)
    if n <= MAX_SAMPLE:
        return prepared
    return prepared.select(torch.randperm(n, generator=generator, device="cpu")[:MAX_SAMPLE].sort().values)


def spread_order(strata: Tensor, generator: torch.Generator) -> Tensor:
    """A random order of n patients, sorted by their (n,) strata: every m-th of it is a stratified sample."""
    order = torch.randperm(len(strata), generator=generator, device="cpu")
    return order[strata.cpu()[order].argsort(stable=True, descending=True)]


def hold_out(sample: Sample, count: int, generator: torch.Generator) -> Tensor:
    """An (n,) mask of `count` patients with their share of the events, on the CPU."""
    n = len(sample.present)
    held_out = torch.zeros(n, dtype=torch.bool, device="cpu")
    order = spread_order(held_out if sample.event is None else sample.event, generator)
    return held_out.index_fill(0, order[torch.arange(count, device="cpu") * n // count], True)


def feature_weights(network: FusionNetwork) -> list[FeatureWeights]:
    """The first stage of each omic's encoder."""
    return [
        next(m for m in encoder.modules() if isinstance(m, FeatureWeights)) for encoder in network.encoders
    ]


def set_relevance(network: FusionNetwork, relevance: Relevance | None, sample: Sample) -> None:
    """Give the network these estimates; None weighs everything alike."""
    relevance = relevance or Relevance.equal(sample.omics)
    network.relevance.copy_(relevance.omics)
    for omic, stage in enumerate(feature_weights(network)):
        values = sample.omics[omic][sample.present[:, omic]]
        stage.set_relevance(relevance.features[omic], relevance.selectivity[omic], values)


@torch.no_grad()
def targets_of(sample: Sample, training: Sample, network: FusionNetwork) -> Targets:
    """The sample's targets. They draw on no outcome but those of its `training` patients."""
    profiles = []
    stages = zip(feature_weights(network), sample.omics, sample.present.T, network.relevance, strict=True)
    for stage, values, present, weight in stages:
        there = present.unsqueeze(1)
        points = stage(values) * there
        centred = (points - points.sum(0) / there.sum().clamp_min(1)) * there
        scores = principal_components(centred.double())[:, :_PROFILE_SIZE].to(values.dtype)
        scores = scores * (weight * there.sum() * reciprocal(scores.square().sum())).sqrt()
        profiles.append(pad(scores, (0, _PROFILE_SIZE - scores.shape[1])))
    prognosis = None if sample.time is None else training.prognostic_index()(sample.omics, sample.present)
    scored = torch.ones_like(sample.present[:, 0])
    return Targets(sample.present, scored, torch.stack(profiles, 1), prognosis, sample.time, sample.event)
