"""Whether patients thin out between two groups, or run on from one into the other.

Any method cuts a gradient into groups that differ, so a difference proves nothing. The patients are instead
placed along the line from one group to the other. On a gradient, no stretch between the groups' cores is
sparser than both cores. The labels only say where to look: every patient near the line is counted.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special
from scipy.sparse.csgraph import connected_components

from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.statistics.discriminant import stratified_folds

MIN_GROUP = 5
MAX_DENSITY = (
    0.5  # of a gap, relative to the sparser core. In a large cohort, a slight dent is significant too
)
# The ridge of the discriminant, as a share of the squared distance between the groups. It keeps directions of
# little variance from being blown up: those hold the slight bends that every gradient has.
RIDGE = 0.02
REACH = 0.95  # this quantile of a group bounds the patients near the line
STRETCHES = np.array([(0, 1), (0, 0.5), (0.25, 0.75), (0.5, 1)])  # of the way from one core to the other
# A path is a curve if it passes this far from the line: as a share of the line's length, and in its own spread.
BEND, BEND_IN_SPREADS = 0.1, 1.5


Group = tuple[int, ...]  # the codes of one subtype, or of several that are pooled
Pair = tuple[Group, Group]


@dataclass
class View:
    """The patients who have some omics, as principal components."""

    name: str
    points: np.ndarray  # (n, d)
    codes: np.ndarray  # (n,) of their subtypes
    steps: np.ndarray  # (calls, d) how far each 0/1 or other whole-numbered feature moves a patient
    rng: np.random.Generator
    curves: list[set[int]] = field(default_factory=list)  # the subtypes that were found to lie on one

    def project(self, directions: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Any one mutation splits a cohort in two, so patients are spread over the longest step of one call."""
        positions = self.points[rows] @ directions
        return positions + self.rng.uniform(-0.5, 0.5, positions.shape) * abs(self.steps @ directions).max(
            0, initial=0
        )

    @cached_property
    def folds(self) -> np.ndarray:
        return stratified_folds(self.codes, self.rng)


@dataclass
class Valley:
    """The sparsest stretch between two groups."""

    view: str
    p: float  # that it is no sparser than one of the cores
    density: float  # relative to the sparser core
    positions: np.ndarray  # of the patients near the line, with the groups' medians at 0 and 1
    codes: np.ndarray  # of their subtypes

    @property
    def rank(self) -> tuple[bool, float]:
        """Smaller for a clearer gap."""
        return not self.density <= MAX_DENSITY, self.p


@dataclass
class Search:
    """Every test that was made. Slices of one real group are small, so they are also tested pooled."""

    levels: list[list[Pair]]  # the neighbours among the subtypes, and again after each pooling
    valleys: dict[Pair, Valley]  # each pair's clearest, where it could be tested
    n_tests: int

    def adjusted_p(self, pair: Pair) -> float:
        return min(1.0, self.valleys[pair].p * self.n_tests)

    def is_gap(self, pair: Pair) -> bool:
        return (
            pair in self.valleys
            and self.valleys[pair].density <= MAX_DENSITY
            and self.adjusted_p(pair) <= SIGNIFICANCE
        )

    def separate_groups(self, k: int) -> np.ndarray:
        """Number the sets of subtypes that gaps part. The ends of a horseshoe are joined by its middle."""
        parts = [np.zeros(k, int)]
        for pairs in self.levels:
            linked = np.zeros((k, k), bool)
            for pair in pairs:
                for group in pair if self.is_gap(pair) else [pair[0] + pair[1]]:
                    linked[group[0], group] = True
            parts.append(connected_components(linked, directed=False)[1])
        return np.unique(parts, axis=1, return_inverse=True)[1]


