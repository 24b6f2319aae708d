"""Figures of a classifier."""

import pandas as pd
from matplotlib.axes import Axes

from stratify.report.style import GREY, color


def plot_reliability(ax: Axes, bins: pd.DataFrame) -> Axes:
    """The share of right calls by confidence, from predicted, observed, lower, upper and patients."""
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
    ax.vlines(bins["predicted"], bins["lower"], bins["upper"], color=color(0), linewidth=0.8, alpha=0.6)
    areas = (120 * bins["patients"] / bins["patients"].max()).clip(lower=4)
    ax.scatter(bins["predicted"], bins["observed"], areas, color(0), linewidths=0, clip_on=False, zorder=3)
    ax.set(xlim=(0, 1.03), ylim=(0, 1.03), xlabel="Confidence", ylabel="Right calls (95% interval)")
    return ax
