"""What a benchmark case is: stratify's side, its peers' sides, and targets for the comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path


class Skipped(Exception):
    """A peer or a cohort is not on this machine."""


@dataclass(frozen=True)
class Settings:
    device: str
    budget: float
    scratch: Path
    interpreters: dict[str, str | None]  # by peer; None makes an environment in the cache folder
    gflops: float = 0.0


@dataclass(frozen=True)
class Measurement:
    seconds: float
    repeats: int = 0
    peak_mb: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    version: str = ""  # of a peer outside this environment


@dataclass(frozen=True, eq=False)
class Side:
    """One program on one input. It is measured once, however many cases share it."""

    name: str
    measure: Callable[[Settings], Measurement]
    is_estimate: bool = False


@dataclass(frozen=True, eq=False)
class GeometricMean:
    """The geometric mean of several sides' times."""

    name: str
    parts: Sequence[Side]

    @property
    def is_estimate(self) -> bool:
        return any(part.is_estimate for part in self.parts)


@dataclass(frozen=True)
class Target:
    """A bound on a figure that comes from stratify's measurement and the fastest peer's."""

    figure: str
    value: Callable[[Measurement, Measurement], float]
    bound: float
    at_most: bool = False

    def gap(self, value: float) -> float:
        """The factor by which the value misses the bound. Up to 1, the target is met."""
        return value / self.bound if self.at_most else self.bound / max(value, 1e-12)


@dataclass(frozen=True)
class Case:
    name: str
    ours: Side | GeometricMean
    peers: Sequence[Side | GeometricMean] = ()
    targets: Sequence[Target] = ()


def faster(times: float) -> Target:
    return Target("speed-up", lambda ours, peer: peer.seconds / ours.seconds, times)


def within(times: float) -> Target:
    return Target("time ratio", lambda ours, peer: ours.seconds / peer.seconds, times, at_most=True)


def memory_under(gigabytes: float) -> Target:
    return Target("peak GB", lambda ours, _: peak(ours) * 2**20 / 1e9, gigabytes, at_most=True)


def score_of(name: str, least: float) -> Target:
    return Target(name, lambda ours, _: ours.scores[name], least)


def peak(measurement: Measurement) -> float:
    assert measurement.peak_mb is not None
    return measurement.peak_mb
