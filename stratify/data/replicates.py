"""Rows of a cohort that are the same patient, and so must stay on one side of every split."""

import copy
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import pdtrc
from torch import Tensor

from stratify.data.clinical.survival import has_survival, survival_of
from stratify.data.cohort import Cohort, as_cohort
from stratify.data.prepare.choice import FeatureChoice
from stratify.data.prepare.recipe import OmicRecipe
from stratify.data.prepare.statistics import order_statistics
from stratify.data.wording import count
from stratify.errors import InputError
from stratify.functional.distances import nearest_rows

N_NEIGHBOURS = 8
MAX_COPIES = 4  # more rows that are alike, with different follow-up, are a small subtype
# Replicates are nearer than this, as a share of the distance to a neighbour beyond them.
NEAR = 1 / 3
NEAR_IF_COMMON, COMMON = 0.6, 0.05  # a real cohort has a few such pairs, but not among 5% of its rows
NEAR_WITH_FOLLOW_UP = 0.75  # for rows with the same time and event
MIN_ROWS = 20  # in fewer, the subtypes themselves are as small as sets of replicates
TAIL_SHARE = 0.05  # a feature's usual range leaves out this much at each end
FALSE_ALARM = 1e-3
MIN_FEATURES, MAX_FEATURES = 10, 512
LARGE_COHORT, LARGE_COHORT_FEATURES = 2000, 128
MAX_FULL_SEARCH, BLOCK = 8192, 2048  # beyond the first, rows are compared within blocks
REPLICATE_ENDING = re.compile(
    r"(?:[-_. ]|(?<=\d))(?:(?:tech|bio)?rep(?:licate|eat)?|dup(?:licate)?|rerun)[-_. ]?(?:\d+|[a-z])?$",
    flags=re.IGNORECASE,
)


@dataclass(frozen=True)
class _Neighbours:
    """The nearest others of the m patients who have one omic."""

    rows: np.ndarray  # (m,) positions in the cohort
    distances: np.ndarray  # (m, k) ascending
    nearest: np.ndarray  # (m, k) positions among the m
    is_continuous: np.ndarray  # (m,) whether the profile has many different values

    def within(self, ratio: float, rank: int) -> np.ndarray:
        """(m, k) marks of the pairs under `ratio` times the distance from each of the two to that neighbour."""
        reference = self.distances[:, rank - 1]
        return self.distances < ratio * np.minimum(reference[:, None], reference[self.nearest])

    def pairs(self, marks: np.ndarray) -> np.ndarray:
        """(2, q) positions in the cohort of the marked pairs."""
        return self.rows[np.stack([marks.nonzero()[0], self.nearest[marks]])]

    def tells_apart(self, pairs: np.ndarray) -> np.ndarray:
        """(q,) whether both of a pair have a continuous profile here, and are not neighbours."""
        own = pd.Index(self.rows).get_indexer(pairs.ravel()).reshape(pairs.shape)
        are_neighbours = (self.nearest[own] == own[::-1, :, None]).any(axis=(0, 2))
        return ((own >= 0) & self.is_continuous[own]).all(axis=0) & ~are_neighbours


def replicate_groups(data: Any) -> pd.Series:
    """A number for each patient, which only replicates share: the `groups` of scikit-learn's GroupKFold.

    Replicates have near-identical profiles in an omic, or ids that differ in an ending such as _rep1.
    """
    cohort = as_cohort(data)
    if cohort.known_replicates is not None:
        labels = cohort.known_replicates.loc[cohort.patients].to_numpy()
    else:
        pairs = np.hstack([_id_pairs(cohort), _profile_pairs(cohort)])
        links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(cohort),) * 2)
        labels = connected_components(links, directed=False)[1]
    return pd.Series(pd.factorize(labels)[0], cohort.patients, name="replicate_group")


def with_replicates(cohort: Cohort) -> Cohort:
    """A copy that knows its replicates, as its selections then do, so that they are searched for once."""
    known = copy.copy(cohort)
    known.known_replicates = replicate_groups(cohort)
    return known


def replicate_notes(cohort: Cohort) -> list[str]:
    """A note that names the replicates, if there are any."""
    groups = replicate_groups(cohort)
    groups = groups[groups.duplicated(keep=False)]
    if groups.empty:
        return []
    names = sorted(
        " = ".join(sorted(repr(str(name)) for name in ids)) for ids in groups.groupby(groups).groups.values()
    )
    return [
        f"{len(groups):,} samples look like replicates of {count(len(names), 'patient')}: "
        f"{'; '.join(names[:10])}{'; and so on' * (len(names) > 10)}. Replicates stay in one fold, but count "
        "as separate patients in intervals and p-values: keep one sample of each patient to avoid that."
    ]


def _id_pairs(cohort: Cohort) -> np.ndarray:
    """(2, m) positions of rows whose ids differ only in a replicate's ending."""
    stems = pd.factorize(cohort.patients.astype(str).str.replace(REPLICATE_ENDING, "", regex=True))[0]
    _, first, sizes = np.unique(stems, return_index=True, return_counts=True)
    # What comes before the ending of tumour_rep1 to tumour_rep40 is a condition, not a patient.
    return np.stack([np.arange(len(stems)), first[stems]])[:, sizes[stems] <= N_NEIGHBOURS]


def _follow_up_codes(cohort: Cohort) -> np.ndarray:
    """(n,) equal numbers for equal time and event; a patient without follow-up equals no one."""
    codes = -1 - cohort.patients.astype(str).argsort().argsort()
    if has_survival(cohort):
        survival = survival_of(cohort, min_events=0)
        usable = survival.usable.numpy()
        times = pd.factorize(survival.time.numpy(), sort=True)[0]
        codes[usable] = (2 * times + survival.event.numpy())[usable]
    return pd.factorize(codes, sort=True)[0]


