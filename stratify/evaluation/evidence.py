"""Everything that was found about a set of subtypes, as numbers and tables."""

import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.resampling import StabilityEvidence
from stratify.evaluation.structure import StructureTest
from stratify.evaluation.survival import SurvivalEvidence

SUSPECT_STRENGTH, SUSPECT_LEVEL = 0.8, 0.1


@dataclass
class SubtypeEvidence:
    """What `evaluate_subtypes` returns. An analysis that did not apply is None or an empty table."""

    labels: pd.Series
    scores: dict[str, Any]
    options: EvidenceOptions
    omics: list[str]
    preprocessing: pd.DataFrame
    adjusted: list[str]
    patients: pd.DataFrame
    """Subtype, and for the sampled patients silhouette, stability and two principal components."""
    n_sampled: int
    notes: list[str]
    caveats: list[str]
    """Notes that qualify the agreement with the known labels."""
    model: Any = None
    fitted: bool = False
    """Whether the labels are the model's own, as opposed to predicted or another tool's."""

    by_k: pd.DataFrame = field(default_factory=pd.DataFrame)
    structure: StructureTest | None = None
    stability: StabilityEvidence | None = None
    confounders: pd.DataFrame = field(default_factory=pd.DataFrame)

    survival: SurvivalEvidence | None = None
    column_outcomes: dict[str, tuple[pd.DataFrame, float | None]] = field(default_factory=dict)
    """For each chosen clinical column: time, event and group, and the log-rank p."""
    time_unit: str | None = None

    clinical: pd.DataFrame = field(default_factory=pd.DataFrame)
    crosstabs: dict[str, pd.DataFrame] = field(default_factory=dict)
    tracks: pd.DataFrame = field(default_factory=pd.DataFrame)

    importance: pd.DataFrame = field(default_factory=pd.DataFrame)
    contributions: pd.DataFrame = field(default_factory=pd.DataFrame)
    markers: pd.DataFrame = field(default_factory=pd.DataFrame)
    profiles: pd.DataFrame = field(default_factory=pd.DataFrame)
    mutations: pd.DataFrame = field(default_factory=pd.DataFrame)
    mutations_by_prognosis: pd.DataFrame = field(default_factory=pd.DataFrame)
    subsets: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def k(self) -> int:
        return len(self.labels.cat.categories)

    @property
    def explained_by(self) -> list[str]:
        """The confounders that could have made these subtypes."""
        return [] if self.confounders.empty else list(self.confounders.index[self.confounders["explains"]])

    @property
    def suspects(self) -> list[str]:
        """The confounders that nearly decide the subtypes, even if the cohort is too small to prove it."""
        if (table := self.confounders).empty:
            return []
        return list(table.index[(table["strength"] >= SUSPECT_STRENGTH) & (table["p"] <= SUSPECT_LEVEL)])

    @property
    def subtypes(self) -> pd.DataFrame:
        """Each subtype's size, with its patients' mean silhouette and stability."""
        by_subtype = self.patients.groupby("subtype", observed=True)
        means = by_subtype[self.patients.columns.intersection(["silhouette", "stability"])].mean()
        sizes = by_subtype.size()
        return pd.DataFrame({"patients": sizes, "share": sizes / sizes.sum()}).join(means)

    def metrics(self) -> dict[str, Any]:
        """The headline numbers, ready for JSON."""
        metrics = self.scores | {
            "subtype_sizes": {str(k): int(n) for k, n in self.subtypes["patients"].items()}
        }
        if self.structure:
            metrics |= {"single_cluster_p": self.structure.p, "structure_found": self.structure.found}
        if self.stability:
            name = "stability" if self.stability.refitted else "reassignment_ari"
            metrics[name] = float(self.stability.ari[self.k].mean())
        if self.k > 1:
            metrics["confounded_by"] = self.explained_by
        if self.survival:
            metrics["n_with_survival"] = len(self.survival.outcome)
            metrics["n_without_survival"] = self.survival.n_left_out
            metrics["logrank_permutations"] = self.survival.test.n_permutations
            metrics["cross_fitted"] = "fold" in self.survival.outcome
        if len(self.by_k) > 1:
            metrics["by_k"] = {
                str(k): {name: float(value) for name, value in row.dropna().items()}
                for k, row in self.by_k.drop(columns="sizes").iterrows()
            }
        if self.n_sampled < len(self.labels):
            metrics["n_sampled"] = self.n_sampled
        return metrics | ({"caveats": self.caveats} if self.caveats else {})

    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table that has rows, under a name that is safe as a file name."""
        tables = {
            "subtype_summary": self.subtypes,
            "patients": self.patients,
            "preprocessing": self.preprocessing,
            "by_k": self.by_k,
            "confounders": self.confounders,
            "clinical_association": self.clinical,
            "feature_importance": self.importance,
            "omic_contributions": self.contributions,
            "markers": self.markers,
            "mutations": self.mutations,
            "mutations_by_prognosis": self.mutations_by_prognosis,
            "omic_subsets": self.subsets,
        }
        if self.fitted and len(self.by_k) > 1:
            tables["labels_by_k"] = self.model.labels_by_k_.add_prefix("k")
        if self.structure:
            tables["single_cluster"] = self.structure.splits
        if self.survival:
            tables["survival"] = self.survival.groups
            tables["survival_pairs"] = self.survival.pairs
            tables["hazard_ratios"] = self.survival.hazard_ratios
        tables |= dict(zip(file_names("crosstab", self.crosstabs), self.crosstabs.values(), strict=True))
        return {name: table for name, table in tables.items() if not table.empty}


def file_names(prefix: str, columns: Any) -> list[str]:
    """Distinct file names for users' column names."""
    names: list[str] = []
    for column in columns:
        name = f"{prefix}_{re.sub(r'[^a-z0-9]+', '_', str(column).lower())[:40].strip('_') or 'column'}"
        while name in names:
            name += "_"
        names.append(name)
    return names
