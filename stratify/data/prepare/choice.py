"""The features that a user chooses: by name, by variance, or both."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from stratify.data.io.formats.text import open_text
from stratify.data.prepare.features import feature_key, match_features
from stratify.data.wording import count, examples
from stratify.errors import InputError

Names: TypeAlias = str | Path | Iterable[str | int]  # the names, or a file of them
Features: TypeAlias = Names | Mapping[str, Names | None]
Top: TypeAlias = int | Mapping[str, int | None]

FIELD = re.compile(r'"[^"]*"|[^\t,;"]+')


@dataclass(frozen=True)
class FeatureChoice:
    """What to keep of one omic. None sets no limit."""

    names: tuple[str, ...] | None = None  # spelled as in the table
    top: int | None = None

    def listed(self, features: pd.Index) -> np.ndarray:
        return np.ones(len(features), dtype=bool) if self.names is None else features.isin(self.names)

    def most_variable(self, features: pd.Index, spread: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Mark the `top` features among those marked. Ties go by name, so that their order does not matter."""
        if self.top is None or self.top >= among.sum():
            return among
        least = np.partition(spread[among], -self.top)[-self.top]
        chosen, tied = among & (spread > least), np.flatnonzero(among & (spread == least))
        chosen[tied[features[tied].argsort()[: self.top - chosen.sum()]]] = True
        return chosen


def with_choices(
    choices: Mapping[str, FeatureChoice],
    omics: Mapping[str, pd.DataFrame],
    features: Features | None,
    top: Top | None,
    *,
    omic_name: Callable[[str], str],
    notes: list[str],
) -> dict[str, FeatureChoice]:
    """Each omic's choice, with `features` and `top` in place of any earlier ones."""
    names: dict[str, tuple[str, ...]] = {}
    if isinstance(features, Mapping):
        for given, listed in features.items():
            if listed is not None:
                names |= _match(listed, {(omic := omic_name(given)): omics[omic]}, notes)
    elif features is not None:
        names = _match(features, omics, notes)
    tops = top if isinstance(top, Mapping) else dict.fromkeys(omics, top)
    limits = {omic_name(given): _check_top(n) for given, n in tops.items() if n is not None}
    updated = {}
    for omic in omics:
        earlier = choices.get(omic, FeatureChoice())
        updated[omic] = replace(
            earlier, names=names.get(omic, earlier.names), top=limits.get(omic, earlier.top)
        )
    return updated


def _check_top(top: Any) -> int:
    if isinstance(top, bool) or not isinstance(top, Integral) or int(top) < 1:
        raise InputError(f"top={top}: give the number of features to keep, a whole number of at least 1.")
    return int(top)


def _match(listed: Names, omics: Mapping[str, pd.DataFrame], notes: list[str]) -> dict[str, tuple[str, ...]]:
    """The listed features of each omic that has any."""
    source, names = _read_names(listed)
    wanted, seen, found = pd.Index(names).unique(), set[str](), {}
    for omic, frame in omics.items():
        columns, targets = match_features(frame.columns, wanted)
        if len(columns):
            found[omic] = tuple(frame.columns[np.sort(columns)].unique())
            seen.update(map(feature_key, wanted[targets]))
    if not found:
        theirs = ", ".join(f"{omic} has {examples(frame.columns[:2])}" for omic, frame in omics.items())
        raise InputError(
            f"{source} matches no feature: its names look like {examples(names[:2])}, while {theirs}. "
            "Use the ids that the tables use."
        )
    note = f"{source} names " + ", ".join(
        f"{count(len(n), 'feature')} of {omic}" for omic, n in found.items()
    )
    if whole := [omic for omic in omics if omic not in found]:
        note += f". It names none of {', '.join(whole)}, which it therefore does not restrict"
    if unmatched := [name for name in wanted if feature_key(name) not in seen]:
        note += f". No feature matches {count(len(unmatched), 'name')}: {examples(unmatched)}"
    notes.append(f"{note}.")
    return found


def _read_names(listed: Names) -> tuple[str, list[str]]:
    """What messages call the list, and its names."""
    if isinstance(listed, str | Path):
        source, names = Path(listed).name, _names_in_file(Path(listed).expanduser())
    elif pd.api.types.is_list_like(listed) and not isinstance(listed, pd.DataFrame):
        source, names = "The feature list", [str(name) for name in listed]
    else:
        raise InputError("features must be a list of names, a file of names, or a dict of these by omic.")
    if not names:
        raise InputError(f"{source} is empty. Name at least one feature, or leave features out.")
    return source, names


def _names_in_file(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(
            f"There is no file {path} of feature names. Give the names themselves as a list, as in "
            "'data.features=[TP53,MYC]'."
        )
    with open_text(path) as stream:
        text = stream.read()
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    rows = [[name for field in FIELD.findall(line) if (name := field.strip(' "'))] for line in lines]
    if len(rows) > 1 and all(len(row) > 1 for row in rows[1:]):
        raise InputError(
            f"{path.name} is not a plain list. Save it as text, with one feature name on each line."
        )
    return rows[0] if len(rows) == 1 else [name for line in lines if (name := line.strip(' \t,;"'))]
