"""Text that a spreadsheet would run as a formula is written behind an apostrophe, and read back without it."""

import re
from functools import lru_cache

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # the last four are their full-width forms
_HARMLESS = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+")


def escaped(text: str) -> str:
    return "'" + text if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


@lru_cache(maxsize=1024)
def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and escaped(text[1:]) == text else text
