"""Refits on subsamples of the patients, and on subsets of the omics."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.groups import as_groups
from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.stability import ROUND, resamples, resampling_stability
from stratify.evaluation.summary import Scorer, label_agreement
from stratify.methods.subtyping.space import Space

SHARE = 0.8
SMALL_COHORT = 300
QUICK_SIZE, QUICK_SIZE_PER_SUBTYPE = 800, 50  # the most patients in a refit, unless `resamples` is set
REASSIGNMENTS = 20
MIN_PATIENTS = 20
MAX_OMICS_IN_FULL = 4


@dataclass
class StabilityEvidence:
    """`refitted` is False when left-out patients were only reassigned, there being no method to rerun."""

    ari: pd.DataFrame  # a row per resample, a column per K
    patients: pd.Series  # the share of resamples that left each patient's subtype unchanged
    size: int
    refitted: bool


def refit_stability(
    model: Any, prepared: Prepared, rows: Tensor, by_k: pd.DataFrame, options: EvidenceOptions
) -> StabilityEvidence | None:
    """Rerun the model on subsamples of `rows`, for each K among the columns of `by_k`."""
    rows = rows[prepared.present.any(1).cpu()[rows]]
    count, size = options.resamples, round(SHARE * len(rows))
    if count is None:
        count = ROUND * (2 if len(rows) <= SMALL_COHORT else 1)
        size = min(size, max(QUICK_SIZE, QUICK_SIZE_PER_SUBTYPE * model.n_clusters_))
    if not count or len(rows) < max(MIN_PATIENTS, 2 * max(by_k.columns)):
        return None
    generator, ks, by_k = options.generator(), list(by_k.columns), by_k.iloc[rows.numpy()]

    def recluster(subsample: Tensor) -> tuple[Tensor, Tensor]:
        seed = int(torch.randint(2**31, (), generator=generator))
        return subsample, model.recluster(_held_omics(prepared.select(rows[subsample])), ks, seed=seed).cpu()

    reference = torch.tensor(np.stack([pd.factorize(by_k[k])[0] for k in ks]))
    ari, kept = resampling_stability(reference, recluster, resamples(len(rows), size, count, generator))
    patients = pd.Series(kept[ks.index(model.n_clusters_)].numpy(), by_k.index)
    return StabilityEvidence(pd.DataFrame(ari.numpy(), columns=ks), patients, size, refitted=True)


def _held_omics(prepared: Prepared) -> Prepared:
    held = [name for name, present in zip(prepared.omics, prepared.present.T, strict=True) if present.any()]
    return prepared.select_omics(held)


def reassignment_stability(
    space: Space, groups: pd.Series, options: EvidenceOptions
) -> StabilityEvidence | None:
    """Give left-out patients the subtype whose centre, among the other patients, is nearest."""
    groups = groups.iloc[space.rows.numpy()]
    count = REASSIGNMENTS if options.resamples is None else options.resamples
    if not count or len(groups) < MIN_PATIENTS:
        return None
    codes, k = torch.tensor(groups.cat.codes.to_numpy(np.int64)), len(groups.cat.categories)
    squared, members = space.distances.square(), torch.nn.functional.one_hot(codes, k).float()

    def reassign(subsample: Tensor) -> tuple[Tensor, Tensor]:
        drawn = torch.zeros(len(codes), dtype=torch.bool).index_fill_(0, subsample, True)
        weights = members * drawn[:, None]
        weights /= weights.sum(0)
        to_members = squared @ weights
        to_centres = (to_members - (to_members * weights).sum(0) / 2).nan_to_num(torch.inf)
        return (~drawn).nonzero()[:, 0], to_centres[~drawn].argmin(1)[None]

    size = round(SHARE * len(codes))
    ari, kept = resampling_stability(
        codes[None], reassign, resamples(len(codes), size, count, options.generator())
    )
    patients = pd.Series(kept[0].numpy(), groups.index)
    return StabilityEvidence(pd.DataFrame(ari.numpy(), columns=[k]), patients, size, refitted=False)


def omic_subsets(
    model: Any, prepared: Prepared, scorer: Scorer, groups: pd.Series, notes: list[str]
) -> pd.DataFrame:
    """Refit at the same K on each subset of the omics; with many omics, on each alone and on all but one."""
    names = list(prepared.omics)
    sizes = range(1, len(names) + 1) if len(names) <= MAX_OMICS_IN_FULL else (1, len(names) - 1, len(names))
    rows = {}
    for subset in (subset for size in sizes for subset in combinations(names, size)):
        labels = groups
        if len(subset) < len(names):
            try:
                labels = _refit(model, prepared.select_omics(subset), scorer.options.seed)
            except InputError as error:
                notes.append(f"The subset {' + '.join(subset)} could not be refitted. {error}")
                continue
        scores = scorer(labels, survival=not model.saw_survival_)
        shown: dict[str, Any] = {
            key: scores[key] for key in ("n_patients", "silhouette", "ari", "logrank_p") if key in scores
        }
        rows[" + ".join(subset)] = {"ari_with_subtypes": label_agreement(labels, groups).get("ari"), **shown}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("omics")


def _refit(model: Any, prepared: Prepared, seed: int) -> pd.Series:
    prepared = prepared.select(prepared.present.any(1).nonzero()[:, 0])
    if len(prepared.patients) < max(MIN_PATIENTS, 2 * model.n_clusters_):
        raise InputError("Too few patients have it.")
    codes = model.recluster(prepared, [model.n_clusters_], seed=seed)[0]
    return as_groups(pd.Series(codes.cpu().numpy(), index=prepared.patients))
