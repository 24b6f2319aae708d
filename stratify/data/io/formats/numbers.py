"""Numbers as people write them: decimal commas, thousands separators and words for a gap."""

import re
from collections.abc import Iterable
from itertools import tee

from stratify.errors import InputError

GAP_WORDS = ("", "NA", "N/A", "NaN", "NULL", "None", "#N/A", "<NA>", ".", "-", "--", "\u2013", "\u2014", "?")
GAP_WORDS_ANY_CASE = {word.casefold() for word in GAP_WORDS} | {"[not available]", "missing", "n.a."}

SPACERS = " '\u2019\u00a0\u202f"  # between groups of digits
WRITTEN = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
        rf"|[1-9]\d{{0,2}}(?:[{group}{SPACERS}]\d{{3}})+(?:[{mark}]\d*)?)"
    )
    for mark, group in (".,", ",.")
}
TO_PLAIN = {
    mark: str.maketrans({mark: ".", "\u2212": "-"} | dict.fromkeys(group + SPACERS))
    for mark, group in (".,", ",.")
}


def is_gap(cell: str) -> bool:
    return cell.casefold() in GAP_WORDS_ANY_CASE


def is_number(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in WRITTEN.values()) or cell.lstrip("+-").lower() == "inf"


def plain_number(cell: str, mark: str) -> str:
    """Respell a number for `float`. Other text stays as it is."""
    return cell.translate(TO_PLAIN[mark]) if WRITTEN[mark].fullmatch(cell) else cell


def shown_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the cells that can be read in only one way, such as 0.5 and 1,25."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        if "," in cell or "." in cell:
            marks = [mark for mark, form in WRITTEN.items() if form.fullmatch(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
                if votes[marks[0]] > 100:
                    break
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def decimal_mark(cells: Iterable[str], separator: str, source: str) -> str | None:
    """The decimal mark that these cells show, or None if they are all whole numbers."""
    first, again = tee(cells)
    if mark := shown_mark(first):
        return mark
    cells = list(again)
    # All that is left looks like 1,234 or 1.234. Beside whole numbers, that may be a thousand.
    either = [cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
    if not either:
        return None
    marks = {"," if "," in cell else "." for cell in either}
    n_whole, mark = sum(cell.isdigit() and cell not in "01" for cell in cells), min(marks)
    is_usual = mark == ("," if separator == ";" else ".")
    if separator == "," and mark == ",":
        return "."
    if len(marks) == 1 and (4 * n_whole < len(either) if is_usual else mark == "." and not n_whole):
        return mark
    raise InputError(
        f"{source}: {next(cell for cell in either if mark in cell)!r} is ambiguous, as {mark!r} may be a decimal "
        "mark or a thousands separator. Save the numbers without thousands separators or, if they are fractions, "
        f"with a fourth decimal. For an omic, decimal: '{mark}' in cohort.yaml also says that they are."
    )
