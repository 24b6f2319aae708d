"""What stands around a matrix: the subtypes and clinical tracks above it, names beside it, and keys."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.image import AxesImage
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, ScaledTranslation, Transform

from stratify.data.clinical.groups import as_groups
from stratify.report.style import color, plain, size_in_points

FONT = 7
LINE_LENGTH = 12  # of a subtype's name that is too long for one line
WHITE = (1.0, 1.0, 1.0)
# An ordered or two-level track runs from light to dark in a hue of its own.
RAMPS = ("#303030", "#54278F", "#7F4F12", "#1B5E3A", "#A3155E", "#5C6B00")
QUALITATIVE = ("Dark2", "Set2", "Paired", "tab20b", "Set3", "Accent")


class Key(NamedTuple):
    title: Any
    levels: Sequence[Any]
    colors: Sequence[Any]


def subtype_header(ax: Axes, groups: pd.Series, top: float, bottom: float) -> list[Key]:
    """A band of colour along sorted, categorical groups, under their names. Gives a key if one lacks room.

    The names lie flat if they all fit, and otherwise stand upright. The x axis must count the groups' entries.
    """
    codes, levels = groups.cat.codes.to_numpy(), groups.cat.categories
    colors = [color(code) for code in range(len(levels))]
    strip(ax, codes, colors, top, bottom)
    present, starts, sizes = np.unique(codes, return_index=True, return_counts=True)
    names, centres = [plain(name) for name in levels[present]], starts + sizes / 2
    points = centres * size_in_points(ax)[0] / len(groups)
    wrapped = [textwrap.fill(name, LINE_LENGTH, break_long_words=False) for name in names]
    flat = next((texts for texts in (names, wrapped) if _fit_side_by_side(texts, points)), None)
    above, last, crowded = shifted(ax, ax.transData, 0, 2), -np.inf, False
    for name, centre, point in zip(flat or names, centres, points, strict=True):
        if point - last < FONT:
            crowded = True
            continue
        size, angle, last = (FONT + 1, 0, point) if flat else (FONT, 90 * (len(name) > 1), point)
        ax.text(centre, top, name, transform=above, ha="center", va="bottom", fontsize=size, rotation=angle)
    return [Key("subtype", list(levels), colors)] if crowded else []


def _fit_side_by_side(texts: Sequence[str], centres: np.ndarray) -> bool:
    widths = np.array([max(text_width(line, FONT + 1) for line in text.split("\n")) for text in texts])
    return bool((np.diff(centres) >= (widths[1:] + widths[:-1]) / 2 + 4).all())


def clinical_tracks(ax: Axes, tracks: pd.DataFrame, n_subtypes: int, top: float, step: float) -> list[Key]:
    """A named band for each column, from `top` down. No colour is a subtype's or another track's."""
    columns = {name: as_groups(column) for name, column in tracks.items()}
    keys = []
    for row, (name, colors) in enumerate(track_colors(columns, n_subtypes).items()):
        strip(ax, columns[name].cat.codes.to_numpy(), colors, top + row * step, top + row * step + 1)
        keys.append(Key(name, list(columns[name].cat.categories), colors))
    row_names(ax, list(columns), top + step * np.arange(len(columns)) + 0.5)
    return keys


def track_colors(columns: dict[Any, pd.Series], n_subtypes: int) -> dict[Any, list[Any]]:
    """Each categorical column's colours. Those of unordered levels are as far as can be from all others."""
    graded = [name for name, column in columns.items() if column.cat.ordered or column.nunique() <= 2]
    colors: dict[Any, list[Any]] = {}
    for name, dark in zip(graded, RAMPS, strict=False):
        shares = np.linspace(0.25, 1, len(columns[name].cat.categories))[:, None]
        colors[name] = list(1 + shares * (np.array(to_rgb(dark)) - 1))
    used: list[Any] = [to_rgb(color(code)) for code in range(n_subtypes)]
    used += [shade for shades in colors.values() for shade in shades]
    pool = np.array([shade for name in QUALITATIVE for shade in mpl.colormaps[name].colors])  # type: ignore[attr-defined]
    for name in [name for name in columns if name not in colors]:
        own = colors[name] = [WHITE]
        for _ in columns[name].cat.categories:
            # It matters most that the levels of one track differ.
            own.append(pool[np.minimum(_distance(pool, own), 2 * _distance(pool, used)).argmax()])
            used.append(own[-1])
        del own[0]
    return {name: colors[name] for name in columns}


