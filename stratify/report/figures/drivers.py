"""Pictures of the features and omics that tell the subtypes apart."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from stratify.report.style import GREY, INK, color, legend_above, plain

NAMED_MUTATIONS = 8


def plot_omic_contributions(ax: Axes, contributions: pd.DataFrame) -> Axes:
    """The share of held-out patients who get their own subtype from each omic alone, and from all the others."""
    rows = np.arange(len(contributions))
    handles = [
        ax.barh(rows - 0.2, contributions["alone"], 0.4, color=color(5)),
        ax.barh(rows + 0.2, contributions["without"], 0.4, color=GREY),
        ax.axvline((contributions["without"] + contributions["lost"]).iloc[0], color=INK, linewidth=1),
    ]
    ax.set_yticks(rows, [plain(name) for name in contributions.index])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set(xlim=(0, 1.02), ylim=(len(rows) - 0.5, -0.5), xlabel="Patients given their subtype")
    legend_above(ax, handles, ["It alone", "Without it", "All"])
    return ax


def plot_importance(ax: Axes, importance: pd.DataFrame, top: int = 12) -> Axes:
    """The features whose variance the subtypes explain best, coloured by omic."""
    best = importance.nlargest(top, "importance")
    codes, omics = pd.factorize(best["omic"])
    ax.barh(range(len(best)), best["importance"], 0.7, color=[color(code) for code in codes])
    ax.set_yticks(range(len(best)), [plain(name, 20) for name in best["feature"]])
    ax.locator_params(axis="x", nbins=4)
    ax.set(ylim=(len(best) - 0.4, -0.6), xlabel="Share of variance explained")
    handles = [Line2D([], [], marker="s", linestyle="", color=color(code)) for code in range(len(omics))]
    legend_above(ax, handles, omics, columns=2)
    return ax


def plot_mutations(ax: Axes, frequencies: pd.DataFrame) -> Axes:
    """Each feature's frequency in the good against the poor survival group, the most significant named."""
    good, poor = frequencies["share in good"].to_numpy(), frequencies["share in poor"].to_numpy()
    end = 1.05 * max(good.max(), poor.max())
    differs = (frequencies["p_adjusted"] < 0.05).to_numpy()
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--")
    handles = ax.plot(good[differs], poor[differs], "o", color=color(4), markersize=4, clip_on=False)
    handles += ax.plot(good[~differs], poor[~differs], ".", color=GREY, markersize=4, clip_on=False)
    named = np.flatnonzero(differs)[:NAMED_MUTATIONS]
    # The names stand in a column at the side, where they cannot cover each other.
    for place, row in enumerate(named[np.argsort(-poor[named])]):
        ax.annotate(
            plain(frequencies["feature"].iloc[row]), (good[row], poor[row]), (1.04, 0.9 - 0.11 * place),
            textcoords="axes fraction", va="center", fontsize=7,
            arrowprops={"arrowstyle": "-", "linewidth": 0.4, "color": GREY, "relpos": (0, 0.5)},
        )  # fmt: skip
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.locator_params(nbins=5)
    ax.set(xlim=(0, end), ylim=(0, end), xlabel="Carriers, good survival", ylabel="Carriers, poor survival")
    legend_above(ax, handles, ["Adjusted p < 0.05", "Others"])
    return ax
