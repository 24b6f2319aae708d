"""Numbers and lists as they read in a sentence or a table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from stratify.data.prepare.prepared import Prepared
from stratify.data.wording import count

__all__ = [
    "MISSING",
    "count",
    "describe_preparation",
    "format_interval",
    "format_p",
    "format_value",
    "join",
    "shorten",
    "subtype_name",
]

MISSING = "\N{EN DASH}"


def format_p(p: float) -> str:
    """A p-value to two significant digits."""
    if pd.isna(p):
        return MISSING
    if p < 1e-300:
        return "<1e-300"
    return f"{p:#.2g}" if p >= 0.001 else f"{p:.1e}"


def format_value(value: Any) -> str:
    """A table cell: whole numbers in full, others to about three digits."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        value = float(value)
        if 100 <= abs(value) < 1e9:
            return f"{value:,.0f}"
        return f"{value:.2f}" if value == 0 or 0.1 <= abs(value) < 100 else f"{value:#.2g}"
    return str(value)


def format_interval(value: float, lower: float, upper: float, *, spec: str = ".2f") -> str:
    """An estimate in a sentence, with its 95% interval if it has one."""
    interval = f" (95% interval {lower:{spec}} to {upper:{spec}})" if pd.notna(lower) else ""
    return f"{value:{spec}}{interval}"


def shorten(text: str, width: int) -> str:
    """Cut the middle out of a long name: the ends are what usually tells names apart."""
    if len(text) <= width:
        return text
    tail = width // 3
    return text[: width - tail - 1] + "\N{HORIZONTAL ELLIPSIS}" + text[-tail:]


def subtype_name(subtype: object) -> str:
    """'subtype 2' for a number or a short code, and 'Basal' for a name."""
    return f"subtype {subtype}" if len(str(subtype)) <= 2 else str(subtype)


def join(items: Iterable[Any], limit: int = 6, last: str = "and") -> str:
    """'a, b and c', with the items past the limit counted."""
    names = [str(item) for item in items]
    if len(names) > limit:
        names = [*names[: limit - 1], f"{len(names) - limit + 1} more"]
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def describe_preparation(prepared: Prepared) -> str:
    """Sentences of a methods paragraph on these patients' omics, whether they trained the model or are new."""
    omics = []
    for name, row in prepared.summary().iterrows():
        among = f" of the model's {row['features of the model']:,}" if prepared.applied else ""
        transform = "" if row["transform"] == "none" else f", {row['transform']}"
        omics.append(f"{name} ({row['features kept']:,}{among} features{transform})")
    cleaning = (
        "Gaps were filled with the training medians."
        if prepared.applied
        else "Constant, rarely detected and often missing features were dropped, and remaining gaps were "
        "filled with medians."
    )
    adjust = prepared.preprocessor.adjust
    return (
        f"We analysed {count(len(prepared.patients), 'patient')} with {join(omics, len(omics))}. {cleaning}"
        + (f" The effects of {join(adjust, len(adjust))} were regressed out." if adjust else "")
    )
