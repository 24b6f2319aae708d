"""The palette and the look that all figures share."""

import io
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from stratify.evaluation.text import shorten

# Okabe and Ito's colour-blind-safe set, its yellow moved late because it is faint on white,
# then three of Paul Tol's muted colours.
PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00",
    "#56B4E9", "#332288", "#882255", "#999933", "#F0E442",
)  # fmt: skip
INK, GREY, FAINT = "#222222", "#777777", "#DDDDDD"
SEQUENTIAL = LinearSegmentedColormap.from_list("stratify", ["#FFFFFF", PALETTE[5], PALETTE[0], "#002A42"])
DIVERGING = LinearSegmentedColormap.from_list("signed", [PALETTE[0], "#FFFFFF", PALETTE[4]]).with_extremes(
    bad=FAINT
)
LOW_TO_HIGH = LinearSegmentedColormap.from_list("ordered", [PALETTE[0], "#999999", PALETTE[4]])

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "legend.frameon": False,
    "legend.fontsize": 8,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "text.usetex": False,
    "text.parse_math": True,  # otherwise the dollar signs that `plain` escapes would keep their backslash
    "svg.fonttype": "none",  # text stays editable
    "svg.hashsalt": "stratify",  # the same figure gives the same bytes
    "svg.image_inline": True,
    "pdf.fonttype": 42,  # TrueType, which journals ask for and drawing programs can edit
}


def color(position: int) -> str:
    """The colour of a group by its 0-based position. Past the palette come lighter, then darker shades."""
    cycle, place = divmod(position, len(PALETTE))
    target, share = ((0, 0.0), (1, 0.5), (0, 0.45))[cycle % 3]
    red, green, blue = (c + share * (target - c) for c in to_rgb(PALETTE[place]))
    return to_hex((red, green, blue))


def plain(text: Any, width: int = 44) -> str:
    """Users' text for a figure: on one line, shortened, and never read as mathematics."""
    return shorten("".join(c if c.isprintable() else " " for c in str(text)), width).replace("$", r"\$")


def legend_above(
    ax: Axes, handles: Iterable[Any], labels: Iterable[Any], columns: int = 3, **style: Any
) -> None:
    """A legend that cannot cover the data."""
    ax.legend(
        list(handles),
        [plain(label) for label in labels],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        borderaxespad=0.2,
        columnspacing=1.2,
        handlelength=1.4,
        handletextpad=0.5,
        **style,
    )


def size_in_points(ax: Axes) -> tuple[float, float]:
    width, height = ax.get_position(original=True).transformed(ax.figure.transSubfigure).size
    return 72 * width / ax.figure.dpi, 72 * height / ax.figure.dpi


def render(
    draw: Callable[[Axes], Any], size: tuple[float, float], extension: str, hide: Callable[[str], bool]
) -> bytes:
    """Draw an SVG or PDF on a new axis, in the project's style, without the texts to `hide`.

    Neither pyplot nor global settings are touched.
    """
    buffer = io.BytesIO()
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's fonts draw an SVG's text
        figure = Figure(figsize=size, dpi=72)
        draw(figure.add_axes((0, 0, 1, 1)))
        # The axis has the given size and the canvas grows around it, so no label is ever cut off.
        # bbox_inches="tight" would draw everything twice.
        canvas = figure.get_tightbbox(RendererSVG(1, 1, io.StringIO())).padded(0.08)
        for text in figure.findobj(Text):  # only now do the ticks have their labels
            if hide(text.get_text()):
                text.set_visible(False)
        undated = {"Date" if extension == "svg" else "CreationDate": None}
        figure.savefig(buffer, format=extension, dpi=200, bbox_inches=canvas, metadata=undated)
    return buffer.getvalue()
