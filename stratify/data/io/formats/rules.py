"""How to read one omic, as an entry of cohort.yaml states it."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import yaml

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats.text import Row
from stratify.data.wording import examples
from stratify.errors import InputError

MANIFEST = "cohort.yaml"


@dataclass(frozen=True)
class Rules:
    """What is left out is inferred. docs/cohort-yaml.md describes each field."""

    files: list[str] = field(default_factory=list)
    id: str | None = None
    columns: str | None = None
    span: list[str] = field(default_factory=list)
    rows: str | None = None
    keep: dict[str, list[str]] = field(default_factory=dict)
    drop: dict[str, list[str]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    decimal: str | None = None
    samples: str | None = None
    features: str | None = None
    values: str | None = None
    variants: str | None = None
    orientation: str | None = None
    kind: str | None = None

    @property
    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}

    def value_columns(self, header: Row, source: str) -> dict[int, str]:
        """The positions and names that `columns` and `span` choose, or nothing if neither is stated."""
        if not (self.columns or self.span):
            return {}
        first, last = (
            (position(header, name, source) for name in self.span) if self.span else (0, len(header))
        )
        names = matching(self.columns or ".+", header)
        if chosen := {column: name for column, name in names.items() if first <= column <= last}:
            return chosen
        raise InputError(
            f"{source} has no column that its entry in {MANIFEST} chooses. A pattern is a regular expression "
            f"for the whole name, such as rna_(.+). It has {examples(header, 20)}."
        )

    def row_test(self, header: Row, source: str) -> Callable[[Row], bool] | None:
        """Tells the rows that `keep` and `drop` leave."""
        tests = [
            (position(header, name, source), {value.casefold() for value in values}, wanted)
            for conditions, wanted in ((self.keep, True), (self.drop, False))
            for name, values in conditions.items()
        ]

        def is_kept(row: Row) -> bool:
            return all(
                ("".join(row[c : c + 1]).casefold() in values) == wanted for c, values, wanted in tests
            )

        return is_kept if tests else None


class NeedsRules(InputError):
    """A table that can be read, once cohort.yaml says how."""

    def __init__(self, cause: str, **entries: Any) -> None:
        super().__init__(cause)
        self.entries = entries

    def with_lines(self, omic: str, rules: Rules) -> InputError:
        lines = as_yaml({"omics": {omic: rules.stated | self.entries}})
        return InputError(
            f"{self} Check these lines, and put them in a file {MANIFEST} beside it:\n\n{lines}"
        )


def as_yaml(manifest: dict[str, Any]) -> str:
    return yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None, allow_unicode=True, width=1000)


def matching(pattern: str, names: Row) -> dict[int, str]:
    """The positions of the names that the pattern matches whole, with the part that its group marks."""
    matches = map(re.compile(pattern).fullmatch, names)
    return {place: match[match.lastindex or 0] for place, match in enumerate(matches) if match}


def position(header: Row, name: str, source: str) -> int:
    if name in header:
        return header.index(name)
    if column_key(name) in (keys := [column_key(cell) for cell in header]):
        return keys.index(column_key(name))
    raise InputError(
        f"{source} has no column {name!r}, which {MANIFEST} names. It has {examples(header, 20)}."
    )