def search_gaps(squared_distances: np.ndarray, codes: np.ndarray, views: list[View]) -> Search:
    """Test all neighbours in all views, pool the two with the least sign of a gap, and go on until two are left."""
    members = (codes[:, None] == np.arange(codes.max() + 1)).astype(squared_distances.dtype)
    sums, sizes = members.T @ squared_distances @ members, members.sum(0)
    groups: list[Group] = [(code,) for code in np.flatnonzero(sizes >= MIN_GROUP).tolist()]
    search = Search([], {}, 0)
    while len(groups) > 1:
        pairs = _neighbours(groups, sums, sizes)
        for pair in pairs:
            if pair not in search.valleys and (
                found := [v for view in views if (v := _find_valley(view, pair, groups))]
            ):
                search.valleys[pair] = min(found, key=lambda valley: valley.rank)
                search.n_tests += len(found)
        search.levels.append(pairs)
        # Large p-values are in no meaningful order, so they tie, and the first such pair is taken.
        p = [
            min(search.valleys[pair].p, SIGNIFICANCE) if pair in search.valleys else SIGNIFICANCE
            for pair in pairs
        ]
        weakest = pairs[np.argmax(p)]
        groups = sorted(
            [*(group for group in groups if group not in weakest), tuple(sorted(weakest[0] + weakest[1]))]
        )
    return search


def _neighbours(groups: list[Group], sums: np.ndarray, sizes: np.ndarray) -> list[Pair]:
    """The pairs to which no third group is nearer than they are to each other, in Ward's order of merging.

    This is the relative neighbourhood graph of the centres. It is connected, and follows a curved gradient.
    `sums` are those of the squared distances between the patients of every two subtypes.
    """
    pooled = np.array([np.bincount(group, minlength=len(sizes)) for group in groups])
    sums, sizes = pooled @ sums @ pooled.T, pooled @ sizes
    within = sums.diagonal() / (sizes * (sizes - 1))
    between = (sums + sums.T) / (2 * np.outer(sizes, sizes)) - (within[:, None] + within) / 2
    np.fill_diagonal(between, np.inf)
    near = np.triu(between <= np.maximum(between[:, None], between[None]).min(2), 1)
    ward = between / (1 / sizes[:, None] + 1 / sizes)
    return [(groups[a], groups[b]) for a, b in np.argwhere(near)[ward[near].argsort()]]


def _find_valley(view: View, pair: Pair, groups: list[Group]) -> Valley | None:
    points, (first, second) = view.points, (np.isin(view.codes, group) for group in pair)
    if min(first.sum(), second.sum()) < MIN_GROUP:
        return None
    start, end = points[first].mean(0), points[second].mean(0)
    line, middle, positions = end - start, (start + end) / 2, np.zeros(len(points))
    if not (ridge := RIDGE * line @ line) > 0:
        return None
    # A direction that was fitted to a patient's own label would push that patient away from the border.
    for held_out in view.folds:
        _, direction = _discriminant(points[first & ~held_out], points[second & ~held_out], ridge)
        direction /= np.linalg.norm(direction) or 1
        positions[held_out] = view.project(direction, held_out) - middle @ direction

    # Without the patients of other groups, the narrow border that two of many groups share would pass for a gap.
    near, others = (
        np.ones(len(points), bool),
        [np.isin(view.codes, group) for group in groups if group not in pair],
    )
    if centres := [points[members].mean(0) - middle for members in others if members.any()]:
        precision, direction = _discriminant(points[first], points[second], ridge)
        sideways = centres - np.outer(centres @ direction, line) / (direction @ line)
        aside = view.project(precision @ sideways.T)
        reach = np.maximum(*(np.quantile(aside[members], REACH, axis=0) for members in (first, second)))
        near = (aside <= reach).all(1)
    if not (first & near).any() or not (second & near).any():
        return None

    def along(positions: np.ndarray) -> Valley:
        zero, one = np.median(positions[first]), np.median(positions[second])
        p, density = _sparsest_stretch(positions[near], first[near], second[near])
        return Valley(view.name, p, density, (positions[near] - zero) / (one - zero or 1), view.codes[near])

    # Seen from a straight line, patients pile up at the ends of a curve, so its own path must show the gap too.
    valleys, subtypes = [along(positions)], {*pair[0], *pair[1]}
    if _is_curve(points - middle, positions, first, second, line):
        view.curves.append(subtypes)
    if any(curve <= subtypes for curve in view.curves):
        valleys.append(along(_along_arc(points, positions, first, second)))
    return max(valleys, key=lambda valley: valley.rank)


