"""How often each 0/1 feature occurs in each subtype."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort
from stratify.evaluation.analyses.subtyping.study import DRIVERS, SubtypeStudy
from stratify.evaluation.analyses.subtyping.survival import SurvivalComparison
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Block, Blocks, Folded, NamedFigure, Plot, Table
from stratify.evaluation.statistics.association import adjust_p, compare_counts
from stratify.evaluation.statistics.contrasts import contrast_shares
from stratify.evaluation.text import join, subtype_name

MAX_FEATURES = 200
MIN_CARRIERS = 3
PROGNOSIS = pd.CategoricalDtype(["good", "poor"])


@dataclass
class Mutations(Analysis[SubtypeStudy]):
    section = DRIVERS

    by_subtype: pd.DataFrame
    enrichment: pd.DataFrame  # each subtype against the rest, in the same features
    by_prognosis: pd.DataFrame  # the poor subtypes pooled, against the others; empty without survival
    poor_subtypes: list[object]  # those with more events than expected

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        cohort, seed = study.cohort, study.options.seed
        omics = [
            table for name, table in study.prepared.tables.items() if study.prepared.kinds[name] == "binary"
        ]
        if not omics or not study.has_groups:
            return None
        by_subtype = mutation_frequencies(cohort, omics, study.labels, seed)
        if by_subtype.empty:
            return None
        enrichment = mutation_enrichment(cohort, by_subtype, study.labels)
        if (survival := study.result(SurvivalComparison)) is None:
            return cls(by_subtype, enrichment, pd.DataFrame(), [])
        is_poor = survival.groups["events"] > survival.groups["expected_events"]
        subtypes = survival.outcome["group"] if survival.is_cross_fitted else study.labels
        prognosis = subtypes.astype(object).map(is_poor.map({False: "good", True: "poor"}).to_dict())
        by_prognosis = mutation_frequencies(cohort, omics, prognosis.dropna().astype(PROGNOSIS), seed)
        return cls(by_subtype, enrichment, by_prognosis, list(is_poor.index[is_poor]))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "mutations": self.by_subtype,
            "mutation_enrichment": self.enrichment,
            "mutations_by_prognosis": self.by_prognosis,
        }

    def blocks(self) -> Blocks:
        blocks: list[Block] = [
            Table(self.by_subtype, "The 0/1 features that differ most between the subtypes.", 15)
        ]
        if not self.by_prognosis.empty:
            poor = join(map(subtype_name, self.poor_subtypes))
            caption = f"The same by prognosis. Poor survival is more events than expected: {poor}."
            draw = NamedFigure("plot_mutations", frequencies=self.by_prognosis)
            blocks.append(Plot("mutations", draw, caption, (2.9, 2.9)))
        return [Folded("Alterations by subtype and by prognosis", blocks)]


def mutation_enrichment(cohort: Cohort, features: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """The share of carriers inside and outside each subtype, for each row's omic and feature."""
    levels, tables = groups.cat.categories, []
    for omic, names in features.groupby("omic")["feature"]:
        values = cohort.omics[omic][names]
        members = np.eye(len(levels))[groups.cat.codes.loc[values.index]]
        counts = [(flags.to_numpy().T @ members).astype(int) for flags in (values > 0, values.notna())]
        rows = {
            "subtype": pd.Categorical.from_codes(np.tile(np.arange(len(levels)), len(names)), levels),
            "omic": omic,
            "feature": names.to_numpy().repeat(len(levels)),
        }
        tables.append(pd.DataFrame(rows | {name: v.ravel() for name, v in contrast_shares(*counts).items()}))
    table = pd.concat(tables).dropna(subset="p")
    return table.assign(p_adjusted=adjust_p(table["p"])).sort_values(["subtype", "p"], ignore_index=True)


def mutation_frequencies(cohort: Cohort, omics: list[str], groups: pd.Series, seed: int = 0) -> pd.DataFrame:
    """The share of carriers in each group, with a test of their difference, the most significant first.

    Only the commonest features are tested. They are chosen without a look at the groups, and a patient
    whose value is missing counts as untested.
    """
    levels = groups.cat.categories
    carriers = {name: (cohort.omics[name] > 0).sum() for name in omics}
    counts = pd.concat({name: total.reset_index(drop=True) for name, total in carriers.items()})
    rows = []
    for omic, place in counts[counts >= MIN_CARRIERS].nlargest(MAX_FEATURES).index:
        column = cohort.omics[omic].iloc[:, place]
        codes = groups.cat.codes.reindex(column.index, fill_value=-1).to_numpy()
        known = column.notna().to_numpy() & (codes >= 0)
        tested = np.bincount(codes[known], minlength=len(levels))
        carrying = np.bincount(codes[known & (column.to_numpy() > 0)], minlength=len(levels))
        table = np.stack([carrying, tested - carrying])[:, tested > 0]
        if table.shape[1] > 1 and table.sum(1).all():
            result = compare_counts(table, seed)
            shares = carrying / np.where(tested, tested, np.nan)
            rows.append((omic, column.name, carrying.sum(), *shares, result.strength, result.p))
    columns = ["omic", "feature", "carriers", *(f"share in {level}" for level in levels), "strength", "p"]
    frequencies = pd.DataFrame(rows, columns=columns)
    frequencies["p_adjusted"] = adjust_p(frequencies["p"])
    return frequencies.sort_values(["p", "strength"], ascending=[True, False], ignore_index=True)
