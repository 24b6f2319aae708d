"""Turn exceptions into one message, and keep libraries from printing theirs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from stratify.errors import InputError

# What a user can put right. Anything else is a fault in the program, and keeps its traceback.
EXPECTED = (InputError, OSError, MemoryError)


def describe_failure(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return "The memory ran out. Use fewer omics (data.omics=) or patients (data.where=)."
    return f"{type(error).__name__}: {error}"


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """What a user must know reaches them as a note, so warnings and logs are only noise."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
