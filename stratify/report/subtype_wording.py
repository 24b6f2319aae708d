"""The evidence for subtypes in plain words: the opening answer, and the methods paragraph."""

import pandas as pd

from stratify.evaluation.evidence import SubtypeEvidence
from stratify.evaluation.structure import MIN_PATIENTS
from stratify.evaluation.survival import MAX_COX_PATIENTS, SurvivalEvidence
from stratify.report.page import Caution
from stratify.report.text import count, format_p, join

LEVEL = 0.05
STABLE, FAIRLY_STABLE = 0.8, 0.6

# By class name: how a sentence names the method, and what it cites.
METHODS = {
    "ICluF": ("iterative cluster fusion (iCluF)", ["icluf"]),
    "SCFA": ("consensus factor analysis (SCFA)", ["scfa"]),
    "SNF": ("similarity network fusion (SNF)", ["snf"]),
    "NEMO": ("neighbourhood-based multi-omics clustering (NEMO)", ["nemo"]),
    "ConcatenatedKMeans": ("k-means on the concatenated omics", []),
    "ConsensusClustering": ("consensus clustering", ["consensus"]),
    "LearnedFusion": ("a learned form of iterative cluster fusion", ["icluf"]),
    "Stratifier": (
        "stratify's default method (Stratifier), which weights the omics' nearest-neighbour graphs of patients "
        "by their structure, fuses them, and refines their spectral clusters with a mixture model, the fusion "
        "being that of iCluF",
        ["icluf"],
    ),
}
NULLS = {
    "continuous": "from one Gaussian with the variances of the leading principal components",
    "binary": "by swaps of 0/1 calls that keep each feature's and each patient's count",
}


def answer(evidence: SubtypeEvidence) -> list[str | Caution]:
    """The first paragraph says whether to believe the subtypes, and the second what they mean."""
    verdict = " ".join(filter(None, [part(evidence) for part in (_found, _confounded, _structure, _stable)]))
    meaning = " ".join(filter(None, [part(evidence) for part in (_survival, _known, _clinical, _drivers)]))
    doubtful = (
        evidence.explained_by or evidence.suspects or (evidence.structure and not evidence.structure.found)
    )
    return [Caution(verdict) if doubtful else verdict, meaning, *map(Caution, evidence.caveats)]


def _named(subtype: object) -> str:
    return f"subtype {subtype}" if len(str(subtype)) <= 2 else str(subtype)


def _found(evidence: SubtypeEvidence) -> str:
    sizes, patients = evidence.subtypes["patients"], count(len(evidence.labels), "patient")
    if evidence.k == 1:
        groups = _named(sizes.index[0])
    elif evidence.k <= 6:
        groups = f"{evidence.k} subtypes, of {join(f'{size:,}' for size in sizes)} patients"
    else:
        fewest = f"{sizes.min():,} to " if sizes.min() < sizes.max() else ""
        groups = f"{evidence.k} subtypes, of {fewest}{count(int(sizes.max()), 'patient')} each"
    if evidence.model is None:
        return f"The given labels put {patients} into {groups}."
    if evidence.fitted:
        return f"From {join(evidence.omics)}, the {patients} were divided into {groups}."
    return f"The fitted model assigns {patients} to {groups}."


def _confounded(evidence: SubtypeEvidence) -> str:
    if evidence.explained_by:
        return (
            f"They may be an artefact: they are largely explained by {join(evidence.explained_by)}. "
            "Rule that out, or adjust for it, before reading them as biology."
        )
    if evidence.confounders.empty:
        return ""
    if suspects := evidence.suspects:
        return (
            f"They closely follow {join(suspects)}, but there are too few patients to tell that from chance."
        )
    tested = evidence.confounders.index.str.replace(
        r"^(library size|missing values) (of|in) .*", r"\1", regex=True
    )
    return f"They are not explained by {join(tested.unique(), last='or')}."


