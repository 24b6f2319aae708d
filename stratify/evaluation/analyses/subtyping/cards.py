"""What each subtype is, gathered from the other analyses."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from stratify.data.io.gene_sets import set_title
from stratify.evaluation.analyses.subtyping.gaps import Gaps
from stratify.evaluation.analyses.subtyping.heatmaps import MIN_COHENS_D, feature_titles
from stratify.evaluation.analyses.subtyping.markers import Markers
from stratify.evaluation.analyses.subtyping.mutations import Mutations
from stratify.evaluation.analyses.subtyping.pathways import Pathways
from stratify.evaluation.analyses.subtyping.study import SUBTYPES, SubtypeStudy
from stratify.evaluation.analyses.subtyping.survival import SurvivalComparison
from stratify.evaluation.analyses.subtyping.table_one import TableOne, format_measure, format_share
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Card, Folded
from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.statistics.association import adjust_p
from stratify.evaluation.statistics.survival import variance_inflation
from stratify.evaluation.text import count, join, subtype_name

# In a large cohort everything is significant, so a card also asks for an effect that one would notice.
MIN_SET_SCORE, MIN_RANK_EFFECT, MIN_SHARE_EFFECT = 0.2, 0.2, 0.1
MAIN_FEATURES, OTHER_FEATURES, OMICS, ITEMS = 6, 2, 3, 3  # how many a card lists
CARDS_SHOWN = 9
HEADINGS = {
    "up": "Up",
    "down": "Down",
    "pathways_up": "Pathways up",
    "pathways_down": "Pathways down",
    "enriched": "Enriched",
    "depleted": "Depleted",
    "clinical": "Clinical",
    "survival": "Survival",
    "separation": "Separation",
}
# A description names the process that several Hallmark sets share, and never ends in "(down) up".
PROCESSES = {
    f"HALLMARK_{name}": process
    for process, names in {
        "proliferation": "E2F_TARGETS G2M_CHECKPOINT",
        "MYC targets": "MYC_TARGETS_V1 MYC_TARGETS_V2",
        "oestrogen response": "ESTROGEN_RESPONSE_EARLY ESTROGEN_RESPONSE_LATE",
        "interferon response": "INTERFERON_ALPHA_RESPONSE INTERFERON_GAMMA_RESPONSE",
        "immune response": "ALLOGRAFT_REJECTION INFLAMMATORY_RESPONSE",
        "KRAS-induced genes": "KRAS_SIGNALING_UP",
        "KRAS-repressed genes": "KRAS_SIGNALING_DN",
        "UV-induced genes": "UV_RESPONSE_UP",
        "UV-repressed genes": "UV_RESPONSE_DN",
    }.items()
    for name in names.split()
}
EXPLANATION = (
    f"A subtype's card lists what has an adjusted p under {SIGNIFICANCE} and at "
    f"least a Cohen's d of {MIN_COHENS_D}, a gene set score of {MIN_SET_SCORE}, a rank-biserial correlation of "
    f"{MIN_RANK_EFFECT} (Wilcoxon test) or a difference of {100 * MIN_SHARE_EFFECT:.0f} percentage points "
    "(Fisher's test). Its description was generated from the top of those lists."
)
Part = tuple[dict[str, str], list[str]]  # a card's texts by column, and the phrases for its description


@dataclass
class Cards(Analysis[SubtypeStudy]):
    section = SUBTYPES

    table: pd.DataFrame  # by subtype: its size, its description and a text for each of HEADINGS

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if not study.has_groups:
            return None
        rows, top_features = {}, {}
        nothing = "no clear molecular difference" if study.result(Markers) else ""
        for subtype, size in study.labels.value_counts(sort=False).items():
            parts = [part(study, subtype) for part in (_pathways, _alterations, _features, _clinical)]
            (_, pathways), (_, alterations), (_, features), _ = parts
            description = ", ".join([*(pathways or features), *alterations][:ITEMS]) or nothing
            top_features[subtype] = f", {features[0]}" if features and pathways else ""
            rows[subtype] = {
                "patients": size,
                "share": size / len(study.labels),
                "generated_description": description,
            }
            rows[subtype] |= {name: text for texts, _ in parts for name, text in texts.items()}
        table = pd.DataFrame.from_dict(rows, orient="index").assign(
            survival=_survival(study), separation=_separation(study)
        )
        table = table.reindex(columns=[*table.columns[:3], *HEADINGS]).fillna("")
        alike = table["generated_description"].duplicated(keep=False)
        table.loc[alike, "generated_description"] += pd.Series(top_features)
        return cls(table.rename_axis("subtype"))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"cards": self.table}

    def blocks(self) -> Blocks:
        cards = [
            Card(
                subtype_name(subtype).replace("subtype ", "Subtype ", 1),
                position,
                f"{count(row['patients'], 'patient')}, {format_share(row['share'])}",
                row["generated_description"],
                {heading: row[name] for name, heading in HEADINGS.items() if row[name]},
            )
            for position, (subtype, row) in enumerate(self.table.iterrows())
        ]
        shown = len(cards) if len(cards) < CARDS_SHOWN + 2 else CARDS_SHOWN
        return [
            *cards[:shown],
            Folded(f"The other {len(cards) - shown} subtypes", cards[shown:]),
        ]

    def methods(self, cited: str) -> str:
        return EXPLANATION


def _pathways(study: SubtypeStudy, subtype: Any) -> Part:
    if (pathways := study.result(Pathways)) is None:
        return {}, []
    top, texts, phrases = pathways.top(subtype, len(pathways.table)), {}, []
    # A gene set that is up in methylation or copy number is not an active pathway.
    where = "" if pathways.measures_activity else f" in {pathways.main_omic}"
    for direction, sign in (("up", 1), ("down", -1)):
        if names := list(top["gene_set"][sign * top["score"] >= MIN_SET_SCORE][:ITEMS]):
            texts[f"pathways_{direction}"] = ", ".join(map(set_title, names)) + where
            phrases.append(f"{PROCESSES.get(names[0]) or set_title(names[0])} {direction}{where}")
    return texts, phrases


def _features(study: SubtypeStudy, subtype: Any) -> Part:
    if (markers := study.result(Markers)) is None:
        return {}, []
    table = _clear(markers.table, subtype, "effect_size", MIN_COHENS_D)
    table = table[table["omic"].map(study.prepared.kinds) != "binary"]
    table = table[~_is_neutral_call(study, subtype, table)]
    pathways, texts, phrases = study.result(Pathways), {}, []
    for direction, sign in (("up", 1), ("down", -1)):
        rows = table[sign * table["effect_size"] > 0]
        # The omic of the pathways comes first, since its features are genes.
        omics = sorted(rows["omic"].unique(), key=lambda omic: not pathways or omic != pathways.main_omic)[
            :OMICS
        ]
        names = {
            omic: feature_titles(rows[rows["omic"] == omic][: OTHER_FEATURES if place else MAIN_FEATURES])
            for place, omic in enumerate(omics)
        }
        several = len(study.prepared.omics) > 1
        texts[direction] = "; ".join(
            f"{omic}: " * several + ", ".join(dict.fromkeys(titles)) for omic, titles in names.items()
        )
        phrases += [f"{names[omic][0]} {direction}" + f" in {omic}" * several for omic in omics[:1]]
    return texts, phrases


def _is_neutral_call(study: SubtypeStudy, subtype: Any, markers: pd.DataFrame) -> pd.Series:
    """Among gains and losses, a subtype whose usual call is 0 is not "up" because others have a loss."""
    neutral = pd.Series(False, markers.index)
    for omic, features in markers.groupby("omic", observed=True)["feature"]:
        prepared = study.prepared.select_omics([omic])  # a new cohort has other names than the model
        columns = prepared.features[omic].get_indexer(features)
        values = pd.DataFrame(prepared.omics[omic][:, columns].cpu().numpy(), prepared.patients)
        values = values[prepared.present[:, 0].cpu().numpy()]
        if values.min(axis=None) < 0 and not (values % 1).any(axis=None):
            neutral[features.index] = (values[study.labels[values.index] == subtype].median() == 0).to_numpy()
    return neutral


def _alterations(study: SubtypeStudy, subtype: Any) -> Part:
    if (mutations := study.result(Mutations)) is None:
        return {}, []
    table, texts, phrases = _clear(mutations.enrichment, subtype, "effect", MIN_SHARE_EFFECT), {}, []
    table = table.assign(feature=feature_titles(table))
    for name, sign in (("enriched", 1), ("depleted", -1)):
        rows = table[sign * table["effect"] > 0][:ITEMS]
        texts[name] = ", ".join(f"{row.feature} ({_shares(row)})" for row in rows.itertuples())
    # The largest difference, and then rather what the subtype has than what it lacks.
    others = table[1:]
    for row in pd.concat([table[:1], others[others["effect"] > 0], others])[:2].itertuples():
        rarely = "never" if row.inside == 0 else "rarely" if row.inside < MIN_SHARE_EFFECT else "less often"
        how = f"altered in {format_share(row.inside)}" if row.effect > 0 else f"{rarely} altered"
        phrases.append(f"{row.feature} {how}")
    return texts, phrases


def _clinical(study: SubtypeStudy, subtype: Any) -> Part:
    if (table_one := study.result(TableOne)) is None:
        return {}, []
    table = _clear(table_one.traits, subtype, "effect", MIN_SHARE_EFFECT)
    table = table[
        np.where(
            table["type"] == "categorical", table["effect"] > 0, table["effect"].abs() >= MIN_RANK_EFFECT
        )
    ]
    lines = []
    for row in table.drop_duplicates("column")[: ITEMS + 1].itertuples():
        if row.type == "categorical":
            lines.append(f"{row.column}: {row.level} ({_shares(row)})")
            continue
        lines.append(f"{row.column} {'higher' if row.effect > 0 else 'lower'}")
        if row.type == "numeric" and (row.inside - row.outside) * row.effect > 0:
            lines[-1] += f" (median {format_measure(row.inside)} vs {format_measure(row.outside)})"
    return {"clinical": "; ".join(lines)}, []


def _survival(study: SubtypeStudy) -> pd.Series:
    """Better or worse only if the subtypes differ at all, and this one's events differ from those expected."""
    if (survival := study.result(SurvivalComparison)) is None:
        return pd.Series(dtype=object)
    groups = survival.groups
    excess, expected = groups["events"] - groups["expected_events"], groups["expected_events"]
    # This is no less than the log-rank variance, so the test errs on the cautious side.
    variance = variance_inflation(survival.outcome) * expected * (1 - expected / expected.sum())
    p = adjust_p(2 * special.ndtr(-(excess.abs() - 0.5).clip(0) / np.sqrt(variance.where(variance > 0))))
    differs = (p < SIGNIFICANCE) & (survival.test.p_permutation < SIGNIFICANCE) | (
        len(groups) == 2 and survival.test.p_permutation < SIGNIFICANCE
    )
    verdicts = np.where(differs, np.where(excess > 0, "worse", "better"), "no clear difference")
    texts = []
    for verdict, row in zip(verdicts, groups.itertuples(), strict=True):
        median = (
            "not reached" if np.isnan(row.median) else f"{format_measure(row.median)} {survival.unit or ''}"
        )
        expectation = format(row.expected_events, ",.0f" if row.expected_events >= 1 else ".2f")
        events = f"{count(int(row.events), 'event')}, {expectation} expected"
        texts.append(
            f"{verdict}{' when held out' * survival.is_cross_fitted}: {events}; median {median}".strip()
        )
    return pd.Series(texts, groups.index)


def _separation(study: SubtypeStudy) -> pd.Series:
    gaps, texts = study.result(Gaps), {}
    for group in gaps.groups if gaps and gaps.found else []:  # without any gap, the answer has said it all
        for subtype in group:
            others = join((subtype_name(other) for other in group if other != subtype), 4)
            texts[subtype] = f"may lie on a gradient with {others}" if others else "a separate group"
    return pd.Series(texts, dtype=object)


def _clear(table: pd.DataFrame, subtype: Any, effect: str, minimum: float) -> pd.DataFrame:
    """A subtype's rows that are significant and large enough, the largest first."""
    rows = table[
        (table["subtype"] == subtype)
        & (table["p_adjusted"] < SIGNIFICANCE)
        & (table[effect].abs() >= minimum)
    ]
    return rows.sort_values(effect, key=abs, ascending=False, kind="stable")


def _shares(row: Any) -> str:
    return f"{format_share(row.inside)} vs {format_share(row.outside)}"
