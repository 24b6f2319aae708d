"""One offline HTML page: the answer, the evidence in sections, then the methods."""

import base64
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import metadata, resources
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from stratify import __version__
from stratify.evaluation.blocks import Block, Blocks, Card, Folded, NamedFigure, Plot, Table, Text
from stratify.evaluation.file_names import unused_name
from stratify.evaluation.text import format_p, format_value
from stratify.report.privacy import Redactor
from stratify.report.style import color, render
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
    folded: bool = False  # whether it opens on a click at its title

    @property
    def runs(self) -> list[tuple[str, list[Block | None]]]:
        """The blocks with neighbours of one type together, so that figures can stand side by side.

        Cards come first, and what is folded last.
        """
        shown = sorted(filter(_has_content, self.blocks), key=_place)
        return [(kind, list(run)) for kind, run in groupby(shown, lambda block: type(block).__name__)]


@dataclass
class Report:
    """A page. All text is escaped, and goes through the `redactor`, as do the figures.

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
    redactor: Redactor = field(default_factory=Redactor)

    @property
    def plots(self) -> list[Plot]:
        return [plot for section in self.sections for plot in _plots(section.blocks)]

    @cached_property
    def figures(self) -> dict[str, bytes]:
        """Each plot as an SVG file, under a safe file name of its own."""
        return self._drawn("svg")

    def save(self, folder: str | Path, *, pdf: bool = False) -> None:
        """Write report.html, and each figure under figures/ as SVG and, if asked, as PDF."""
        files = {"report.html": self.html.encode()}
        figures = self.figures | (self._drawn("pdf") if pdf else {})
        files |= {f"figures/{name}": content for name, content in figures.items()}
        for name, content in files.items():
            (path := Path(folder).expanduser() / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def _redacted(self, value: Any) -> Any:
        is_rendered = hasattr(value, "__html__")
        return value if is_rendered else self.redactor.text(str(value))

    def _drawn(self, extension: str) -> dict[str, bytes]:
        drawn: dict[str, bytes] = {}
        for plot in self.plots:
            drawn[unused_name(plot.name, drawn)] = _draw(plot, extension, self.redactor)
        return {f"{name}.{extension}": content for name, content in drawn.items()}

    @cached_property
    def html(self) -> str:
        source = resources.files("stratify.report").joinpath("page.html").read_text(encoding="utf-8")
        environment = jinja2.Environment(
            finalize=self._redacted, autoescape=True, trim_blocks=True, lstrip_blocks=True
        )
        versions = ", ".join(f"{name} {metadata.version(name)}" for name in self.libraries)
        software = f"Software: stratify {__version__} on Python {platform.python_version()}, with {versions}."
        svg_of = dict(zip(map(id, self.plots), self.figures.values(), strict=True))
        return environment.from_string(source).render(
            image_of=lambda plot: _image(svg_of[id(plot)]),
            columns_of=_columns,
            is_wide=_is_wide,
            lists_patients=self.redactor.lists_patients,
            section_of=Section,
            color=color,
            title=self.title,
            opening=Section("", self.answer),
            facts={name: format_value(value) for name, value in self.facts.items()},
            sections=[section for section in self.sections if section.runs],
            methods=f"{self.methods} {software}".strip(),
            citations=self.citations,
            settings=self.settings if isinstance(self.settings, str) else _outline(self.settings or {}),
        )


def _has_content(block: Any) -> bool:
    if isinstance(block, Folded):
        return any(map(_has_content, block.blocks))
    return not block.frame.empty if isinstance(block, Table) else bool(block)


def _place(block: Any) -> int:
    if isinstance(block, Folded):
        return 1 if isinstance(block.blocks[0], Card) else 3
    return 0 if isinstance(block, Card) else 3 if isinstance(block, Table) and block.folded else 2


def _plots(blocks: Blocks) -> Iterator[Plot]:
    for block in blocks:
        if isinstance(block, Folded):
            yield from _plots(block.blocks)
        elif isinstance(block, Plot):
            yield block


def _draw(plot: Plot, extension: str, redactor: Redactor) -> bytes:
    from stratify.report import figures  # slow to import, and a benchmark's page needs none of them

    draw = plot.draw
    if isinstance(draw, NamedFigure):
        draw = partial(getattr(figures, draw.function), **draw.arguments)
    return render(draw, plot.size, extension, lambda text: redactor.text(text) != text)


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
