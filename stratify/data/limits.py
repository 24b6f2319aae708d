"""Limits on size, checked before memory is taken."""

import psutil

from stratify.errors import InputError

MAX_VALUES = 2_000_000_000  # in one omic: 8 GB as float32
MAX_COLUMNS = 1_000_000  # in one text table
MAX_LINE = 32 * MAX_COLUMNS
MAX_TEXT_TABLE = 200_000_000  # characters in a clinical table


def check_size(source: str, n_values: int, *, bytes_per_value: int = 8) -> None:
    """Refuse a matrix over the limit, or one that does not fit in free memory beside a working copy."""
    way_out = "Keep fewer features (the most variable ones, say) or fewer patients"
    if n_values > MAX_VALUES:
        raise InputError(
            f"{source} holds {n_values:,} values or more, and the limit is {MAX_VALUES:,}. {way_out}."
        )
    needed, free = n_values * bytes_per_value, psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"{source} needs at least {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free. "
            f"{way_out}, or use a larger machine."
        )
