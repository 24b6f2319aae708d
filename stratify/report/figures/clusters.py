"""Pictures of the subtypes themselves, and of how well they hold."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stratify.data.clinical.groups import as_groups
from stratify.report.figures.annotation import color_bar, draw_keys, frame, subtype_header
from stratify.report.style import (
    INK,
    PALETTE,
    SEQUENTIAL,
    color,
    legend_above,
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
    draw_keys(ax, subtype_header(ax, groups.iloc[order], top=-0.05 * n, bottom=-0.01 * n))
    frame(ax, n, -0.05 * n, n)
    ax.set_aspect("equal")
    color_bar(ax, image, "Similarity")
    return ax


def plot_embedding(
    ax: Axes, embedding: pd.DataFrame, labels: pd.Series, *, variance: Sequence[float] = ()
) -> Axes:
    """Patients as points, or as a histogram if the embedding has room for one direction only.

    An embedding with over two columns is shown along its two widest directions. `variance` holds the shares of
    two principal components.
    """
    points, groups = embedding.to_numpy(float), as_groups(labels).loc[embedding.index]
    levels, codes = groups.cat.categories, groups.cat.codes.to_numpy()
    columns = max(1, 40 // (6 + max(len(str(name)) for name in levels)))
    if not variance and (line := _along_one_direction(points)) is not None:
        edges = np.histogram_bin_edges(line, 30)
        heights = np.cumsum(
            [0 * edges[1:], *(np.histogram(line[codes == c], edges)[0] for c in range(len(levels)))], 0
        )
        bars = [
            ax.stairs(heights[c + 1], edges, baseline=heights[c], fill=True, color=color(c))
            for c in range(len(levels))
        ]
        legend_above(ax, bars, levels, columns)
        ax.set(xticks=[], xlabel="Position in the embedding", ylabel="Patients")
        return ax
    if points.shape[1] > 2:
        points = points - points.mean(0)
        points = points @ np.linalg.eigh(points.T @ points).eigenvectors[:, :-3:-1]
    (x, y), size, handles = points.T, float(np.clip(50 / len(points) ** 0.5, 2, 5)), []
    for code in range(len(levels)):
        marker = MARKERS[(code + code // len(PALETTE)) % len(MARKERS)]  # shades of one colour differ in shape
        handles += ax.plot(
            x[codes == code], y[codes == code], marker, color=color(code), markersize=size,
            markeredgewidth=0, alpha=0.85, rasterized=len(x) > MAX_VECTOR_POINTS,
        )  # fmt: skip
    legend_above(ax, handles, levels, max(columns, len(levels) // 10), markerscale=6 / size)
    names = [f"PC{place + 1} ({share:.1%} of variance)" for place, share in enumerate(variance)] or [
        "Axis 1",
        "Axis 2",
    ]
    ax.set(xticks=[], yticks=[], xlabel=names[0], ylabel=names[1])
    return ax


def _along_one_direction(points: np.ndarray) -> np.ndarray | None:
    """Each point's position, if all lie on a line or, as a spectral embedding of two subtypes does, on a circle."""
    if points.shape[1] == 1:
        return points[:, 0]
    if points.shape[1] == 2 and np.ptp(np.hypot(*points.T)) < 1e-3 * np.abs(points).max():
        directions = points @ [1, 1j]
        return np.angle(directions * directions.mean().conjugate())
    vectors, lengths, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    return vectors[:, 0] if len(lengths) < 2 or lengths[1] <= 1e-3 * lengths[0] else None


def plot_silhouette_by_iteration(ax: Axes, silhouettes: pd.Series) -> Axes:
    """The silhouette in the method's embedding, as the fusion goes on."""
    ax.plot(silhouettes.index, silhouettes, marker="o", markersize=4, color=INK)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Iteration", ylabel="Silhouette in the embedding", ylim=(min(0, silhouettes.min()), 1.05))
    return ax
