"""How often each 0/1 feature occurs in each subtype."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort
from stratify.evaluation.analyses.subtyping.study import DRIVERS, SubtypeStudy
from stratify.evaluation.analyses.subtyping.survival import SurvivalComparison
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot, Table
from stratify.evaluation.statistics.association import adjust_p, compare_counts
from stratify.evaluation.text import join

MAX_FEATURES = 200
MIN_CARRIERS = 3
PROGNOSIS = pd.CategoricalDtype(["good", "poor"])


@dataclass
class Mutations(Analysis[SubtypeStudy]):
    section = DRIVERS

    by_subtype: pd.DataFrame
    by_prognosis: pd.DataFrame  # the poor subtypes pooled, against the others; empty without survival
    poor_subtypes: list[object]  # those with more events than expected

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        cohort, seed = study.cohort, study.options.seed
        binary = {name.casefold() for name, kind in study.prepared.kinds.items() if kind == "binary"}
        omics = [name for name in cohort.omics if name.casefold() in binary]
        if not omics or not study.has_groups:
            return None
        by_subtype = mutation_frequencies(cohort, omics, study.labels, seed)
        if (survival := study.result(SurvivalComparison)) is None:
            return cls(by_subtype, pd.DataFrame(), [])
        is_poor = survival.groups["events"] > survival.groups["expected_events"]
        subtypes = survival.outcome["group"] if survival.is_cross_fitted else study.labels
        prognosis = subtypes.astype(object).map(is_poor.map({False: "good", True: "poor"}).to_dict())
        by_prognosis = mutation_frequencies(cohort, omics, prognosis.dropna().astype(PROGNOSIS), seed)
        return cls(by_subtype, by_prognosis, list(is_poor.index[is_poor]))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"mutations": self.by_subtype, "mutations_by_prognosis": self.by_prognosis}

    def blocks(self) -> Blocks:
        caption = (
            "The commonest 0/1 features, by subtype. Like those of markers, these p-values are descriptive."
        )
        by_subtype = Table(self.by_subtype, caption, 15)
        if self.by_prognosis.empty:
            return [by_subtype]
        poor = join(self.poor_subtypes)
        caption = (
            f"The same features in the subtypes with more events than expected ({poor}) and in the others."
        )
        return [
            by_subtype,
            Plot(
                "mutations", NamedFigure("plot_mutations", frequencies=self.by_prognosis), caption, (2.9, 2.9)
            ),
            Table(self.by_prognosis, "Frequencies in the good and poor survival groups", folded=True),
        ]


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
