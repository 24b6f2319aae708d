"""Gather the evidence for a set of subtypes."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch

from stratify.data.clinical.columns import find_column
from stratify.data.clinical.variables import as_variable
from stratify.data.cohort import Cohort, as_cohort
from stratify.data.datasets import BRCA_CAVEAT
from stratify.data.io.gene_sets import read_gene_sets
from stratify.data.leaks import refuse_outcome_columns, refuse_outcome_values
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.wording import count, examples
from stratify.devices import full_precision
from stratify.errors import InputError
from stratify.evaluation.analyses.classification.accuracy import Accuracy
from stratify.evaluation.analyses.classification.calibration import Calibration
from stratify.evaluation.analyses.subtyping.by_k import ByK
from stratify.evaluation.analyses.subtyping.cards import Cards
from stratify.evaluation.analyses.subtyping.clinical import ClinicalAssociation
from stratify.evaluation.analyses.subtyping.confounders import Confounders
from stratify.evaluation.analyses.subtyping.crosstabs import Crosstabs
from stratify.evaluation.analyses.subtyping.gaps import Gaps
from stratify.evaluation.analyses.subtyping.heads import HeadScores
from stratify.evaluation.analyses.subtyping.heatmaps import Heatmaps
from stratify.evaluation.analyses.subtyping.importance import Importance
from stratify.evaluation.analyses.subtyping.known_labels import KnownLabels
from stratify.evaluation.analyses.subtyping.markers import Markers
from stratify.evaluation.analyses.subtyping.mutations import Mutations
from stratify.evaluation.analyses.subtyping.omic_subsets import OmicSubsets
from stratify.evaluation.analyses.subtyping.overview import Overview
from stratify.evaluation.analyses.subtyping.pathways import Pathways
from stratify.evaluation.analyses.subtyping.replication import Replication
from stratify.evaluation.analyses.subtyping.stability import SubtypeStability
from stratify.evaluation.analyses.subtyping.study import SubtypeStudy
from stratify.evaluation.analyses.subtyping.survival import SurvivalComparison
from stratify.evaluation.analyses.subtyping.survival_by_column import SurvivalByColumn
from stratify.evaluation.analyses.subtyping.table_one import TableOne
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.evidence import Evidence
from stratify.evaluation.held_out import hiding_trained, within
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.summary import align_labels, known_labels
from stratify.methods.subtype_model import SubtypeModel
from stratify.methods.subtyping.names import Names, new_names, with_names
from stratify.methods.subtyping.subtyper import Subtyper, nameable

__all__ = [
    "ANALYSES",
    "EvidenceOptions",
    "SubtypeEvidence",
    "check_options",
    "evaluate_subtypes",
    "validate_subtypes",
]

MAX_SUBTYPES = 100
MAX_CURVES = 30

# They run in this order, and the report follows it.
ANALYSES: tuple[type[Analysis[SubtypeStudy]], ...] = (
    Replication,
    Accuracy,
    Calibration,
    Overview,
    Gaps,
    SubtypeStability,
    SurvivalComparison,
    SurvivalByColumn,
    ByK,
    Confounders,
    HeadScores,
    Crosstabs,
    KnownLabels,
    ClinicalAssociation,
    TableOne,
    Importance,
    Markers,
    Mutations,
    Pathways,
    Heatmaps,
    OmicSubsets,
    Cards,
)


@dataclass(kw_only=True)
class SubtypeEvidence(Evidence):
    """What `evaluate_subtypes` returns.

    The properties are shortcuts to what the figures take. Where an analysis did not apply, they are None or
    an empty table. Everything else is in `tables()` and `result(analysis)`.
    """

    labels: pd.Series
    options: EvidenceOptions
    time_unit: str | None

    @property
    def k(self) -> int:
        return len(self.labels.cat.categories)

    @property
    def structure(self) -> Gaps | None:
        return self.result(Gaps)

    @property
    def survival(self) -> SurvivalComparison | None:
        return self.result(SurvivalComparison)

    @property
    def by_k(self) -> pd.DataFrame:
        return found.table if (found := self.result(ByK)) else pd.DataFrame()

    @property
    def importance(self) -> pd.DataFrame:
        return found.features if (found := self.result(Importance)) else pd.DataFrame()

    @property
    def contributions(self) -> pd.DataFrame:
        return found.omics if (found := self.result(Importance)) else pd.DataFrame()

    @property
    def profiles(self) -> pd.DataFrame:
        return found.profiles if (found := self.result(Heatmaps)) else pd.DataFrame()

    @property
    def calls(self) -> pd.DataFrame:
        return found.calls if (found := self.result(Heatmaps)) else pd.DataFrame()

    @property
    def pathway_matrices(self) -> tuple[pd.DataFrame, pd.DataFrame] | None:
        return found.matrices() if (found := self.result(Pathways)) else None

    @property
    def tracks(self) -> pd.DataFrame:
        return found.tracks if (found := self.result(ClinicalAssociation)) else pd.DataFrame()

    @property
    def mutations_by_prognosis(self) -> pd.DataFrame:
        return found.by_prognosis if (found := self.result(Mutations)) else pd.DataFrame()


@full_precision()
def evaluate_subtypes(
    cohort: Any,
    labels: Any,
    *,
    model: SubtypeModel | None = None,
    prepared: Prepared | None = None,
    adjust: Sequence[str] = (),
    names: Names | None = None,
    options: EvidenceOptions | None = None,
    analyses: Sequence[type[Analysis[SubtypeStudy]]] = (),
    progress: Callable[[str], None] | None = None,
) -> SubtypeEvidence:
    """Test subtypes against survival, clinical columns, chance and confounders, and find what drives them.

    `labels` may be a `model`'s own, its predictions for new patients, or any other tool's. `prepared` is the
    cohort as that model prepared it, which is then not done again. Without either, `adjust` names clinical
    columns to regress out of the omics. `names` replace the labels in the evidence, and leave `model` as it is.
    `analyses` run after those of `ANALYSES`.
    """
    cohort, options = as_cohort(cohort), options or EvidenceOptions()
    check_options(cohort, options)
    groups = align_labels(cohort, labels)
    if (k := len(groups.cat.categories)) > MAX_SUBTYPES:
        raise InputError(
            f"The labels have {k:,} different values, and at most {MAX_SUBTYPES} subtypes can be evaluated. "
            "Check that the column holds subtypes, not ids or scores."
        )
    if names is not None and model is not None:
        names = new_names(nameable(model).subtypes_, names)
        groups, model = groups.cat.rename_categories(names), copy(nameable(model)).rename(names)
    elif names is not None:
        groups = with_names(groups, names)
    if progress:
        progress("Scoring the subtypes")
    if prepared is None:
        prepared = (
            Preprocessor(adjust=adjust).fit_transform(cohort) if model is None else model.prepare(cohort)
        )
    if model is not None:
        refuse_outcome_values(cohort)
    refuse_outcome_columns(cohort.clinical, prepared.preprocessor.adjust, "adjust")
    study = make_study(cohort, groups, model, prepared, options)
    return SubtypeEvidence(
        results=study.run([*ANALYSES, *analyses], progress),
        preprocessing=study.model_input.summary(),
        method_tables={} if model is None else model.tables(),
        notes=study.notes,
        cohort=cohort,
        caveats=study.caveats,
        labels=groups,
        options=options,
        time_unit=cohort.time_unit,
    )


def validate_subtypes(model: SubtypeModel, data: Any, **arguments: Any) -> SubtypeEvidence:
    """Assign a new cohort's patients, test whether the subtypes replicate, and weigh the other evidence.

    `data` may be the result of `model.prepare`, for its options. `arguments` go to `evaluate_subtypes`.
    """
    prepared = model.prepare(data)
    return evaluate_subtypes(
        prepared.cohort, model.predict(prepared), model=model, prepared=prepared, **arguments
    )


def check_options(cohort: Cohort, options: EvidenceOptions) -> None:
    """Refuse options that name unsuitable columns or files. This is quick, so it can come before a long fit."""
    for name in (*options.batch, *options.crosstabs, *options.kaplan_meier):
        column = find_column(cohort.clinical, name)
        if name in options.kaplan_meier and as_variable(column).levels().nunique() > MAX_CURVES:
            raise InputError(
                f"The column {name!r} has over {MAX_CURVES} levels, too many for survival curves."
            )
    options.check_covariates(cohort.clinical)
    read_gene_sets(options.gene_sets)


def make_study(
    cohort: Cohort,
    groups: pd.Series,
    model: SubtypeModel | None,
    prepared: Prepared,
    options: EvidenceOptions,
) -> SubtypeStudy:
    """What the analyses work from, for the patients that `align_labels` gave a group."""
    fitted_model = model if isinstance(model, Subtyper) and _are_own_labels(model, groups) else None
    if fitted_model is not None:  # these are the training patients, even if they were prepared as new ones
        prepared = replace(prepared, applied={})
    scored = prepared.measured_only()
    if fitted_model is not None and not prepared.preprocessor.is_standard:
        # Whatever a method does to reproduce its program, all methods are scored on the same values.
        scored = Preprocessor(adjust=prepared.preprocessor.adjust).fit_transform(cohort)
    notes = list(
        dict.fromkeys([*cohort.notes, *(fitted_model.notes_ if fitted_model else ()), *scored.notes])
    )
    if len(groups) < len(cohort):
        notes.append(
            f"Left out of the evidence: {count(len(cohort) - len(groups), 'patient')} without a label."
        )
        cohort = cohort.select(groups.index)
    caveats = [BRCA_CAVEAT] if BRCA_CAVEAT in notes and known_labels(cohort) is not None else []
    unhidden_input, cohort = _restricted_to(cohort, prepared), hiding_trained(cohort, model)
    model_input = replace(unhidden_input, cohort=cohort)
    return SubtypeStudy(
        cohort=cohort,
        prepared=model_input if scored is prepared else _restricted_to(cohort, scored),
        labels=groups,
        model=model,
        fitted_model=fitted_model,
        model_input=model_input,
        unhidden_input=unhidden_input,
        options=within(cohort, options),
        notes=[note for note in notes if note not in caveats],
        caveats=caveats,
    )


def _are_own_labels(model: Subtyper, groups: pd.Series) -> bool:
    own = getattr(model, "labels_", pd.Series())  # a saved model may hold no patient
    return len(own) == len(groups) and own.reindex(groups.index).tolist() == groups.tolist()


def _restricted_to(cohort: Cohort, prepared: Prepared) -> Prepared:
    """The prepared omics of this cohort's patients, in its order."""
    if not prepared.patients.equals(cohort.patients):
        rows = prepared.patients.get_indexer(cohort.patients)
        if (rows < 0).any():
            raise InputError(
                f"`prepared` lacks the patient {examples(cohort.patients[rows < 0])}. Prepare the same cohort."
            )
        prepared = prepared.select(torch.from_numpy(rows))
    return replace(prepared, cohort=cohort)
