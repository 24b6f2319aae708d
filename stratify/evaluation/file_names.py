"""File names for tables and figures, from names that users chose."""

import re
from collections.abc import Collection, Iterable

_SAFE = re.compile(r"[a-z0-9_]{1,100}")


def unused_name(name: object, taken: Collection[str]) -> str:
    """The name in lower-case letters, digits and underscores, with more underscores while it is taken."""
    safe = str(name) if _SAFE.fullmatch(str(name)) else _simplified(name) or "unnamed"
    while safe in taken:
        safe += "_"
    return safe


def names_for_columns(prefix: str, columns: Iterable[object]) -> list[str]:
    """A distinct name for each clinical column, such as crosstab_er_status."""
    names: list[str] = []
    for column in columns:
        names.append(unused_name(f"{prefix}_{_simplified(column) or 'column'}", names))
    return names


def _simplified(name: object) -> str:
    return re.sub(r"[^a-z0-9]+", "_", str(name).lower())[:40].strip("_")