def _discriminant(first: np.ndarray, second: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """The inverse covariance within two groups of points, and Fisher's direction from one to the other."""
    residuals = np.concatenate([first - first.mean(0), second - second.mean(0)])
    precision = np.linalg.inv(residuals.T @ residuals / len(residuals) + ridge * np.eye(first.shape[1]))
    return precision, precision @ (second.mean(0) - first.mean(0))


def _core(positions: np.ndarray) -> np.ndarray:
    """The ends of the middle half."""
    quarter = (len(positions) - 1) // 4
    return np.sort(positions)[[quarter, -1 - quarter]]


def _sparsest_stretch(positions: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The p-value and the relative density of the clearest valley between the two groups' cores.

    A stretch as dense as a core would get its share, by length, of the patients in both. It must fall short of
    that against each core, so it takes the larger of two binomial p-values (Jeffreys'), times the stretches tried.
    """
    cores = np.array([_core(positions[first]), _core(positions[second])])
    if (way := cores[1, 0] - cores[0, 1]) <= 0:
        return 1.0, np.nan
    stretches = cores[0, 1] + way * STRETCHES
    inside = ((positions > stretches[:, :1]) & (positions < stretches[:, 1:])).sum(1)
    # A core starts and ends at a patient, and so holds one more than its length earns.
    in_core = ((positions >= cores[:, :1]) & (positions <= cores[:, 1:])).sum(1, keepdims=True) - 1
    length, core_length = np.diff(stretches).T, np.diff(cores)
    p = special.betainc(in_core + 0.5, inside + 0.5, core_length / (core_length + length)).max(0)
    density = (inside / length * core_length / in_core.clip(1)).max(0)
    best = np.lexsort((p, density > MAX_DENSITY))[0]
    return min(1.0, float(p[best]) * len(STRETCHES)), float(density[best])


def _is_curve(
    points: np.ndarray, positions: np.ndarray, first: np.ndarray, second: np.ndarray, line: np.ndarray
) -> bool:
    """Whether the patients halfway between the cores lie together, to one side of the line."""
    start, end = _core(positions[first])[1], _core(positions[second])[0]
    halfway = points[(first | second) & (abs(positions - (start + end) / 2) < (end - start) / 4)]
    if len(halfway) < 3:
        return False
    offsets = halfway - np.outer(halfway @ line, line) / (line @ line)
    mean = offsets.mean(0)
    squared_bend = mean @ mean - offsets.var(0, ddof=1).sum() / len(offsets)  # less what noise adds
    return bool(
        squared_bend > BEND**2 * line @ line
        and squared_bend > BEND_IN_SPREADS**2 * (offsets @ mean).var(ddof=1) / (mean @ mean)
    )


def _along_arc(
    points: np.ndarray, positions: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Each patient's angle on the circle through the border of the two groups and their outer parts."""
    for _ in range(2):  # the angles then give a better order than the line did
        inner_first = first & (positions >= np.quantile(positions[first], 2 / 3))
        inner_second = second & (positions <= np.quantile(positions[second], 1 / 3))
        parts = [first & ~inner_first, second & ~inner_second, inner_first, inner_second]
        if not all(part.any() for part in parts):
            break
        start, end, *inner = (points[part].mean(0) for part in parts)
        middle, half = (start + end) / 2, np.linalg.norm(end - start) / 2
        forward, border = (end - start) / (2 * half), np.mean(inner, axis=0) - middle
        outward = border - border @ forward * forward
        height = np.linalg.norm(outward)
        centre = (border @ border - half**2) / (2 * height)
        positions = np.arctan2((points - middle) @ forward, (points - middle) @ outward / height - centre)
    return positions
