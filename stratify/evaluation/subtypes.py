"""Gather the evidence for a set of subtypes."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import torch

from stratify.data.clinical.columns import find_column
from stratify.data.clinical.covariates import CovariateEncoder, usual_covariates
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.clinical.survival import has_survival
from stratify.data.clinical.variables import as_variable
from stratify.data.cohort import Cohort, as_cohort
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.wording import count, examples
from stratify.errors import InputError
from stratify.evaluation import drivers, resampling
from stratify.evaluation.clinical import (
    clinical_association,
    cross_table,
)
from stratify.evaluation.confounders import check_confounders
from stratify.evaluation.evidence import SubtypeEvidence
from stratify.evaluation.mutations import mutation_frequencies, prognosis_groups
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.structure import single_cluster_test
from stratify.evaluation.summary import (
    LABEL,
    Scorer,
    align_labels,
    cross_fitted,
    held_out_c_index,
    logrank_scores,
    p_values,
)
from stratify.evaluation.survival import analyse_survival, with_groups

__all__ = ["EvidenceOptions", "SubtypeEvidence", "check_options", "evaluate_subtypes"]

MAX_SUBTYPES = 100
MAX_CURVES = 30
MAX_TRACKS, MAX_TRACK_LEVELS = 5, 10


def evaluate_subtypes(
    cohort: Any,
    labels: Any,
    *,
    model: Any = None,
    prepared: Prepared | None = None,
    adjust: Sequence[str] = (),
    options: EvidenceOptions | None = None,
    progress: Callable[[str], None] | None = None,
) -> SubtypeEvidence:
    """Test subtypes against survival, clinical columns, chance and confounders, and find what drives them.

    `labels` may be a `model`'s own, its predictions for new patients, or any other tool's. `prepared` is
    the cohort as that model prepared it, where that took options such as a feature map. Without a model,
    `adjust` names clinical columns to regress out of the omics.
    """
    cohort, options = as_cohort(cohort), options or EvidenceOptions()
    announce = progress or (lambda _: None)
    check_options(cohort, options)
    announce("Scoring the subtypes")
    groups = align_labels(cohort, labels)
    preprocessor = Preprocessor(adjust=adjust) if model is None else model.preprocessor_
    if model is None:
        prepared = preprocessor.fit_transform(cohort)
    evidence, scorer = _start(cohort, groups, model, preprocessor, prepared, options)
    announce("Testing against a single cluster")
    evidence.structure = single_cluster_test(scorer.prepared, scorer.space, options)
    if scorer.outcome is not None:
        announce("Comparing survival")
        _add_survival(evidence, scorer, scorer.outcome)
    elif has_survival(scorer.cohort):
        evidence.notes.append("Survival was not compared: no patient with usable follow-up has an event.")
    if scorer.cohort.clinical is not None:
        announce("Testing the clinical columns")
        _add_clinical(evidence, scorer.cohort.clinical)
    if 1 < evidence.k < len(evidence.labels):
        announce("Looking for confounders")
        _add_confounders(evidence, scorer)
        announce("Resampling the patients")
        _add_stability(evidence, scorer)
        announce("Finding what drives the subtypes")
        _add_drivers(evidence, scorer)
    return evidence


def check_options(cohort: Cohort, options: EvidenceOptions) -> None:
    """Refuse options that name unsuitable columns. This is quick, so it can come before a long fit."""
    for name in (*options.batch, *options.crosstabs, *options.kaplan_meier):
        column = find_column(cohort.clinical, name)
        if name in options.kaplan_meier and as_variable(column).levels().nunique() > MAX_CURVES:
            raise InputError(
                f"The column {name!r} has over {MAX_CURVES} levels, too many for survival curves."
            )
    if outcomes := [name for name in options.covariates or () if is_survival_column(name)]:
        raise InputError(f"covariates cannot hold the outcome {examples(outcomes)}. Leave it out.")
    CovariateEncoder(options.covariates or ()).fit(cohort.clinical)


def _start(
    cohort: Cohort,
    groups: pd.Series,
    model: Any,
    preprocessor: Preprocessor,
    prepared: Prepared | None,
    options: EvidenceOptions,
) -> tuple[SubtypeEvidence, Scorer]:
    if (k := len(groups.cat.categories)) > MAX_SUBTYPES:
        raise InputError(
            f"The labels have {k:,} different values, and at most {MAX_SUBTYPES} subtypes can be evaluated. "
            "Check that the column holds subtypes, not ids or scores."
        )
    fitted = model is not None and _are_own_labels(model, groups)
    if fitted and preprocessor.max_zero_share is not None:
        # That filter belongs to one method, and all methods are scored on the same features.
        prepared = Preprocessor(adjust=preprocessor.adjust).fit_transform(cohort)
    elif prepared is None:
        prepared = model.prepare(cohort)
    notes = [*cohort.notes, *(model.notes_ if fitted else ()), *prepared.notes]
    if len(groups) < len(cohort):
        notes.append(
            f"Left out of the evidence: {count(len(cohort) - len(groups), 'patient')} without a label."
        )
        prepared = prepared.select(torch.tensor(prepared.patients.get_indexer(groups.index)))
        cohort = cohort.select(groups.index)

    scorer = Scorer(cohort, prepared=prepared, options=options)
    sampled = groups.index[scorer.space.rows.numpy()]
    components = pd.DataFrame(scorer.space.components(2).numpy(), sampled).rename(
        columns=lambda i: f"pc{i + 1}"
    )
    patients = groups.to_frame().assign(silhouette=scorer.space.silhouettes(groups)).join(components)
    notes = list(dict.fromkeys(notes))
    caveats = [note for note in notes if "optimistic" in note and scorer.known is not None]
    evidence = SubtypeEvidence(
        labels=groups,
        scores=scorer(groups, survival=False),
        options=options,
        omics=list(prepared.omics),
        preprocessing=preprocessor.summary(),
        adjusted=preprocessor.adjust,
        patients=patients,
        n_sampled=len(sampled),
        notes=[note for note in notes if note not in caveats],
        caveats=caveats,
        model=model,
        fitted=fitted,
        time_unit=cohort.time_unit,
    )
    return evidence, scorer


def _are_own_labels(model: Any, groups: pd.Series) -> bool:
    own = model.labels_
    return len(own) == len(groups) and own.reindex(groups.index).tolist() == groups.tolist()


def _add_survival(evidence: SubtypeEvidence, scorer: Scorer, outcome: pd.DataFrame) -> None:
    model, options, clinical = evidence.model, evidence.options, scorer.cohort.clinical
    assert clinical is not None
    for name in options.kaplan_meier:
        by_column = with_groups(outcome, as_variable(find_column(clinical, name)).levels())
        evidence.column_outcomes[name] = by_column, logrank_scores(by_column, options).get("logrank_p")

    n_without = len(evidence.labels) - len(outcome)
    saw_survival = model is not None and model.saw_survival_
    if saw_survival and evidence.fitted:
        outcome = cross_fitted(outcome, model, scorer.cohort)
        evidence.scores["c_index"] = held_out_c_index(outcome)
    else:
        if saw_survival and (seen := outcome.index.isin(model.labels_.index)).any():
            evidence.notes.append(
                f"The model was trained on the survival of {count(seen.sum(), 'patient')} with these ids, "
                "who are left out of the survival statistics."
            )
            outcome = outcome[~seen]
        outcome = with_groups(outcome, evidence.labels)
    names = usual_covariates(clinical) if options.covariates is None else list(options.covariates)
    evidence.survival = analyse_survival(outcome, clinical, names, options, n_without)
    if evidence.survival:
        evidence.scores |= p_values(evidence.survival.test)
    elif evidence.k > 1 and len(outcome):
        evidence.scores |= logrank_scores(outcome, options)
        evidence.notes.append(
            "Survival was not compared: at most one subtype has patients at risk of an event."
        )


def _add_clinical(evidence: SubtypeEvidence, clinical: pd.DataFrame) -> None:
    groups, options = evidence.labels, evidence.options
    variables = {
        name: as_variable(column, codes=name == LABEL)
        for name, column in clinical.items()
        if not is_survival_column(name)
    }
    tabulated = _column_names(clinical, [*([LABEL] if LABEL in clinical else []), *options.crosstabs])
    levels = {name: (variables.get(name) or as_variable(clinical[name])).levels() for name in tabulated}
    evidence.crosstabs = {name: cross_table(known, groups) for name, known in levels.items() if len(known)}
    if evidence.k < 2:
        return
    table = evidence.clinical = clinical_association(variables, groups, options.seed)
    associated = table.index[table["p_adjusted"] < 0.05] if "p_adjusted" in table else []
    tracks: dict[str, pd.Series] = {}
    for name in dict.fromkeys([*tabulated, *usual_covariates(clinical), *associated]):
        if name in variables and len(tracks) < MAX_TRACKS:
            known = variables[name].levels()
            if 1 < known.nunique() <= MAX_TRACK_LEVELS and len(known) >= len(groups) / 4:
                tracks[name] = known.cat.as_ordered() if variables[name].type != "categorical" else known
    evidence.tracks = pd.DataFrame(tracks, index=groups.index)


def _column_names(clinical: pd.DataFrame | None, names: Sequence[str]) -> list[str]:
    """The table's own spelling of each name."""
    return list(dict.fromkeys(find_column(clinical, name).name for name in names))


