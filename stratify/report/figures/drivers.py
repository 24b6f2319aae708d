"""Pictures of the features and omics that tell the subtypes apart."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import ScaledTranslation

from stratify.data.clinical.groups import as_groups
from stratify.report.figures.clusters import color_bar, strip, subtype_strip
from stratify.report.style import DIVERGING, GREY, SEQUENTIAL, color, legend_above, plain, width_in_points

TRACK_STEP = 1.2
NAMED_MUTATIONS = 8


def plot_markers(
    ax: Axes, profiles: pd.DataFrame, labels: pd.Series, tracks: pd.DataFrame | None = None
) -> Axes:
    """A heatmap of z-scores (features by patients) under a track for each column of `tracks`."""
    groups = as_groups(labels).loc[profiles.columns].sort_values(kind="stable")
    n_features, n = profiles.shape
    image = ax.imshow(
        profiles[groups.index].to_numpy(float), DIVERGING, vmin=-2.5, vmax=2.5,
        extent=(0, n, n_features, 0), aspect="auto", interpolation="none",
    )  # fmt: skip
    names = [
        f"{plain(name[1], 20)} ({plain(name[0], 12)})" if isinstance(name, tuple) else plain(name)
        for name in profiles.index
    ]
    places, keys = list(np.arange(n_features) + 0.5), []
    columns = [] if tracks is None else list(tracks.items())
    top = -TRACK_STEP * (len(columns) + 1) - 0.2
    for row, (name, column) in enumerate(columns, start=1):
        levels = as_groups(column)
        shades = _track_colors(levels, len(groups.cat.categories))
        place = top + row * TRACK_STEP
        strip(ax, levels.cat.codes.loc[groups.index].to_numpy(), shades, place, place + 1)
        keys.append((name, levels.cat.categories, shades))
        names.append(plain(name))
        places.append(place + 0.5)
    subtype_strip(ax, groups, top, top + 1)
    ax.vlines(np.flatnonzero(np.diff(groups.cat.codes)) + 1, top, n_features, color="white", linewidth=1)
    ax.set_yticks([*places, top + 0.5], [*names, "subtype"], fontsize=7)
    ax.set(xlim=(0, n), ylim=(n_features, top), xticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    color_bar(ax, image, "z-score")
    _track_keys(ax, keys)
    return ax


def _track_colors(levels: pd.Series, n_subtypes: int) -> list[Any]:
    count = len(levels.cat.categories)
    if levels.cat.ordered:
        return list(SEQUENTIAL(np.linspace(0.2, 1, count)))
    return [color((n_subtypes + place) % 10) for place in range(count)]  # away from the subtypes' colours


def _track_keys(ax: Axes, keys: list[tuple[Any, pd.Index, list[Any]]]) -> None:
    """Under the axis, a line for each track with its levels' colours, wrapped at the axis's width."""
    line, room = 0, width_in_points(ax)

    def write(text: str, x: float, **style: Any) -> None:
        offset = ScaledTranslation(x / 72, -(14 + 10 * line) / 72, ax.figure.dpi_scale_trans)
        ax.text(0, 0, text, transform=ax.transAxes + offset, fontsize=7, **style)

    for name, levels, shades in keys:
        write(plain(name), -4, ha="right", fontweight="bold")
        x = 0.0
        for level, shade in zip(levels, shades, strict=True):
            label = plain(level, 36)
            width = 18 + text_to_path.get_text_width_height_descent(label, FontProperties(size=7), False)[0]
            if x and x + width > room:
                x, line = 0, line + 1
            write("\N{BLACK SQUARE}", x, color=shade)
            write(label, x + 9)
            x += width
        line += 1


def plot_omic_contributions(ax: Axes, contributions: pd.DataFrame, weights: pd.Series | None = None) -> Axes:
    """Each omic's share of the forest's importance, of the features and, if given, of the method's weights."""
    shares = {"Importance": contributions["share"], "Features": contributions["features"]}
    if weights is not None:
        shares["Weight in the method"] = weights.reindex(contributions.index)
    rows, height = np.arange(len(contributions)), 0.8 / len(shares)
    handles = [
        ax.barh(rows + (place + 0.5) * height - 0.4, values / values.sum(), height, color=shade)
        for place, (values, shade) in enumerate(
            zip(shares.values(), (color(0), GREY, color(1)), strict=False)
        )
    ]
    ax.set_yticks(rows, [plain(name) for name in contributions.index])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.locator_params(axis="x", nbins=5)
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Share")
    legend_above(ax, handles, shares, columns=2)
    return ax


def plot_importance(ax: Axes, importance: pd.DataFrame, top: int = 12) -> Axes:
    """The features with the largest Gini importance, coloured by omic."""
    best = importance.nlargest(top, "importance")
    codes, omics = pd.factorize(best["omic"])
    ax.barh(range(len(best)), best["importance"], 0.7, color=[color(code) for code in codes])
    ax.set_yticks(range(len(best)), [plain(name, 20) for name in best["feature"]])
    ax.locator_params(axis="x", nbins=4)
    ax.set(ylim=(len(best) - 0.4, -0.6), xlabel="Gini importance")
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
            plain(frequencies["feature"].iloc[row], 18), (good[row], poor[row]), (1.04, 0.9 - 0.11 * place),
            textcoords="axes fraction", va="center", fontsize=7,
            arrowprops={"arrowstyle": "-", "linewidth": 0.4, "color": GREY, "relpos": (0, 0.5)},
        )  # fmt: skip
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.locator_params(nbins=5)
    ax.set(xlim=(0, end), ylim=(0, end), xlabel="Carriers, good survival", ylabel="Carriers, poor survival")
    legend_above(ax, handles, ["Adjusted p < 0.05", "Others"])
    return ax
