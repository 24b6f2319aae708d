"""Figures of a risk model. Each draws on the axis that it is given."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stratify.evaluation.analyses.risk.study import CURVE_NAMES
from stratify.report.style import FAINT, GREY, INK, color, legend_above, plain

LINES = {
    "model": (INK, "-"),
    "clinical": (color(0), "-."),
    "none": (GREY, "--"),
    "treat_all": (GREY, "--"),
}


def plot_calibration(ax: Axes, table: pd.DataFrame) -> Axes:
    """Observed against predicted survival, from predicted, observed, lower and upper. The index names the times."""
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
    lines = {}
    for position, (label, bins) in enumerate(table.groupby(level=0, sort=False)):
        shade, marker = color(position), "osD^"[position % 4]
        ax.vlines(bins["predicted"], bins["lower"], bins["upper"], color=shade, linewidth=0.8, alpha=0.6)
        (lines[label],) = ax.plot(
            bins["predicted"], bins["observed"], marker, color=shade, markersize=4, clip_on=False
        )
    ax.set(
        xlim=(0, 1.02), ylim=(0, 1.03), xlabel="Predicted survival", ylabel="Observed survival (95% interval)"
    )
    legend_above(ax, lines.values(), lines)
    return ax


def plot_brier(ax: Axes, scores: pd.DataFrame, *, unit: str | None = None) -> Axes:
    """Prediction error over time, from a row per time and any of the columns model, clinical and none."""
    _curves(ax, scores)
    ax.set(xlim=(0, None), ylim=(0, None), ylabel="Brier score")
    ax.set_xlabel(f"Time ({plain(unit)})" if unit else "Time")
    return ax


def plot_decision_curve(ax: Axes, table: pd.DataFrame, *, when: str) -> Axes:
    """Net benefit at one time, from the columns threshold, treat_all, model and any clinical."""
    benefits = table.set_index("threshold").filter(list(LINES))
    top = max(benefits.max(axis=None), 0.01)
    # The axis ends a little past the last threshold at which anything does better than treating no one.
    end = benefits.index[benefits.max(axis=1) > 0.05 * top].to_numpy().max(initial=0.1)
    ax.axhline(0, color=INK, linewidth=0.8)
    _curves(ax, benefits, columns=2)
    ax.set(xlim=(0, min(1, 1.2 * end)), ylim=(-0.15 * top, 1.08 * top))
    ax.set(xlabel="Threshold probability", ylabel=f"Net benefit at {plain(when)}")
    return ax


def _curves(ax: Axes, table: pd.DataFrame, columns: int = 3) -> None:
    lines = [
        ax.plot(table.index, values, color=LINES[name][0], linestyle=LINES[name][1], linewidth=1.3)[0]
        for name, values in table.items()
    ]
    legend_above(ax, lines, [CURVE_NAMES.get(name, "Treat all") for name in table], columns)


def plot_panel_sizes(
    ax: Axes,
    table: pd.DataFrame,
    *,
    chosen: object = None,
    score: str = "c_index",
    label: str = "C-index",
    chance: float = 0.5,
) -> Axes:
    """The column `score` by number of features, with lower and upper. The `chosen` size's point is filled."""
    places, is_chosen = np.arange(len(table)), table.index == chosen
    ax.axhline(chance, color=GREY, linewidth=0.8, linestyle="--")
    ax.vlines(places, table["lower"], table["upper"], color=color(0), linewidth=0.8)
    values = table[score]
    ax.plot(places, values, color=FAINT, zorder=0)
    ax.scatter(places, values, 22, np.where(is_chosen, color(0), "white"), edgecolors=color(0), zorder=3)
    ax.set_xticks(places, map(str, table.index))
    ax.set(xlabel="Features", ylabel=f"{label} (95% interval)")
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
