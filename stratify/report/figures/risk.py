"""Figures of a risk model. Each draws on the axis that it is given."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stratify.evaluation.analyses.risk.probabilities import CURVE_NAMES
from stratify.report.style import GREY, INK, color, legend_above, plain


def plot_calibration(ax: Axes, table: pd.DataFrame) -> Axes:
    """Observed against predicted survival, from a table with predicted, observed, lower and upper."""
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
    ax.vlines(table["predicted"], table["lower"], table["upper"], color=color(0), linewidth=1)
    ax.plot(table["predicted"], table["observed"], "o", color=color(0), markersize=4.5, clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Predicted survival", ylabel="Observed survival (95% interval)")
    return ax


def plot_brier(ax: Axes, scores: pd.DataFrame, *, unit: str | None = None) -> Axes:
    """Prediction error over time, from a row per time and any of the columns model, clinical and none."""
    styles = {"model": (color(0), "-"), "clinical": (color(1), "-."), "none": (GREY, "--")}
    lines = [
        ax.plot(scores.index, values, color=styles[name][0], linestyle=styles[name][1], linewidth=1.3)[0]
        for name, values in scores.items()
    ]
    ax.set(xlim=(0, None), ylim=(0, None), ylabel="Brier score")
    ax.set_xlabel(f"Time ({plain(unit)})" if unit else "Time")
    legend_above(ax, lines, [CURVE_NAMES[name] for name in scores])
    return ax


def plot_effects(ax: Axes, table: pd.DataFrame, *, column: str, label: str) -> Axes:
    """A bar for each row of a table with omic, feature and `column`, coloured by omic."""
    codes, omics = pd.factorize(table["omic"])
    rows = np.arange(len(table))
    bars = [
        ax.barh(rows[codes == code], table[column][codes == code], color=color(code), height=0.7)
        for code in range(len(omics))
    ]
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_yticks(rows, [plain(name) for name in table["feature"]])
    ax.set(ylim=(len(table) - 0.4, -0.6), xlabel=label)
    ax.locator_params(axis="x", nbins=5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    legend_above(ax, bars, omics)
    return ax