def _structure(evidence: SubtypeEvidence) -> str:
    if (test := evidence.structure) is None:
        if evidence.options.null_draws and evidence.k > 1 and len(evidence.labels) < MIN_PATIENTS:
            return f"With fewer than {MIN_PATIENTS} patients, whether the subtypes are real cannot be tested."
        return ""
    if not test.found:
        return (
            f"The data show no more structure than a single cluster would (p = {format_p(test.p)}), "
            "so any subtypes may be cuts through one continuous group."
        )
    sentence = f"The cohort has more structure than a single cluster would (p = {format_p(test.p)})"
    silhouette = evidence.scores["silhouette"]
    if silhouette is not None and silhouette <= 0:
        return f"{sentence}, but these subtypes are not compact in the omics (silhouette {silhouette:.2f})."
    return f"{sentence}."


def _stable(evidence: SubtypeEvidence) -> str:
    if (stability := evidence.stability) is None:
        return ""
    kept = f"{int(100 * stability.patients.mean() + 1e-9)}%"  # rounded down, so that 100% means all
    if not stability.refitted:
        return f"When patients are left out, {kept} lie nearest to the centre of their own subtype."
    ari = stability.ari[evidence.k].mean()
    word = "stable" if ari >= STABLE else "fairly stable" if ari >= FAIRLY_STABLE else "unstable"
    return (
        f"The subtypes are {word}: in refits on subsamples, {kept} of patients keep theirs (ARI {ari:.2f})."
    )


def logrank_words(survival: SurvivalEvidence) -> str:
    test = survival.test
    at_floor = test.p_permutation * (test.n_permutations + 1) < 1.5
    relation = "\N{LESS-THAN OR EQUAL TO}" if at_floor else "="
    return f"permutation log-rank p {relation} {format_p(test.p_permutation)}"


def _survival(evidence: SubtypeEvidence) -> str:
    if (survival := evidence.survival) is None:
        return ""
    groups = "held-out patients' subtypes" if "fold" in survival.outcome else "subtypes"
    if survival.test.p_permutation >= LEVEL:
        events = count(int(survival.outcome["event"].sum()), "event")
        return (
            f"No difference in survival between the {groups} is shown ({logrank_words(survival)}, {events})."
        )
    ratio = (survival.groups["events"] / survival.groups["expected_events"]).dropna()
    return (
        f"Survival differs between the {groups} ({logrank_words(survival)}): "
        f"it is worst in {_named(ratio.idxmax())} and best in {_named(ratio.idxmin())}."
    )


def _known(evidence: SubtypeEvidence) -> str:
    if "ari" not in evidence.scores:
        return ""
    return (
        f"Agreement with the known labels is ARI {evidence.scores['ari']:.2f} (0 is chance, 1 is identity)."
    )


def _clinical(evidence: SubtypeEvidence) -> str:
    p = evidence.clinical.get("p_adjusted", pd.Series(dtype=float)).drop("label", errors="ignore")
    return f"The subtypes differ in {join(p.index[p < LEVEL], 5)}." if (p < LEVEL).any() else ""


def _drivers(evidence: SubtypeEvidence) -> str:
    if len(evidence.contributions) < 2 or evidence.contributions["share"].isna().any():
        return ""
    shares = evidence.contributions["share"]
    return f"Of the omics, {shares.idxmax()} does most to tell them apart ({shares.max():.0%} of the importance)."


