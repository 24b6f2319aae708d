"""The user's own names for subtypes."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from stratify.data.wording import count, examples
from stratify.errors import InputError

Names = Iterable[Any] | Mapping[Any, Any]


def new_names(subtypes: Iterable[Any], names: Names) -> dict[Any, str]:
    """Each subtype's new name, from a list in the subtypes' order or a dict, which may leave some as they are."""
    old = {str(subtype): subtype for subtype in subtypes}
    if isinstance(names, Mapping | pd.Series):
        given = {str(subtype): name for subtype, name in names.items()}
        if unknown := [subtype for subtype in given if subtype not in old]:
            raise InputError(f"names: there is no subtype {examples(unknown)}, only {examples(old, 30)}.")
        listed = [given.get(subtype, subtype) for subtype in old]
    else:
        listed = list(names) if pd.api.types.is_list_like(names, allow_sets=False) else [names]
    if len(listed) != len(old):
        raise InputError(
            f"names has {count(len(listed), 'name')} for the {len(old)} subtypes {examples(old, 30)}. "
            "List one for each, in that order, or name some of them by a dict such as {1: Basal}."
        )
    texts = pd.Index(
        [str(name).strip() if pd.api.types.is_scalar(name) and pd.notna(name) else "" for name in listed]
    )
    if (texts == "").any():
        raise InputError(
            f"names: the subtype {examples(pd.Index(old)[texts == ''])} needs some text as its name."
        )
    if texts.has_duplicates:
        raise InputError(
            f"names: several subtypes would be {examples(texts[texts.duplicated()])}. Give each its own."
        )
    return dict(zip(old.values(), texts, strict=True))


def with_names(groups: pd.Series, names: Names) -> pd.Series:
    """Categorical labels under their new names, in the same order."""
    return groups.cat.rename_categories(new_names(groups.cat.categories, names))
