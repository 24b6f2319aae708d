"""How far each subset of the omics reproduces the subtypes."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import pandas as pd

from stratify.data.clinical.groups import as_groups
from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.evaluation.analyses.subtyping.stability import MIN_PATIENTS
from stratify.evaluation.analyses.subtyping.study import DRIVERS, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Table
from stratify.evaluation.summary import label_agreement
from stratify.methods.subtyping.subtyper import Subtyper

MAX_OMICS_FOR_ALL_SUBSETS = 4
SCORES = ("n_patients", "silhouette", "ari", "logrank_p")


@dataclass
class OmicSubsets(Analysis[SubtypeStudy]):
    section = DRIVERS

    table: pd.DataFrame

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if not study.options.omic_subsets or not study.has_groups:
            return None
        if (model := study.clustering_model) is None:
            study.notes.append(
                "Subsets of the omics were not tried: that needs the method that made the labels."
            )
            return None
        study.announce("Refitting on subsets of the omics")
        omics, rows = list(study.model_input.omics), {}
        for subset in _subsets(omics):
            name, labels = " + ".join(subset), study.labels
            if len(subset) < len(omics):
                try:
                    labels = _refit(model, study.model_input.select_omics(subset), study.options.seed)
                except InputError as error:
                    study.notes.append(f"The subset {name} could not be refitted. {error}")
                    continue
            scores = study.scorer(labels, survival=not model.saw_survival_)
            rows[name] = {"ari_with_subtypes": label_agreement(labels, study.labels).get("ari")}
            rows[name] |= {key: scores[key] for key in SCORES if key in scores}
        return cls(pd.DataFrame.from_dict(rows, orient="index").rename_axis("omics"))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"omic_subsets": self.table}

    def blocks(self) -> Blocks:
        caption = "Refits on subsets of the omics, and their agreement with the subtypes from all of them."
        return [Table(self.table, caption)]


def _subsets(omics: list[str]) -> list[tuple[str, ...]]:
    """Every subset; with many omics, each alone, all but one, and all."""
    n = len(omics)
    sizes = range(1, n + 1) if n <= MAX_OMICS_FOR_ALL_SUBSETS else (1, n - 1, n)
    return [subset for size in sizes for subset in combinations(omics, size)]


def _refit(model: Subtyper, prepared: Prepared, seed: int) -> pd.Series:
    prepared = prepared.select(prepared.present.any(1))
    if len(prepared.patients) < max(MIN_PATIENTS, 2 * model.n_clusters_):
        raise InputError("Too few patients have it.")
    codes = model.recluster(prepared, [model.n_clusters_], seed=seed)[0]
    return as_groups(pd.Series(codes.cpu().numpy(), index=prepared.patients))
