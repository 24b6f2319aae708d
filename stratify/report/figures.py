"""Every figure of the subtype report, as a function that draws on a matplotlib axis."""

from stratify.report.cluster_figures import (
    plot_embedding,
    plot_k_selection,
    plot_silhouette_by_iteration,
    plot_similarity,
    plot_single_cluster,
)
from stratify.report.driver_figures import (
    plot_importance,
    plot_markers,
    plot_mutations,
    plot_omic_contributions,
)
from stratify.report.survival_figures import plot_forest, plot_kaplan_meier

__all__ = [
    "plot_embedding",
    "plot_forest",
    "plot_importance",
    "plot_k_selection",
    "plot_kaplan_meier",
    "plot_markers",
    "plot_mutations",
    "plot_omic_contributions",
    "plot_silhouette_by_iteration",
    "plot_similarity",
    "plot_single_cluster",
]
