"""A folder's cohort.yaml, which states what its files do not show."""

import re
from collections import Counter
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from stratify.data.io.formats.rules import MANIFEST, Rules
from stratify.data.io.formats.text import open_text
from stratify.data.wording import examples
from stratify.errors import InputError

MAX_CHARACTERS = 1_000_000
LISTS, CONDITIONS, PATTERNS = ("files", "span", "missing"), ("keep", "drop"), ("columns", "rows")


@dataclass
class Manifest:
    omics: dict[str, Rules] = field(default_factory=dict)
    clinical: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)


class _Loader(yaml.BaseLoader):
    """Every value stays text: No, 007 and 1e5 are names here. A repeated key does not replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        if len(mapping := super().construct_mapping(node, deep)) < len(node.value):
            ((key, _),) = Counter(key.value for key, _ in node.value).most_common(1)
            raise InputError(f"{MANIFEST} has the key {key!r} twice. Put all its entries under one.")
        return mapping


def read_manifest(folder: Path) -> Manifest:
    if not (path := folder / MANIFEST).is_file():
        if path.with_suffix(".yml").is_file():
            raise InputError(f"{folder} has a file cohort.yml. Name it {MANIFEST}.")
        return Manifest()
    with open_text(path) as stream:
        text = stream.read(MAX_CHARACTERS)
    if len(text) == MAX_CHARACTERS:
        raise InputError(
            f"{MANIFEST} is over the limit of {MAX_CHARACTERS:,} characters. Name files by a pattern."
        )
    try:
        content = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{MANIFEST} is not valid YAML: {' '.join(str(error).split())}") from None
    content = _mapping(content, "the file", Manifest)
    return Manifest(
        {name: _rules(entry, name) for name, entry in _mapping(content.get("omics"), "omics").items()},
        _texts(content.get("clinical", []), "clinical"),
        _texts(content.get("ignore", []), "ignore"),
    )


def find_files(folder: Path, patterns: list[str], *, required: bool = True) -> list[Path]:
    """The files that these names or patterns stand for, in their order."""
    files = []
    for pattern in patterns:
        try:
            found = [folder / pattern] if (folder / pattern).is_file() else sorted(folder.glob(pattern))
        except (ValueError, NotImplementedError):
            found = []
        found = [file for file in found if file.is_file() and file.name != MANIFEST]
        if required and not found:
            raise InputError(f"{MANIFEST} names {pattern!r}, but {folder} has no such file.")
        files += found
    return list(dict.fromkeys(files))


def stated_path(file: Path, folder: Path) -> Path:
    """A file as cohort.yaml names it."""
    return file.relative_to(folder) if file.is_relative_to(folder) else file


def _rules(entry: Any, omic: str) -> Rules:
    stated: dict[str, Any] = {}
    for name, value in _mapping(entry if isinstance(entry, dict) else {"files": entry}, omic, Rules).items():
        place = f"{name} of {omic}"
        if name in CONDITIONS:
            stated[name] = {column: _texts(cells, place) for column, cells in _mapping(value, place).items()}
        elif name in LISTS:
            stated[name] = _texts(value, place)
        elif isinstance(value, str):
            stated[name] = value
        else:
            raise InputError(f"{MANIFEST}: {place} must be one value. Put it in single quotes.")
    rules = Rules(**stated)
    for name in PATTERNS:
        try:
            re.compile(stated.get(name, ""))
        except re.error as error:
            raise InputError(f"{MANIFEST}: {name} of {omic} is not a regular expression ({error}).") from None
    needs = {
        "files": not any(rules.files),
        "a first and a last column in span": len(rules.span) not in (0, 2),
        "'.' or ',' as decimal": rules.decimal not in (None, ".", ","),
        "numbers in missing": not all(re.fullmatch(r"-?\d+(\.\d+)?", cell) for cell in rules.missing),
        "samples, features, and either values or variants": (
            any(roles := (rules.samples, rules.features, rules.values or rules.variants)) and not all(roles)
        ),
    }
    if lacking := [need for need, unmet in needs.items() if unmet]:
        raise InputError(f"{MANIFEST}: {omic} needs {lacking[0]}.")
    return rules


def _mapping(value: Any, place: str, form: type | None = None) -> dict[str, Any]:
    if not isinstance(value := value or {}, dict):
        raise InputError(f"{MANIFEST}: {place} must hold lines of the form name: value.")
    if form is None:
        return value
    known = [entry.name for entry in fields(form)]
    if unknown := [name for name in value if name.lower() not in known]:
        raise InputError(
            f"{MANIFEST}: {place} has the unknown key {examples(unknown)}. Use {', '.join(known)}."
        )
    return {name.lower(): entry for name, entry in value.items()}


def _texts(value: Any, place: str) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, str) for entry in values):
        raise InputError(f"{MANIFEST}: {place} must be a value or a list of values.")
    return values
