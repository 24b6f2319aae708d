"""Kaplan-Meier curves and forest plots."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from stratify.data.clinical.groups import as_groups
from stratify.evaluation.statistics.survival import kaplan_meier
from stratify.evaluation.text import format_p, format_value
from stratify.report.style import FAINT, GREY, INK, LOW_TO_HIGH, color, legend_above, plain

MAX_BANDS = 3  # more confidence bands than this hide each other
MAX_POINTS = 200  # per curve: finer steps cannot be seen, and would bloat the file
ROW_POINTS = 11
# With fewer at risk a curve is mostly noise: the first ends one curve, the second the time axis.
FEW_IN_GROUP, FEW_IN_ALL = 5, 50


def plot_kaplan_meier(
    ax: Axes,
    time: Any,
    event: Any,
    groups: Any,
    *,
    unit: str | None = None,
    title: str = "",
    p: float | str = "",
) -> Axes:
    """Survival by group, with censoring marks and the numbers at risk, which double as the legend.

    `time`, `event` and `groups` have one entry per patient, in the same order. Patients with no group or
    without usable follow-up are left out. `title` says what the groups are, and ordered ones run from blue
    to red. `p` is the log-rank p-value, or a text to print in its place.
    """
    time, event, groups = np.asarray(time, float), np.asarray(event, float), as_groups(groups)
    levels, codes = groups.cat.categories, np.where((time >= 0) & ~np.isnan(event), groups.cat.codes, -1)
    ends = [_last_time(time[codes == code], FEW_IN_GROUP) for code in range(len(levels))]
    end = min(_last_time(time[codes >= 0], FEW_IN_ALL), max(ends, default=0)) or 1.0
    ticks = [t for t in MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(0, end) if 0 <= t <= end]
    _below(ax, 0, -1, "At risk" + (f", by {plain(title)}" if title else ""), shift=-14, ha="left")
    for code, level in enumerate(levels):
        rows = codes == code
        shade = to_hex(LOW_TO_HIGH(code / max(len(levels) - 1, 1))) if groups.cat.ordered else color(code)
        if rows.any():
            curve = _until(kaplan_meier(time[rows], event[rows]), min(ends[code], end))
            _curve(ax, curve, shade, band=len(levels) <= MAX_BANDS)
        _below(ax, 0, code, "\N{BLACK SQUARE}", shift=-16, ha="right", color=shade)
        _below(ax, 0, code, plain(level), shift=-27, ha="right")
        for tick in ticks:
            _below(ax, tick, code, str((time[rows] >= tick).sum()), ha="center")
    label = plain(p, 60) if isinstance(p, str) else f"log-rank p = {format_p(p)}"
    ax.text(1, 1, label, transform=ax.transAxes, ha="right", va="bottom", fontsize=8)
    ax.set(xlim=(0, end * 1.02), ylim=(0, 1.03), xticks=ticks, ylabel="Survival probability")
    ax.set_xlabel(f"Time ({plain(unit)})" if unit else "Time")
    return ax


def _last_time(time: np.ndarray, few: int) -> float:
    """The last time at which `few` of these patients are at risk, or a tenth of them if that is less."""
    return float(np.sort(time)[-min(few, math.ceil(len(time) / 10))]) if len(time) else 0.0


def _until(curve: pd.DataFrame, end: float) -> pd.DataFrame:
    curve = curve.loc[:end]
    if curve.index[-1] < end:
        curve = pd.concat([curve, curve.tail(1).assign(censored=0).set_axis([end])])
    return curve


def _curve(ax: Axes, curve: pd.DataFrame, shade: str, band: bool) -> None:
    marks = _thin(curve[curve["censored"] > 0])
    steps = _thin(curve[curve["survival"].diff().ne(0) | (curve.index == curve.index[-1])])
    ax.step([0, *steps.index], [1, *steps["survival"]], where="post", color=shade, linewidth=1.4)
    ax.plot(marks.index, marks["survival"], "|", color=shade, markersize=4, markeredgewidth=0.6)
    if band:
        ax.fill_between(
            steps.index, steps["lower"], steps["upper"], step="post", color=shade, alpha=0.12, lw=0
        )


def _thin(curve: pd.DataFrame) -> pd.DataFrame:
    return curve.iloc[np.linspace(0, len(curve) - 1, min(len(curve), MAX_POINTS)).round().astype(int)]


def _below(ax: Axes, time: float, row: int, text: str, shift: float = 0, **style: Any) -> None:
    points = ax.figure.dpi_scale_trans
    offset = ScaledTranslation(shift / 72, -(54 + row * ROW_POINTS) / 72, points)
    ax.text(time, 0, text, transform=ax.get_xaxis_transform() + offset, fontsize=8, **style)


def plot_forest(
    ax: Axes,
    table: pd.DataFrame,
    *,
    columns: Sequence[str] = ("hazard_ratio", "lower", "upper"),
    series: str | None = None,
    label: str = "Hazard ratio (95% interval)",
    reference: float = 1.0,
    log: bool = True,
    width: int = 28,
) -> Axes:
    """A row per row of `table`, named by its index. `columns` are the estimate and its interval's ends.

    Rows are coloured by the column `series`, if given; a name that repeats is written once, and
    one of over `width` characters is shortened.
    """
    estimate, lower, upper = table[list(columns)].to_numpy(float).T
    rows = np.arange(len(table))
    kinds, names = pd.factorize(table[series]) if series else (np.zeros(len(table), int), [""])
    handles = []
    for kind in range(len(names)):
        shown, shade = (
            (kinds == kind) & np.isfinite(estimate),
            (INK, color(0), color(4))[kind % 3],
        )
        ax.hlines(rows[shown], lower[shown], upper[shown], color=shade, linewidth=1.2)
        handles += ax.plot(estimate[shown], rows[shown], "soD"[kind % 3], color=shade, markersize=4.5)
    for row, values in enumerate(zip(estimate, lower, upper, strict=True)):
        text = "{} ({} to {})".format(*map(format_value, values))
        if np.isnan(values[1]):
            text = "reference" if values[0] == reference else "not estimable"
        ax.text(1.03, row, text, transform=ax.get_yaxis_transform(), va="center", fontsize=8)
    ax.axvline(reference, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    if log:
        _log_axis(ax, np.concatenate([estimate, lower, upper, [reference]]))
    first = ~table.index.duplicated()
    ax.set_yticks(rows[first], [plain(name, width) for name in table.index[first]])
    ax.set(ylim=(len(table) - 0.4, -0.6), xlabel=label)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_color(FAINT)
    if series and len(names) > 1:
        legend_above(ax, handles, names)
    return ax


def _log_axis(ax: Axes, values: np.ndarray) -> None:
    exponents = np.log2(values[np.isfinite(values) & (values > 0)])
    low, high = min(exponents.min(), -1), max(exponents.max(), 1)
    ax.set_xscale("log")
    ax.set_xlim(2 ** (low - 0.2), 2 ** (high + 0.2))
    base = 2.0 if high - low < 5.5 else 10.0 ** np.ceil((high - low) / np.log2(10) / 5)
    ticks = base ** np.arange(np.ceil(low / np.log2(base)), np.floor(high / np.log2(base)) + 1)
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
