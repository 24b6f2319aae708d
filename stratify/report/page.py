"""One offline HTML page: the answer, the evidence in sections, then the methods."""

import base64
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import metadata, resources
from itertools import groupby
from typing import Any

import jinja2
import pandas as pd

from stratify import __version__
from stratify.evaluation.blocks import Block, Blocks, NamedFigure, Plot, Table, Text
from stratify.evaluation.file_names import unused_name
from stratify.evaluation.text import format_p, format_value
from stratify.report.style import render
from stratify.report.tables import with_index_as_columns

LIBRARIES = ("torch", "numpy", "scipy", "pandas", "scikit-learn", "lifelines", "matplotlib")
PIXELS_PER_POINT = 1.6  # figures appear a fifth larger than in print
PHONE_CHARACTERS = 46  # a wider table becomes a list of cards on a phone
_P_COLUMN = re.compile(r"p|p[_ ].*|.*[_ ]p")


@dataclass
class Section:
    """Blocks that are None or empty are left out, and so is a section with none left."""

    title: str
    blocks: Blocks

    @property
    def runs(self) -> list[tuple[str, list[Block]]]:
        """The blocks with neighbours of one type together, so that figures can stand side by side."""
        shown = [
            block for block in self.blocks if block and not (isinstance(block, Table) and block.frame.empty)
        ]
        return [(kind, list(run)) for kind, run in groupby(shown, lambda block: type(block).__name__)]


@dataclass
class Report:
    """A page. All text is escaped.

    `answer` holds the opening paragraphs and `facts` the headline numbers. `citations` are full
    references. The versions of stratify and `libraries` are added to the `methods` paragraph.
    """

    title: str
    answer: Sequence[Text]
    sections: Sequence[Section]
    facts: Mapping[str, Any] = field(default_factory=dict)
    methods: str = ""
    citations: Sequence[str] = ()
    settings: Mapping[str, Any] | str | None = None
    libraries: Sequence[str] = LIBRARIES

    @property
    def plots(self) -> list[Plot]:
        blocks = [block for section in self.sections for block in section.blocks]
        return [block for block in blocks if isinstance(block, Plot)]

    @cached_property
    def figures(self) -> dict[str, bytes]:
        """Each plot as an SVG file, under a safe file name of its own."""
        drawn: dict[str, bytes] = {}
        for plot in self.plots:
            drawn[unused_name(plot.name, drawn)] = _draw(plot)
        return {f"{name}.svg": svg for name, svg in drawn.items()}

    @cached_property
    def html(self) -> str:
        source = resources.files("stratify.report").joinpath("page.html").read_text(encoding="utf-8")
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        versions = ", ".join(f"{name} {metadata.version(name)}" for name in self.libraries)
        software = f"Software: stratify {__version__} on Python {platform.python_version()}, with {versions}."
        svg_of = dict(zip(map(id, self.plots), self.figures.values(), strict=True))
        return environment.from_string(source).render(
            image_of=lambda plot: _image(svg_of[id(plot)]),
            columns_of=_columns,
            is_wide=_is_wide,
            title=self.title,
            opening=Section("", self.answer),
            facts={name: format_value(value) for name, value in self.facts.items()},
            sections=[section for section in self.sections if section.runs],
            methods=f"{self.methods} {software}".strip(),
            citations=self.citations,
            settings=self.settings if isinstance(self.settings, str) else _outline(self.settings or {}),
        )


def _draw(plot: Plot) -> bytes:
    from stratify.report import figures  # slow to import, and a benchmark's page needs none of them

    draw = plot.draw
    if isinstance(draw, NamedFigure):
        draw = partial(getattr(figures, draw.function), **draw.arguments)
    return render(draw, plot.size)


def _image(svg: bytes) -> dict[str, Any]:
    """The source and width of an <img>, inside which an SVG can neither run code nor load anything."""
    points = re.search(rb'width="([\d.]+)pt"', svg)
    assert points is not None
    source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return {"source": source, "width": round(float(points[1]) * PIXELS_PER_POINT)}


def _columns(table: Table) -> list[dict[str, Any]]:
    flat = with_index_as_columns(table.frame.head(table.max_rows))
    return [_column(str(name), values) for name, values in flat.items()]


def _is_wide(columns: list[dict[str, Any]]) -> bool:
    widths = [max(map(len, [*column["name"].split(), *column["cells"]])) for column in columns]
    return sum(widths) + 2 * len(widths) > PHONE_CHARACTERS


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