def _add_confounders(evidence: SubtypeEvidence, scorer: Scorer) -> None:
    cohort, prepared, options = scorer.cohort, scorer.prepared, evidence.options
    batch = _column_names(cohort.clinical, [*options.batch, *evidence.adjusted])
    present = pd.DataFrame(prepared.present.cpu().numpy(), prepared.patients)
    evidence.confounders = check_confounders(
        cohort, prepared.kinds, present, evidence.labels, batch, options.seed
    )


def _add_stability(evidence: SubtypeEvidence, scorer: Scorer) -> None:
    model, options = evidence.model, evidence.options
    if not evidence.fitted:
        evidence.stability = resampling.reassignment_stability(scorer.space, evidence.labels, options)
    else:
        by_k = model.labels_by_k_.loc[evidence.labels.index]
        own_filter = model.preprocessor_.max_zero_share is not None
        prepared = model.prepare(scorer.cohort) if own_filter else scorer.prepared
        try:
            evidence.stability = resampling.refit_stability(model, prepared, scorer.space.rows, by_k, options)
        except InputError as error:
            evidence.notes.append(
                f"Stability was not measured, as a subsample could not be refitted. {error}"
            )
        evidence.by_k = _compare_k(evidence, scorer, by_k)
        if options.omic_subsets:
            evidence.subsets = resampling.omic_subsets(
                model, prepared, scorer, evidence.labels, evidence.notes
            )
    if evidence.stability:
        evidence.patients.insert(2, "stability", evidence.stability.patients)
    if options.omic_subsets and not evidence.fitted:
        evidence.notes.append(
            "Subsets of the omics were not tried: that needs the method that made the labels."
        )