def methods_paragraph(evidence: SubtypeEvidence) -> tuple[str, list[str]]:
    """What was done, ready to paste, with the works that it cites by number."""
    cited: list[str] = []

    def cite(*keys: str) -> str:
        cited.extend(key for key in keys if key not in cited)
        return f" [{', '.join(str(cited.index(key) + 1) for key in keys)}]" if keys else ""

    options, sentences = evidence.options, [_preparation(evidence)]
    if evidence.model is not None:
        estimator = type(evidence.model).__name__
        name, keys = METHODS.get(estimator, (estimator, []))
        verb = "found by" if evidence.fitted else "predicted by a model fitted on another cohort with"
        sentences.append(f"Subtypes were {verb} {name}{cite(*keys)}, {_settings(evidence)}.")
    sample = (
        f", on a random {evidence.n_sampled:,} patients" if evidence.n_sampled < len(evidence.labels) else ""
    )
    if evidence.scores["silhouette"] is not None:
        sentences.append(
            f"Silhouettes were computed on the prepared features with omics weighted equally{sample}."
        )
    if test := evidence.structure:
        nulls = join(f"{NULLS[kind]} ({n:,} patients)" for kind, n in test.patients.items())
        sentences.append(
            f"Structure was tested by the k-means cluster index{cite('sigclust')}, against {len(test.null)} "
            f"cohorts simulated {nulls}."
        )
    if stability := evidence.stability:
        how = "refitting on" if stability.refitted else "assigning left-out patients to the nearest centre in"
        sentences.append(
            f"Stability was measured by {how} {len(stability.ari)} subsamples of {stability.size:,} patients."
        )
    if survival := evidence.survival:
        sentences.append(_survival_methods(survival, cite("lifelines")))
    if "test" in evidence.clinical:
        sentences.append(
            "Clinical variables were compared by Fisher's exact or the chi-squared test (categorical), ANOVA "
            "(numeric) or the Kruskal-Wallis test (skewed or ordered)."
        )
    if len(evidence.importance):
        sentences.append(
            f"Features were ranked by Gini importance in a random forest of {options.trees} trees{sample}."
        )
    if len(evidence.markers):
        sentences.append("Markers were ranked by Cohen's d of each subtype against the rest.")
    if evidence.k > 1:
        sentences.append(
            "P-values were adjusted within each family of tests by the Benjamini-Hochberg method. "
            f"The seed of these analyses was {options.seed}."
        )
    return " ".join(sentences), cited


def _preparation(evidence: SubtypeEvidence) -> str:
    omics = [
        f"{name} ({row['features kept']:,} features"
        + (")" if row["transform"] == "none" else f", {row['transform']})")
        for name, row in evidence.preprocessing.iterrows()
    ]
    adjust = evidence.adjusted
    return (
        f"We analysed {count(len(evidence.labels), 'patient')} with {join(omics, len(omics))}. Constant, rarely "
        "detected and often missing features were dropped, and remaining gaps were filled with medians."
        + (f" The effects of {join(adjust, len(adjust))} were regressed out." if adjust else "")
    )


def _settings(evidence: SubtypeEvidence) -> str:
    model = evidence.model
    chosen = "chosen by the method" if model.n_clusters == "auto" else "fixed beforehand"
    plain = {
        name: value
        for name, value in model.get_params(deep=False).items()
        if isinstance(value, str | int | float) and name not in ("n_clusters", "device")
    }
    settings = ", ".join(f"{name} = {value}" for name, value in plain.items())
    return f"with K = {model.n_clusters_} {chosen} ({settings})"


def _survival_methods(survival: SurvivalEvidence, citation: str) -> str:
    adjusted = f", unadjusted and adjusted for {join(survival.covariates, 20)}" if survival.covariates else ""
    sample = (
        f", fitted on at most {MAX_COX_PATIENTS:,} patients"
        if len(survival.outcome) > MAX_COX_PATIENTS
        else ""
    )
    text = (
        f"Survival of {count(len(survival.outcome), 'patient')} was compared by a log-rank test with "
        f"{survival.test.n_permutations:,} permutations, Kaplan-Meier estimates and Cox models with Efron "
        f"ties{citation}{adjusted}{sample}."
    )
    if "fold" in survival.outcome:
        text += (
            f" Since the model was trained on survival, these used subtypes cross-fitted in "
            f"{survival.outcome['fold'].nunique()} folds, with permutations within folds and variances doubled."
        )
    return text
