"""The report on a set of subtypes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from stratify.evaluation.evidence import SubtypeEvidence, file_names
from stratify.report import figures
from stratify.report.page import Block, Caution, Plot, Report, Section, Table
from stratify.report.subtype_wording import answer, logrank_words, methods_paragraph
from stratify.report.text import count, format_p, join

SQUARE, SMALL = (2.9, 2.9), (2.3, 1.8)
MARKERS_SHOWN = 5


def subtype_report(
    evidence: SubtypeEvidence, *, title: str = "Subtypes", settings: Mapping[str, Any] | str | None = None
) -> Report:
    """The answer in plain words, then the evidence, then the methods. Sections with no data are left out."""
    methods, citations = methods_paragraph(evidence)
    sections = [
        Section("Subtypes", _subtypes(evidence)),
        Section("Are they real?", [*_structure(evidence), *_confounders(evidence)]),
        Section("Survival", [*_survival(evidence), *_other_curves(evidence)]),
        Section("Clinical variables", _clinical(evidence)),
        Section("What drives them", [*_drivers(evidence), *_mutations(evidence), *_subsets(evidence)]),
        Section(
            "Data and notes", [Table(evidence.preprocessing, "What was done to each omic."), *evidence.notes]
        ),
    ]
    return Report(title, answer(evidence), sections, _facts(evidence), methods, citations, settings)


def _facts(evidence: SubtypeEvidence) -> dict[str, Any]:
    metrics = evidence.metrics()
    facts = {
        "Patients": metrics["n_patients"],
        "Subtypes": metrics["k"],
        "Silhouette": metrics["silhouette"],
        "Stability (ARI)": metrics.get("stability"),
        "Log-rank p": format_p(metrics["logrank_p"]) if "logrank_p" in metrics else None,
        "Held-out C-index": metrics.get("c_index"),
        f"ARI with labels{' (optimistic)' if evidence.caveats else ''}": metrics.get("ari"),
    }
    return {name: value for name, value in facts.items() if value is not None}


def _subtypes(evidence: SubtypeEvidence) -> list[Block | None]:
    labels, model = evidence.labels, evidence.model
    blocks: list[Block | None] = []
    if evidence.n_sampled < len(labels):
        blocks.append(
            f"Silhouettes, stability, the random forest and the pictures of patients use a random "
            f"{evidence.n_sampled:,} of the {len(labels):,} patients."
        )
    if evidence.fitted and model.similarity_ is not None:
        caption = (
            f"The method's similarity of {count(len(model.similarity_), 'patient')}, ordered by subtype."
        )
        draw = partial(figures.plot_similarity, similarity=model.similarity_, labels=labels)
        blocks.append(Plot("similarity", draw, caption, (2.4, 2.5)))
    if evidence.fitted and model.embedding_ is not None:
        embedding = model.embedding_
        embedding = embedding.sample(min(len(embedding), evidence.n_sampled), random_state=0)
        caption = "The method's own embedding. It is built to separate the subtypes, so it flatters them."
        draw = partial(figures.plot_embedding, embedding=embedding, labels=labels)
        blocks.append(Plot("embedding", draw, caption, (2.3, 2.4)))
    if evidence.n_sampled > 2:
        components = evidence.patients[["pc1", "pc2"]].dropna()
        caption = "Principal components of the prepared features, which know nothing of the subtypes."
        draw = partial(figures.plot_embedding, embedding=components, labels=labels, axis_name="Component")
        blocks.append(Plot("principal_components", draw, caption, (2.3, 2.4)))
    caption = "Silhouette runs from -1 to 1, and is small in high dimensions even for clear subtypes."
    if evidence.stability:
        caption += " Stability is the share of resamples in which a patient keeps their subtype."
    return [*blocks, Table(evidence.subtypes.dropna(axis=1, how="all"), caption, max_rows=evidence.k)]


def _structure(evidence: SubtypeEvidence) -> list[Block | None]:
    blocks: list[Block | None] = []
    if test := evidence.structure:
        caption = (
            f"The cohort beside {len(test.null)} simulated ones that have a single cluster: "
            f"p = {format_p(test.p)}. This says nothing about K, and a skewed continuum can also pass."
        )
        blocks.append(Plot("single_cluster", partial(figures.plot_single_cluster, test=test), caption, SMALL))
    if not evidence.fitted or evidence.by_k.empty:
        return blocks
    model, by_k = evidence.model, evidence.by_k
    if len(by_k) > 1 or model.k_scores_ is not None:
        draw = partial(figures.plot_k_selection, by_k=by_k, chosen=evidence.k, scores=model.k_scores_)
        caption = "Scores for each number of subtypes. The dashed line marks the one reported."
        if model.k_scores_ is not None and model.k_scores_.name:
            caption += f" The method's score is the {model.k_scores_.name}."
        blocks.append(Plot("k_selection", draw, caption, SMALL))
    if model.silhouette_by_iteration_ is not None:
        draw = partial(figures.plot_silhouette_by_iteration, silhouettes=model.silhouette_by_iteration_)
        blocks.append(Plot("silhouette_by_iteration", draw, "Silhouette as the fusion goes on.", SMALL))
    if len(by_k) > 1:
        caption = (
            "Other numbers of subtypes, side by side. Stability is the mean ARI of refits on subsamples."
        )
        if "logrank_p" in by_k:
            caption += " Choosing K by its log-rank p would make that p invalid."
        blocks.append(Table(by_k, _with_caveats(caption, evidence)))
    return blocks


def _with_caveats(caption: str, evidence: SubtypeEvidence) -> str:
    return " ".join([caption, *evidence.caveats])


def _confounders(evidence: SubtypeEvidence) -> list[Block | None]:
    caption = (
        "Possible confounders that vary in this cohort. Strength runs from 0 (none) to 1 (it decides the "
        "subtype); one explains the subtypes when its association is both significant and strong."
    )
    if evidence.confounders.empty and evidence.k > 1:
        return [
            "No confounder could be tested: library size, missing values, the omics present, sex and batch "
            "are each either unknown or the same for all patients."
        ]
    return [Table(evidence.confounders, caption)]


def _survival(evidence: SubtypeEvidence) -> list[Block | None]:
    if (survival := evidence.survival) is None:
        return []
    outcome, test, ratios = survival.outcome, survival.test, survival.hazard_ratios
    text = (
        f"{count(len(outcome), 'patient')}, {count(int(outcome['event'].sum()), 'event')}: {logrank_words(survival)} "
        f"({test.n_permutations:,} permutations). The asymptotic test, which is too optimistic with small "
        f"subtypes or few events, gives chi-squared {test.statistic:.1f} with {count(test.df, 'degree')} of "
        f"freedom, p = {format_p(test.p_asymptotic)}."
    )
    if survival.n_left_out:
        text += f" Left out for lack of usable follow-up: {count(survival.n_left_out, 'patient')}."
    cross_fitted = Caution(
        "This model was trained on survival. Everything in this section therefore uses the subtype that each "
        "patient got from a fit that had not seen them, which can differ from their subtype elsewhere in this "
        "report. Variances are doubled, because the folds share training patients."
    )
    adjusted = f" Adjusted ratios allow for {join(survival.covariates)}." if survival.covariates else ""
    shown = ratios[~(ratios.index.duplicated() & (ratios["hazard_ratio"] == 1))]  # the reference, once
    forest = partial(figures.plot_forest, table=shown, series="model")
    medians = (
        f"Median survival{f' in {evidence.time_unit}' if evidence.time_unit else ''}, with its 95% interval"
    )
    return [
        cross_fitted if "fold" in outcome else None,
        text,
        _curves(
            "kaplan_meier", outcome, "subtype", evidence, "Kaplan-Meier curves. Ticks mark censored patients."
        ),
        Plot("hazard_ratios", forest, f"Cox hazard ratios.{adjusted}", (2.2, max(1.2, 0.2 * len(ratios)))),
        Table(
            survival.groups, f"{medians}. A dash means that the curve does not fall to one half.", evidence.k
        ),
        Table(ratios, "Hazard ratios", 2 * evidence.k, folded=True),
        Table(
            survival.pairs,
            "Log-rank tests of every pair",
            45,
            folded=evidence.k > 4,
        ),
    ]


def _curves(name: str, outcome: Any, title: str, evidence: SubtypeEvidence, caption: str) -> Plot:
    time, event, groups = outcome["time"], outcome["event"], outcome["group"]
    draw = partial(
        figures.plot_kaplan_meier, time=time, event=event, groups=groups, unit=evidence.time_unit, title=title
    )
    return Plot(name, draw, caption)


def _other_curves(evidence: SubtypeEvidence) -> list[Block | None]:
    columns = evidence.column_outcomes
    return [
        _curves(
            name, outcome, column, evidence, f"Survival by {column}: permutation log-rank p = {format_p(p)}."
        )
        for name, (column, (outcome, p)) in zip(
            file_names("kaplan_meier", columns), columns.items(), strict=True
        )
        if p is not None
    ]


def _clinical(evidence: SubtypeEvidence) -> list[Block | None]:
    blocks: list[Block | None] = []
    table = evidence.clinical
    if "p" in table:
        caption = "Each clinical column against the subtypes. Strength runs from 0 to 1."
        caption += " ARI and NMI are given for ordered columns, such as stage." if "ari" in table else ""
        tested = table.dropna(subset="p").drop(columns=["note", "statistic"], errors="ignore")
        blocks.append(
            Table(tested, _with_caveats(caption, evidence) if "label" in tested.index else caption, 20)
        )
    if "note" in table:
        untested = table.dropna(subset="note")[["patients", "note"]]
        blocks.append(
            Table(untested, f"{count(len(untested), 'column')} could not be tested", 200, folded=True)
        )
    for name, counts in evidence.crosstabs.items():
        caption = f"Patients by {name} (rows) and subtype (columns)."
        if name == "label" and "ari" in evidence.scores:
            scores = "ARI {ari:.2f}, NMI {nmi:.2f}, Fowlkes-Mallows {fowlkes_mallows:.2f}.".format(
                **evidence.scores
            )
            caption = _with_caveats(f"{caption} {scores}", evidence)
        blocks.append(Table(counts, caption, 40))
    return blocks


def _drivers(evidence: SubtypeEvidence) -> list[Block | None]:
    blocks: list[Block | None] = []
    contributions, profiles = evidence.contributions, evidence.profiles
    if len(contributions) > 1:
        weights = evidence.model.omic_weights_ if evidence.fitted else None
        draw = partial(figures.plot_omic_contributions, contributions=contributions, weights=weights)
        caption = "Each omic's share of the importance in a random forest, beside its share of the features."
        blocks.append(Plot("omic_contributions", draw, caption, (2.7, max(2, 0.3 * len(contributions)))))
    if len(contributions):
        draw = partial(figures.plot_importance, importance=evidence.importance)
        caption = "The forest's top features. Correlated features share importance, so their order is rough."
        blocks.append(Plot("feature_importance", draw, caption, (2.7, 2)))
    if len(profiles):
        draw = partial(
            figures.plot_markers, profiles=profiles, labels=evidence.labels, tracks=evidence.tracks
        )
        height = 0.125 * (len(profiles) + 1.2 * (evidence.tracks.shape[1] + 1))
        caption = "Each subtype's strongest markers, with a column per patient. Grey is missing."
        blocks.append(Plot("markers", draw, caption, (5, max(height, 1.5))))
        shown = evidence.markers.groupby("subtype", observed=True).head(MARKERS_SHOWN)
        blocks += [
            "A marker's effect size is Cohen's d against all other patients. The p-values of markers are "
            "descriptive only, because the subtypes were made from the same data.",
            Table(shown, f"The top {MARKERS_SHOWN} markers of each subtype", len(shown), folded=True),
        ]
    if len(contributions) > 1:
        blocks.append(Table(contributions, "Importance by omic", folded=True))
    return blocks


def _mutations(evidence: SubtypeEvidence) -> list[Block | None]:
    caption = "The commonest 0/1 features, by subtype. Like those of markers, these p-values are descriptive."
    blocks: list[Block | None] = [Table(evidence.mutations, caption, 15)]
    if len(pooled := evidence.mutations_by_prognosis) and evidence.survival:
        groups = evidence.survival.groups
        poor = join(groups.index[groups["events"] > groups["expected_events"]])
        caption = (
            f"The same features in the subtypes with more events than expected ({poor}) and in the others."
        )
        blocks += [
            Plot("mutations", partial(figures.plot_mutations, frequencies=pooled), caption, SQUARE),
            Table(pooled, "Frequencies in the good and poor survival groups", folded=True),
        ]
    return blocks


def _subsets(evidence: SubtypeEvidence) -> list[Block | None]:
    caption = "Refits on subsets of the omics, and their agreement with the subtypes from all of them."
    return [Table(evidence.subsets, _with_caveats(caption, evidence))]