def _compare_k(evidence: SubtypeEvidence, scorer: Scorer, by_k: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for k, labels in by_k.items():
        scores = (
            evidence.scores if k == evidence.k else scorer(labels, survival=not evidence.model.saw_survival_)
        )
        rows[k] = {"sizes": " / ".join(map(str, labels.value_counts()))}
        rows[k] |= {name: scores[name] for name in ("silhouette", "ari", "logrank_p") if name in scores}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("k").sort_index()
    if evidence.stability:
        table.insert(2, "stability", evidence.stability.ari.mean())
    return table


def _add_drivers(evidence: SubtypeEvidence, scorer: Scorer) -> None:
    groups, options, prepared, rows = evidence.labels, evidence.options, scorer.prepared, scorer.space.rows
    sample = prepared if len(rows) == len(groups) else prepared.select(rows)
    if options.trees and 2 * evidence.k <= len(rows):  # a forest cannot learn subtypes of one patient
        evidence.importance = drivers.forest_importance(sample, groups.iloc[rows.numpy()], options)
        evidence.contributions = drivers.omic_contributions(evidence.importance)
    if options.markers:
        evidence.markers = drivers.marker_features(prepared, groups, options.markers)
    if len(evidence.markers):
        evidence.profiles = drivers.marker_profiles(sample, evidence.markers)
    binary = {name.casefold() for name, kind in prepared.kinds.items() if kind == "binary"}
    if omics := [name for name in scorer.cohort.omics if name.casefold() in binary]:
        evidence.mutations = mutation_frequencies(scorer.cohort, omics, groups, options.seed)
        if survival := evidence.survival:
            held_out = "fold" in survival.outcome
            pooled = prognosis_groups(survival.outcome["group"] if held_out else groups, survival.groups)
            evidence.mutations_by_prognosis = mutation_frequencies(scorer.cohort, omics, pooled, options.seed)
