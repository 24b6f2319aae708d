"""How much the subtypes change when patients are left out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.evaluation.analyses.subtyping.study import VERDICT, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.statistics.stability import SUBSAMPLES_PER_SHUFFLE, resamples, resampling_stability
from stratify.methods.subtyping.profiles import sorted_copy
from stratify.methods.subtyping.subtyper import Subtyper

SUBSAMPLE_SHARE = 0.8
SMALL_COHORT = 300  # up to this many patients, there are twice as many refits
QUICK_SIZE, QUICK_SIZE_PER_SUBTYPE = 800, 50  # the most patients in a refit, unless `resamples` is set
REASSIGNMENTS = 20
MIN_PATIENTS = 20
STABLE, FAIRLY_STABLE = 0.8, 0.6


@dataclass
class SubtypeStability(Analysis[SubtypeStudy]):
    paragraph = VERDICT

    ari: pd.Series  # of each subsample
    patients: pd.Series  # the share of subsamples that left each patient's subtype unchanged
    size: int  # of a subsample
    refitted: bool  # False when left-out patients were only reassigned, there being no method to rerun
    of_large_cohort: bool = False  # its subtypes were refined on all patients, as no subsample's are

    @classmethod
    def run(cls, study: SubtypeStudy) -> "SubtypeStability | None":
        # Known classes are not found by the model, and its calls for the unlabelled would pass for stable.
        if not study.has_groups or study.fitted_model is not study.clustering_model:
            return None
        study.announce("Resampling the patients")
        try:
            result = _reassign(study) if study.fitted_model is None else _refit(study, study.fitted_model)
        except InputError as error:
            study.notes.append(f"Stability was not measured, as a subsample could not be refitted. {error}")
            return None
        if result:
            study.patients["stability"] = result.patients
        return result

    @property
    def mean_ari(self) -> float:
        return float(self.ari.mean())

    def metrics(self) -> dict[str, Any]:
        return {"stability" if self.refitted else "reassignment_ari": self.mean_ari}

    def facts(self) -> dict[str, Any]:
        return {"Stability (ARI)": self.mean_ari if self.refitted else None}

    def answer(self) -> list[str]:
        kept = f"{int(100 * self.patients.mean() + 1e-9)}%"  # rounded down, so that 100% means all
        if not self.refitted:
            return [f"When patients are left out, {kept} lie nearest to the centre of their own subtype."]
        ari = self.mean_ari
        word = "stable" if ari >= STABLE else "fairly stable" if ari >= FAIRLY_STABLE else "unstable"
        if ari < STABLE and self.of_large_cohort:
            return [
                f"In refits on subsamples of {self.size:,} patients, {kept} keep their subtype (ARI {ari:.2f}). "
                "The subtypes are either unstable, or too weak to be found in so few."
            ]
        return [
            f"The subtypes are {word}: in refits on subsamples, {kept} of patients keep theirs (ARI {ari:.2f})."
        ]

    def methods(self, cited: str) -> str:
        how = "refitting on" if self.refitted else "assigning left-out patients to the nearest centre in"
        return f"Stability was measured by {how} {len(self.ari)} subsamples of {self.size:,} patients."


def _refit(study: SubtypeStudy, model: Subtyper) -> SubtypeStability | None:
    """Rerun the model on subsamples, at the reported K."""
    prepared, rows, k = study.model_input, study.scorer.space.rows, model.n_clusters_
    rows = rows[prepared.present.any(1).cpu()[rows]]
    groups = study.labels.iloc[rows.numpy()]
    count, size = study.options.resamples, round(SUBSAMPLE_SHARE * len(rows))
    if count is None:
        count = SUBSAMPLES_PER_SHUFFLE * (2 if len(rows) <= SMALL_COHORT else 1)
        size = min(size, max(QUICK_SIZE, QUICK_SIZE_PER_SUBTYPE * k))
    generator = study.options.generator()
    if not count or len(rows) < max(MIN_PATIENTS, 2 * k):
        return None

    def recluster(subsample: Tensor) -> tuple[Tensor, Tensor]:
        seed = int(torch.randint(2**31, (), generator=generator))
        order, patients = sorted_copy(prepared, rows[subsample])
        return subsample[order], model.recluster(_without_absent_omics(patients), [k], seed=seed).cpu()

    reference = torch.tensor(pd.factorize(groups)[0])[None]
    ari, kept = resampling_stability(reference, recluster, resamples(len(rows), size, count, generator))
    patients = pd.Series(kept[0].numpy(), groups.index)
    return SubtypeStability(pd.Series(ari[:, 0].numpy()), patients, size, True, bool(model.n_landmarks_))


def _without_absent_omics(prepared: Prepared) -> Prepared:
    held = [name for name, present in zip(prepared.omics, prepared.present.T, strict=True) if present.any()]
    return prepared.select_omics(held)


def _reassign(study: SubtypeStudy) -> SubtypeStability | None:
    """Give left-out patients the subtype whose centre, among the other patients, is nearest."""
    groups, k, options = study.sampled, study.k, study.options
    count = REASSIGNMENTS if options.resamples is None else options.resamples
    if not count or len(groups) < MIN_PATIENTS:
        return None
    codes = torch.tensor(groups.cat.codes.to_numpy(np.int64))
    squared, members = study.scorer.space.distances.square(), torch.nn.functional.one_hot(codes, k).float()

    def reassign(subsample: Tensor) -> tuple[Tensor, Tensor]:
        drawn = torch.zeros(len(codes), dtype=torch.bool).index_fill_(0, subsample, True)
        weights = members * drawn[:, None]
        weights /= weights.sum(0)
        # The squared distance to a centre is the mean of those to its members, less the members' own variance.
        to_members = squared @ weights
        to_centres = (to_members - (to_members * weights).sum(0) / 2).nan_to_num(torch.inf)
        return (~drawn).nonzero()[:, 0], to_centres[~drawn].argmin(1)[None]

    size = round(SUBSAMPLE_SHARE * len(codes))
    subsamples = resamples(len(codes), size, count, options.generator())
    ari, kept = resampling_stability(codes[None], reassign, subsamples)
    patients = pd.Series(kept[0].numpy(), groups.index)
    return SubtypeStability(pd.Series(ari[:, 0].numpy()), patients, size, refitted=False)