def _distance(colors: np.ndarray, others: Sequence[Any]) -> np.ndarray:
    return np.linalg.norm(colors[:, None] - np.array(others), axis=2).min(1)


def strip(ax: Axes, codes: np.ndarray, colors: Sequence[Any], top: float, bottom: float) -> None:
    """One cell per code, in data coordinates. A missing value, coded -1, is white."""
    cells = np.array([to_rgb(shade) for shade in (*colors, WHITE)])[codes]
    ax.imshow(cells[None], extent=(0, len(codes), bottom, top), aspect="auto", interpolation="none")


def row_names(ax: Axes, names: Sequence[Any], places: Any, *, right: bool = False, **style: Any) -> None:
    """Names beside the axis. Ticks would take several times as long to draw."""
    beside = shifted(ax, ax.get_yaxis_transform(), 3 if right else -3, 0)
    for name, place in zip(names, places, strict=True):
        side = "left" if right else "right"
        ax.text(
            int(right),
            place,
            plain(name),
            transform=beside,
            ha=side,
            va="center_baseline",
            fontsize=FONT,
            **style,
        )


def draw_keys(ax: Axes, keys: Sequence[Key]) -> None:
    """Under the axis, a line for each key with its levels' colours, wrapped at the axis's width."""
    points = _points_from(ax, 0)
    y, room, squares = -12.0, size_in_points(ax)[0], []
    for title, levels, _ in keys:
        ax.text(-3, y, plain(title), transform=points, ha="right", va="center", fontsize=FONT)
        x = 0.0
        for label in map(plain, levels):
            width = 17 + text_width(label, FONT)
            if x and x + width > room:
                x, y = 0, y - 10
            squares.append((x + 3, y))
            ax.text(x + 9, y, label, transform=points, va="center", fontsize=FONT)
            x += width
        y -= 10
    if squares:
        colors = [to_rgb(shade) for key in keys for shade in key.colors]
        xs, ys = zip(*squares, strict=True)
        ax.scatter(xs, ys, s=36, c=colors, marker="s", transform=points, linewidths=0, clip_on=False)


def color_bar(ax: Axes, image: AxesImage, label: str) -> None:
    """The image's scale, beside the axis's foot. Matplotlib's own takes as long to draw as a small figure."""
    (low, high), height = image.get_clim(), min(60, size_in_points(ax)[1] - 12)
    points, steps = _points_from(ax, 1), np.linspace(0, 1, 33)
    bands = [[(7, y), (13, y), (13, height), (7, height)] for y in height * steps[:-1]]
    shades = image.cmap(steps[:-1] + steps[1] / 2)
    ax.add_collection(
        PolyCollection(bands, facecolors=shades, linewidths=0, transform=points, clip_on=False), False
    )
    ax.text(7, height + 6, label, transform=points, fontsize=FONT)
    for tick in MaxNLocator(3).tick_values(low, high):
        if low <= tick <= high and high > low:
            text = f"{tick:g}".replace("-", "\N{MINUS SIGN}")
            ax.text(
                15, height * (tick - low) / (high - low), text, transform=points, va="center", fontsize=FONT
            )


def frame(ax: Axes, width: float, top: float, bottom: float) -> None:
    """Show these data coordinates, without any axis."""
    ax.set(xlim=(0, width), ylim=(bottom, top), xticks=[], yticks=[])
    ax.set_axis_off()


def _points_from(ax: Axes, x: float) -> Transform:
    """Points from a place on the axis's foot."""
    return Affine2D().scale(1 / 72) + ax.figure.dpi_scale_trans + ScaledTranslation(x, 0, ax.transAxes)  # type: ignore[arg-type]


def shifted(ax: Axes, transform: Transform, right: float, up: float) -> Transform:
    """The transform, moved by so many points."""
    return transform + ScaledTranslation(right / 72, up / 72, ax.figure.dpi_scale_trans)


def text_width(text: str, size: float) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size), False)[0]
