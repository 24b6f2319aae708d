"""Matrices with the subtypes along their top: markers, mutations, gene sets and known labels."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.image import AxesImage

from stratify.data.clinical.groups import as_groups
from stratify.evaluation.analyses.subtyping.table_one import format_share
from stratify.report.figures.annotation import (
    FONT,
    Key,
    clinical_tracks,
    color_bar,
    draw_keys,
    frame,
    row_names,
    subtype_header,
)
from stratify.report.style import DIVERGING, INK, SEQUENTIAL, plain, size_in_points

TRACK_STEP, OMIC_GAP = 1.15, 1.6  # in rows
MAX_Z = 2.5
CALLS = {"altered": "#16324F", "not altered": "#E4E4E4"}


def plot_markers(
    ax: Axes, profiles: pd.DataFrame, labels: pd.Series, tracks: pd.DataFrame | None = None
) -> Axes:
    """A heatmap of z-scores for each omic, under a track for each column of `tracks`.

    `profiles` has a column per patient, and its rows are indexed by omic and feature.
    """
    # Patients who share the first track's level, or lack the same omic, stand together.
    first = (
        [] if tracks is None else [as_groups(column).cat.codes for _, column in tracks.iloc[:, :1].items()]
    )
    lacking = [values for _, values in profiles.isna().groupby(level=0, sort=False).all().iterrows()]
    groups = _ordered(labels, profiles.columns, [*first, *lacking])
    image, _ = _patient_matrix(ax, profiles, groups, tracks, DIVERGING, (-MAX_Z, MAX_Z))
    color_bar(ax, image, "z-score")
    return ax


def plot_oncoprint(
    ax: Axes, calls: pd.DataFrame, labels: pd.Series, tracks: pd.DataFrame | None = None
) -> Axes:
    """Who carries which alteration, and the share who do. `calls` is like the profiles of `plot_markers`."""
    groups = _ordered(labels, calls.columns, [-values.fillna(-1) for _, values in calls.iterrows()])
    shades = ListedColormap([*CALLS.values()][::-1]).with_extremes(bad="white")
    key = Key("", [*CALLS], [*CALLS.values()])
    _, places = _patient_matrix(ax, calls, groups, tracks, shades, (0, 1), key)
    ax.hlines(places + 0.5, 0, len(groups), color="white", linewidth=1.2)
    shares = [format_share(share) for share in calls.mean(axis=1)]
    row_names(ax, shares, places, right=True)
    return ax


def plot_pathways(ax: Axes, scores: pd.DataFrame, significant: pd.DataFrame | None = None) -> Axes:
    """The scores of gene sets (rows) in subtypes (columns), with a dot on those that are `significant`."""
    limit = np.nanmax(np.abs(scores.to_numpy(float)))
    image = _subtype_matrix(ax, scores, DIVERGING, (-limit, limit))
    if significant is not None:
        rows, columns = np.nonzero(significant.to_numpy(bool))
        ax.plot(columns + 0.5, rows + 0.5, "o", color=INK, markersize=2.5, markeredgewidth=0)
    color_bar(ax, image, "Score")
    return ax


def plot_known_labels(ax: Axes, counts: pd.DataFrame) -> Axes:
    """Patients by known label (rows) and subtype (columns), shaded by their share of the row."""
    shares = counts.div(counts.sum(axis=1), axis=0)
    _subtype_matrix(ax, shares, SEQUENTIAL, (0, 1))
    size = min(FONT + 1, size_in_points(ax)[0] / counts.shape[1] / (0.7 * len(str(counts.max(axis=None)))))
    for row, column in zip(*np.nonzero(counts.to_numpy()), strict=True):
        ink = "white" if shares.iat[row, column] > 0.5 else INK
        text = str(counts.iat[row, column])
        ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=size, color=ink)
    return ax


def _ordered(labels: pd.Series, patients: pd.Index, keys: list[pd.Series]) -> pd.Series:
    """These patients' subtypes, sorted, and within a subtype sorted by the keys."""
    groups = as_groups(labels).loc[patients]
    return groups.iloc[np.lexsort([*(key.loc[patients] for key in keys[::-1]), groups.cat.codes])]


def _patient_matrix(
    ax: Axes,
    values: pd.DataFrame,
    groups: pd.Series,
    tracks: pd.DataFrame | None,
    shades: Colormap,
    limits: tuple[float, float],
    *keys: Key,
) -> tuple[AxesImage, np.ndarray]:
    """A block for each omic, under the tracks. Gives the last block's image, and where each row is."""
    tracks = pd.DataFrame(index=groups.index) if tracks is None else tracks.loc[groups.index]
    blocks = (
        values[groups.index].groupby(level=0, sort=False)
        if values.index.nlevels > 1
        else [("", values[groups.index])]
    )
    header = TRACK_STEP * (1 + tracks.shape[1])
    # Where names would cover each other, the rows are thinner than the tracks, and go without.
    room = size_in_points(ax)[1] / FONT - header - OMIC_GAP * len(blocks)
    step = float(np.clip(room / len(values), 0.1, 1))
    y, places = header, []
    for omic, block in blocks:
        ax.text(0, y + OMIC_GAP - 0.25, plain(omic), fontsize=FONT + 1, fontstyle="italic")
        top, y = y + OMIC_GAP, y + OMIC_GAP + step * len(block)
        image = _cells(ax, block, shades, limits, top, y)
        places += list(top + step * (np.arange(len(block)) + 0.5))
    if step == 1:
        row_names(ax, values.index.get_level_values(-1), places)
    frame(ax, len(groups), 0, y)
    ax.vlines(np.flatnonzero(np.diff(groups.cat.codes)) + 1, 0, y, color="white", linewidth=1)
    row_names(ax, ["subtype"], [0.5])
    n_subtypes = len(groups.cat.categories)
    above = [
        *subtype_header(ax, groups, 0, 1),
        *clinical_tracks(ax, tracks, n_subtypes, TRACK_STEP, TRACK_STEP),
    ]
    draw_keys(ax, [*keys, *above])
    return image, np.array(places)


def _subtype_matrix(
    ax: Axes, values: pd.DataFrame, shades: Colormap, limits: tuple[float, float]
) -> AxesImage:
    n_rows, k = values.shape
    image, band = _cells(ax, values, shades, limits, 0, n_rows), 6 * n_rows / size_in_points(ax)[1]
    frame(ax, k, -1.3 * band, n_rows)
    subtypes = pd.Series(pd.Categorical(list(values.columns), list(values.columns)))
    subtype_header(ax, subtypes, -1.3 * band, -0.3 * band)
    ax.hlines(np.arange(1, n_rows), 0, k, color="white", linewidth=0.8)
    ax.vlines(np.arange(1, k), -1.3 * band, n_rows, color="white", linewidth=0.8)
    row_names(ax, values.index, np.arange(n_rows) + 0.5)
    return image


def _cells(
    ax: Axes, values: pd.DataFrame, shades: Colormap, limits: Any, top: float, bottom: float
) -> AxesImage:
    extent = (0, values.shape[1], bottom, top)
    return ax.imshow(
        values.to_numpy(float), shades, clim=limits, extent=extent, aspect="auto", interpolation="none"
    )
