"""Every figure of the subtype and risk reports, as a function that draws on a matplotlib axis."""

from stratify.report.figures.by_k import plot_k_selection, plot_splits
from stratify.report.figures.classifier import plot_reliability
from stratify.report.figures.clusters import (
    plot_embedding,
    plot_silhouette_by_iteration,
    plot_similarity,
)
from stratify.report.figures.drivers import (
    plot_importance,
    plot_mutations,
    plot_omic_contributions,
)
from stratify.report.figures.gaps import plot_gaps
from stratify.report.figures.heatmaps import plot_known_labels, plot_markers, plot_oncoprint, plot_pathways
from stratify.report.figures.replication import plot_replication
from stratify.report.figures.risk import (
    plot_brier,
    plot_calibration,
    plot_decision_curve,
    plot_effects,
    plot_panel_sizes,
)
from stratify.report.figures.survival import plot_forest, plot_kaplan_meier

__all__ = [
    "plot_brier",
    "plot_calibration",
    "plot_decision_curve",
    "plot_effects",
    "plot_embedding",
    "plot_forest",
    "plot_gaps",
    "plot_importance",
    "plot_k_selection",
    "plot_kaplan_meier",
    "plot_known_labels",
    "plot_markers",
    "plot_mutations",
    "plot_omic_contributions",
    "plot_oncoprint",
    "plot_panel_sizes",
    "plot_pathways",
    "plot_reliability",
    "plot_replication",
    "plot_silhouette_by_iteration",
    "plot_similarity",
    "plot_splits",
]
