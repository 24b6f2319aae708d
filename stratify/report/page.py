"""One offline HTML page: the answer, the evidence in sections, then the methods."""

import base64
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata, resources
from typing import Any

import jinja2
import pandas as pd
from matplotlib.axes import Axes

from stratify import __version__
from stratify.report.citations import CITATIONS
from stratify.report.style import render
from stratify.report.tables import with_index_as_columns
from stratify.report.text import format_p, format_value

LIBRARIES = ("torch", "numpy", "scipy", "pandas", "scikit-learn", "lifelines", "matplotlib")
PIXELS_PER_POINT = 1.6  # figures appear a fifth larger than in print
PHONE_CHARACTERS = 46  # a wider table becomes a list of cards on a phone
_P_COLUMN = re.compile(r"p|p[_ ].*|.*[_ ]p")


@dataclass
class Plot:
    """A figure. `size` is that of the axis in inches, without its labels."""

    name: str
    draw: Callable[[Axes], Any]
    caption: str
    size: tuple[float, float] = (3.5, 2.6)

    @cached_property
    def svg(self) -> bytes:
        return render(self.draw, self.size)

    @property
    def image(self) -> dict[str, Any]:
        """What the page needs. Inside <img>, an SVG can neither run code nor load anything."""
        points = re.search(rb'width="([\d.]+)pt"', self.svg)
        assert points is not None
        width = round(float(points[1]) * PIXELS_PER_POINT)
        source = "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()
        return {"source": source, "width": width}


@dataclass
class Table:
    """A table. Columns named `p`, `p_...` or `..._p` are shown as p-values; a folded one opens on a click."""

    frame: pd.DataFrame
    caption: str = ""
    max_rows: int = 30
    folded: bool = False

    @property
    def columns(self) -> list[dict[str, Any]]:
        flat = with_index_as_columns(self.frame.head(self.max_rows))
        return [_column(str(name), values) for name, values in flat.items()]

    @staticmethod
    def is_wide(columns: list[dict[str, Any]]) -> bool:
        widths = [max(map(len, [*column["name"].split(), *column["cells"]])) for column in columns]
        return sum(widths) + 2 * len(widths) > PHONE_CHARACTERS


@dataclass
class Caution:
    """A paragraph that the reader must not miss."""

    text: str


Block = str | Caution | Plot | Table


@dataclass
class Section:
    """Blocks that are None or empty are left out, and so is a section with none left."""

    title: str
    blocks: Sequence[Block | None]

    @property
    def runs(self) -> list[tuple[str, list[Any]]]:
        """The blocks with neighbours of one type together, so that figures can stand side by side."""
        runs: list[tuple[str, list[Any]]] = []
        for block in self.blocks:
            if not block or (isinstance(block, Table) and block.frame.empty):
                continue
            if not runs or runs[-1][0] != type(block).__name__:
                runs.append((type(block).__name__, []))
            runs[-1][1].append(block)
        return runs


@dataclass
class Report:
    """A page. All text is escaped.

    `answer` holds the opening paragraphs and `facts` the headline numbers. `citations` are keys of
    `CITATIONS`. The versions of stratify and `libraries` are added to the `methods` paragraph.
    """

    title: str
    answer: Sequence[str | Caution]
    sections: Sequence[Section | None]
    facts: Mapping[str, Any] = field(default_factory=dict)
    methods: str = ""
    citations: Sequence[str] = ()
    settings: Mapping[str, Any] | str | None = None
    libraries: Sequence[str] = LIBRARIES

    @property
    def plots(self) -> list[Plot]:
        blocks = [block for section in self.sections if section for block in section.blocks]
        return [block for block in blocks if isinstance(block, Plot)]

    @property
    def figures(self) -> dict[str, bytes]:
        """Each figure as an SVG file, by file name."""
        return {f"{plot.name}.svg": plot.svg for plot in self.plots}

    @cached_property
    def html(self) -> str:
        source = resources.files("stratify.report").joinpath("page.html").read_text(encoding="utf-8")
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        versions = ", ".join(f"{name} {metadata.version(name)}" for name in self.libraries)
        software = f"Software: stratify {__version__} on Python {platform.python_version()}, with {versions}."
        return environment.from_string(source).render(
            title=self.title,
            opening=Section("", self.answer),
            facts={name: format_value(value) for name, value in self.facts.items()},
            sections=[section for section in self.sections if section and section.runs],
            methods=f"{self.methods} {software}".strip(),
            citations=[CITATIONS[key] for key in dict.fromkeys(self.citations)],
            settings=self.settings if isinstance(self.settings, str) else _outline(self.settings or {}),
        )


def _column(name: str, values: pd.Series) -> dict[str, Any]:
    is_p = pd.api.types.is_float_dtype(values) and _P_COLUMN.fullmatch(name)
    return {
        "name": name,
        "numeric": pd.api.types.is_numeric_dtype(values),
        "cells": [format_p(value) if is_p else format_value(value) for value in values],
    }


def _outline(settings: Mapping[str, Any], indent: str = "") -> str:
    return "".join(
        f"{indent}{name}:\n{_outline(value, indent + '  ')}"
        if isinstance(value, Mapping)
        else f"{indent}{name}: {value}\n"
        for name, value in settings.items()
    )
