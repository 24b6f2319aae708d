"""Limits on size, checked before memory is taken."""

from stratify.data.memory import free_memory
from stratify.errors import InputError

MAX_VALUES = 2_000_000_000  # in one omic: 8 GB as float32
MAX_COLUMNS = 1_000_000  # in one text table
MAX_LINE = 32 * MAX_COLUMNS
MAX_TEXT_TABLE = 200_000_000  # characters in a clinical table
_NEGLIGIBLE_BYTES = 2**26
_KEEP_LESS = "Keep fewer features (the most variable ones, say) or fewer patients"


def check_size(source: str, n_values: int, *, bytes_per_value: int = 8) -> None:
    """Refuse a matrix over the limit, or one that does not fit in free memory beside a working copy."""
    if n_values > MAX_VALUES:
        raise InputError(
            f"{source} holds {n_values:,} values or more, and the limit is {MAX_VALUES:,}. {_KEEP_LESS}."
        )
    check_memory(source, n_values * bytes_per_value)


def check_memory(step: str, needed: int) -> None:
    """Refuse a step that would take more bytes than are free. The system would kill it without a word."""
    if needed < _NEGLIGIBLE_BYTES:
        return
    free, limit = free_memory()
    if needed > free:
        within = "" if limit is None else f" within this job's or container's limit of {limit / 1e9:.2f} GB"
        more = (
            "use a larger machine" if limit is None else "raise the limit (sbatch --mem, docker run --memory)"
        )
        raise InputError(
            f"{step} needs at least {needed / 1e9:.2f} GB more of memory, and {free / 1e9:.2f} GB is free{within}. "
            f"{_KEEP_LESS}, or {more}."
        )
