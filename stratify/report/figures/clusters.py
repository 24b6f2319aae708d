"""Pictures of the subtypes themselves, and of how well they hold."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from stratify.data.clinical.groups import as_groups
from stratify.evaluation.analyses.subtyping.single_cluster import SingleClusterTest
from stratify.report.style import (
    FAINT,
    GREY,
    INK,
    PALETTE,
    SEQUENTIAL,
    color,
    legend_above,
    plain,
    width_in_points,
)

MAX_PIXELS = 400
MAX_VECTOR_POINTS = 1000
MARKERS = "os^Dv"


def plot_similarity(ax: Axes, similarity: pd.DataFrame, labels: pd.Series) -> Axes:
    """A patient-by-patient matrix, with the patients ordered by subtype."""
    groups = as_groups(labels).loc[similarity.index]
    order = np.argsort(groups.cat.codes.to_numpy(), kind="stable")
    values = similarity.to_numpy(np.float32)[np.ix_(order, order)]
    n = len(values)
    np.fill_diagonal(values, 0)
    np.fill_diagonal(values, values.sum(1) / max(n - 1, 1))  # self-similarity would take the whole scale
    pooled = torch.nn.functional.adaptive_avg_pool2d(torch.from_numpy(values)[None], min(n, MAX_PIXELS))
    pixels = pooled[0].numpy()
    top = np.percentile(pixels, 98)
    top = top if top > pixels.min() else pixels.max()
    image = ax.imshow(pixels, SEQUENTIAL, vmax=top, extent=(0, n, n, 0), interpolation="none")
    subtype_strip(ax, groups.iloc[order], top=-0.05 * n, bottom=-0.01 * n)
    ax.set(xlim=(0, n), ylim=(n, -0.05 * n), xticks=[], yticks=[], xlabel="Patients", ylabel="Patients")
    ax.spines[:].set_visible(False)
    color_bar(ax, image, "Similarity")
    return ax


def subtype_strip(ax: Axes, groups: pd.Series, top: float, bottom: float) -> None:
    """A band of colour along sorted, categorical groups, with each name that has room above it."""
    codes, n = groups.cat.codes.to_numpy(), len(groups)
    strip(ax, codes, [color(code) for code in range(len(groups.cat.categories))], top, bottom)
    width = width_in_points(ax)
    for code, start, size in zip(*np.unique(codes, return_index=True, return_counts=True), strict=True):
        name, room = str(groups.cat.categories[code]), int(size / n * width / 5.2)
        if room >= min(len(name), 4):
            ax.annotate(
                plain(name, room), (start + size / 2, top), (0, 2), textcoords="offset points",
                ha="center", va="bottom", fontsize=8, annotation_clip=False,
            )  # fmt: skip


def strip(ax: Axes, codes: np.ndarray, colors: list[Any], top: float, bottom: float) -> None:
    """One cell per code, in data coordinates. A missing value, coded -1, is pale grey."""
    cells = np.array([to_rgb(shade) for shade in (*colors, FAINT)])[codes]
    ax.imshow(cells[None], extent=(0, len(codes), bottom, top), aspect=ax.get_aspect(), interpolation="none")


def color_bar(ax: Axes, image: AxesImage, label: str) -> None:
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.03, 0.45)), ticks=MaxNLocator(3))
    bar.set_label(label, fontsize=8)
    bar.ax.spines[:].set_visible(False)


def plot_embedding(ax: Axes, embedding: pd.DataFrame, labels: pd.Series, *, axis_name: str = "Axis") -> Axes:
    """Patients as points. An embedding with over two columns is shown along its two widest directions."""
    points, groups = embedding.to_numpy(float), as_groups(labels).loc[embedding.index]
    if points.shape[1] > 2:
        points = points - points.mean(0)
        points = points @ np.linalg.eigh(points.T @ points).eigenvectors[:, :-3:-1]
    x, y = np.pad(points, ((0, 0), (0, 2 - points.shape[1]))).T
    levels, size, handles = groups.cat.categories, float(np.clip(50 / len(x) ** 0.5, 2, 5)), []
    for code in range(len(levels)):
        rows = groups.cat.codes.to_numpy() == code
        marker = MARKERS[(code + code // len(PALETTE)) % len(MARKERS)]  # shades of one colour differ in shape
        handles += ax.plot(
            x[rows], y[rows], marker, color=color(code), markersize=size,
            markeredgewidth=0, alpha=0.85, rasterized=len(x) > MAX_VECTOR_POINTS,
        )  # fmt: skip
    columns = max(1, 40 // (6 + max(len(str(name)) for name in levels)))
    legend_above(ax, handles, levels, columns, markerscale=6 / size)
    ax.set(xticks=[], yticks=[], xlabel=f"{axis_name} 1", ylabel=f"{axis_name} 2")
    return ax


def plot_k_selection(ax: Axes, by_k: pd.DataFrame, chosen: int, scores: pd.Series | None = None) -> Axes:
    """Silhouette and stability for each K, and the method's own `scores`, scaled to their largest."""
    lines = {
        name.capitalize(): by_k[name].astype(float) for name in ("stability", "silhouette") if name in by_k
    }
    if scores is not None:
        scores = scores[np.isfinite(scores)]
        lines["Method's score, scaled"] = scores / (scores.abs().max() or 1)
    handles = [
        ax.plot(values.index, values, marker=MARKERS[place], markersize=4, color=color(place))[0]
        for place, values in enumerate(lines.values())
    ]
    ax.axvline(chosen, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Number of subtypes, K", ylabel="Score", ylim=(min(0, ax.get_ylim()[0]), 1.05))
    legend_above(ax, handles, lines, columns=2)
    return ax


def plot_single_cluster(ax: Axes, test: SingleClusterTest) -> Axes:
    """Where the cohort falls among simulated cohorts that have one cluster."""
    counts, edges = np.histogram(test.null, 12)
    null = ax.stairs(counts, edges, fill=True, color=color(5))
    cohort = ax.axvline(test.statistic, color=color(4), linewidth=2)
    ax.locator_params(nbins=5)
    ax.set(xlabel="Tightness of clusters", ylabel="Simulated cohorts")
    legend_above(ax, [null, cohort], ["One cluster", "This cohort"])
    return ax


def plot_silhouette_by_iteration(ax: Axes, silhouettes: pd.Series) -> Axes:
    """The silhouette in the method's embedding, as the fusion goes on."""
    ax.plot(silhouettes.index, silhouettes, marker="o", markersize=4, color=INK)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Iteration", ylabel="Silhouette in the embedding", ylim=(min(0, silhouettes.min()), 1.05))
    return ax
