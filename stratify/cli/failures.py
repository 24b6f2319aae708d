"""Turn exceptions into one message, and keep libraries from printing theirs."""

import errno
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from stratify.errors import InputError

# PyTorch's errors are RuntimeErrors, and only their words tell these apart. Importing it would slow every start.
_NO_GPU_MEMORY = re.compile(r"(CUDA|HIP|XPU|MPS)\b.{0,20}out of memory|_STATUS_ALLOC_FAILED")
_NO_MEMORY = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc|out of memory"
)
_USE_LESS = "Use fewer features (data.top=), omics (data.omics=) or patients (data.where.COLUMN=)"


def is_expected(error: Exception) -> bool:
    """Whether a user can put it right. Anything else is a fault in the program, and keeps its traceback."""
    return isinstance(error, InputError | OSError) or _out_of_memory(error) is not None


def describe_failure(error: Exception) -> str:
    if message := _out_of_memory(error):
        return message
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"{type(error).__name__}: {error}"


def _out_of_memory(error: BaseException | None) -> str | None:
    """The message, if memory ran out here or in the error that this one arose from. A reader would blame its file."""
    if error is None:
        return None
    words = str(error) if isinstance(error, RuntimeError) else ""
    if _NO_GPU_MEMORY.search(words):
        return f"The GPU's memory ran out. {_USE_LESS}, or run on the CPU with trainer=cpu."
    if (
        isinstance(error, MemoryError)
        or getattr(error, "errno", None) == errno.ENOMEM
        or _NO_MEMORY.search(words)
    ):
        return f"The memory ran out. {_USE_LESS}, or give the run more memory."
    return _out_of_memory(error.__context__)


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