def _profile_pairs(cohort: Cohort) -> np.ndarray:
    """(2, m) positions of rows that are far closer in some omic than either is to its other neighbours."""
    follow_up, pairs = _follow_up_codes(cohort), [np.zeros((2, 0), np.intp)]
    omics = [found for name in cohort.omics if (found := _neighbours(cohort, name, follow_up))]
    for omic in omics:
        near = _near_pairs(omic)
        # One assay that was filed twice does not make one patient of two whom another omic tells apart.
        for other in omics:
            near = near[:, ~other.tells_apart(near)]
        close = omic.pairs(omic.within(NEAR_WITH_FOLLOW_UP, N_NEIGHBOURS))
        pairs += [near, _same_follow_up(close, follow_up)]
    return np.hstack(pairs)


def _neighbours(cohort: Cohort, name: str, follow_up: np.ndarray) -> _Neighbours | None:
    """Search by the prepared values of features from all over the omic; None if it is too small for that."""
    frame = cohort.omics[name]
    width = MAX_FEATURES if len(frame) <= LARGE_COHORT else LARGE_COHORT_FEATURES
    columns = np.linspace(0, frame.shape[1] - 1, min(width, frame.shape[1])).astype(int)
    some = pd.DataFrame(frame.to_numpy().take(columns, axis=1), frame.index, copy=False)
    recipe = OmicRecipe(name, cohort.sources[name])
    try:
        values, kept = recipe.fit(some, cohort.kinds.get(name), FeatureChoice())
    except InputError:  # the fit says what is wrong with the omic
        return None
    if len(values) <= N_NEIGHBOURS or values.shape[1] < MIN_FEATURES:
        return None
    is_continuous = (np.diff(np.sort(values, axis=1), axis=1) > 0).sum(axis=1) + 1 >= MIN_FEATURES
    if is_continuous.any():
        # Otherwise one extreme value in common, such as an amplified gene, would outweigh the whole profile.
        extreme = int(TAIL_SHARE * len(values))
        _, low, _, high, _ = order_statistics(values, np.zeros(values.shape[1], dtype=int), extreme)
        values = values.clip(low - (high - low), high + (high - low))
    rows = cohort.patients.get_indexer(frame.index[kept])
    return _Neighbours(rows, *_search(torch.from_numpy(values), follow_up[rows]), is_continuous)


def _search(x: Tensor, follow_up: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (m, k) distances to each row's nearest others, and their positions.

    To keep the time linear, a row of a very large cohort meets only those with the same follow-up or a
    similar score on the leading component, and a few thousand more.
    """
    if len(x) <= MAX_FULL_SEARCH:
        distances, nearest = nearest_rows(x, N_NEIGHBOURS)
        return distances.numpy(), nearest.numpy()
    centred = x - x.mean(0)
    leading = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    distances = x.new_empty(len(x), 2, N_NEIGHBOURS)
    nearest = torch.empty_like(distances, dtype=torch.long)
    for search, key in enumerate((leading, torch.from_numpy(follow_up))):
        for rows in key.argsort(stable=True).tensor_split(math.ceil(len(x) / BLOCK)):
            distances[rows, search], found = nearest_rows(x[rows], N_NEIGHBOURS)
            nearest[rows, search] = rows[found]
    distances[:, 1][(nearest[:, 1, :, None] == nearest[:, :1]).any(2)] = torch.inf  # found by both searches
    distances, best = distances.flatten(1).topk(N_NEIGHBOURS, largest=False)
    return distances.numpy(), nearest.flatten(1).gather(1, best).numpy()


def _near_pairs(omic: _Neighbours) -> np.ndarray:
    """The pairs that are replicates by their profiles alone. Different patients do have the same mutations."""
    n = len(omic.rows)
    if n < MIN_ROWS:
        return np.zeros((2, 0), np.intp)
    # In d dimensions, a share r^d of a row's neighbours lies within r times the last one's distance. That gives
    # d, which is low with few features or factors, and then the r that a row comes under with a given chance.
    half, last = omic.distances[:, N_NEIGHBOURS // 2 - 1], omic.distances[:, -1]
    halving = float(np.median(half / np.where(last > 0, last, 1)))
    common, rare = (
        omic.within(min(ratio, halving ** -math.log2(chance)), MAX_COPIES) & omic.is_continuous[:, None]
        for ratio, chance in ((NEAR_IF_COMMON, FALSE_ALARM), (NEAR, FALSE_ALARM / omic.distances.size))
    )
    return omic.pairs(common if common.any(axis=1).sum() > max(COMMON * n, MAX_COPIES) else rare)


def _same_follow_up(pairs: np.ndarray, follow_up: np.ndarray) -> np.ndarray:
    """Those of the (2, m) pairs that share a rare follow-up, if more do than would by chance."""
    pairs = np.unique(np.sort(pairs, axis=0), axis=1)
    sizes = np.bincount(follow_up)[follow_up]
    others = np.where(sizes <= 2 * N_NEIGHBOURS, sizes - 1, 0)
    same = pairs[:, (follow_up[pairs[0]] == follow_up[pairs[1]]) & (others[pairs[0]] > 0)]
    expected = pairs.shape[1] * others.mean() / (len(follow_up) - 1)
    return same if same.size and pdtrc(same.shape[1] - 1, expected) < FALSE_ALARM else same[:, :0]
