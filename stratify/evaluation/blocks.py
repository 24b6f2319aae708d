"""What an analysis gives the report: text, cautions, tables and plots. Nothing is drawn here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

SMALL_PLOT = (2.3, 1.8)


class NamedFigure:
    """A function of `stratify.report.figures` with its arguments, named so that matplotlib is not imported."""

    def __init__(self, function: str, /, **arguments: Any) -> None:
        self.function, self.arguments = function, arguments


@dataclass
class Plot:
    """A figure. `draw` gets a matplotlib axis, whose `size` is in inches and excludes its labels."""

    name: str
    draw: Callable[[Any], object] | NamedFigure
    caption: str
    size: tuple[float, float] = (3.5, 2.6)


@dataclass
class Table:
    """A table. Columns named `p`, `p_...` or `..._p` are shown as p-values; a folded one opens on a click."""

    frame: pd.DataFrame
    caption: str = ""
    max_rows: int = 30
    folded: bool = False
    keep_grid: bool = False  # on a phone it scrolls sideways, where a wide table would become a list


@dataclass
class Caution:
    """A paragraph that the reader must not miss."""

    text: str


@dataclass
class Code:
    """Text that keeps its lines and spacing, such as a formula."""

    text: str


@dataclass
class Card:
    """One subtype at a glance. `position` picks its colour in the figures; `rows` are texts by heading."""

    title: str
    position: int
    size: str
    description: str
    rows: dict[str, str]


@dataclass
class Folded:
    """Blocks that open on a click at their title."""

    title: str
    blocks: "Blocks"


Text = str | Caution
Block = Text | Plot | Table | Code | Card | Folded
Blocks = Sequence[Block | None]  # the report leaves out None, empty text and tables without rows


def matrix_size(matrix: pd.DataFrame, height: float = 0.0) -> tuple[float, float]:
    """The size of a plot with a named row and column for each of the matrix's, of about this height if it fits."""
    n_rows, n_columns = matrix.shape
    row = min(max(height / n_rows, 0.14), 0.35)
    return min(max(0.2 * n_columns, min(0.4 * n_columns, 1.8)), 6.0), row * n_rows + 0.1


def survival_curves(outcome: pd.DataFrame, unit: str | None, title: str, p: float | str = "") -> NamedFigure:
    """Kaplan-Meier curves of a table with time, event and group. `title` says what the groups are.

    `p` is their log-rank p-value, or the text to print in its place.
    """
    time, event, groups = outcome["time"], outcome["event"], outcome["group"]
    return NamedFigure(
        "plot_kaplan_meier", time=time, event=event, groups=groups, unit=unit, title=title, p=p
    )
