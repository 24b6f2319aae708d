"""Tables that would be misread as a plain matrix, and the lines of cohort.yaml that read them."""

import re

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats.numbers import is_gap, is_number
from stratify.data.io.formats.quantities import quantity_patterns
from stratify.data.io.formats.rules import NeedsRules, Rules
from stratify.data.io.formats.text import Row
from stratify.data.wording import examples

FLAGS = ("reverse", "contaminant", "potentialcontaminant", "onlyidentifiedbysite", "decoy")
DEFAULT_ROW = re.compile(r"isdefault(?:entry)?(?:for(\w+))?")
GISTIC_COLUMN, GISTIC_COPIES = "Amplitude Threshold", "Actual Copy Change Given"


def refuse_doubtful(
    header: Row, columns: list[int], text_columns: list[int], rules: Rules, source: str
) -> None:
    """`columns` would be read as values, and `text_columns` are those of them that hold text."""
    if patterns := quantity_patterns(header):
        best, *_ = patterns
        flags = {name: ["+"] for name in header if column_key(name) in FLAGS}
        raise NeedsRules(
            f"{source} has several quantities for each sample: {examples(patterns, 6)}.",
            columns=patterns[best],
            **({"drop": flags} if flags else {}),
            # Mass spectrometry writes 0 for a protein that it did not quantify.
            **({"missing": [0]} if re.search("intensity|ibaq", best.lower()) else {}),
            orientation="features_in_rows",
        )
    if text_columns:
        runs = zip([-1, *text_columns], [*text_columns, len(header)], strict=True)
        longest = max(([c for c in columns if before < c < after] for before, after in runs), key=len)
        is_gistic = GISTIC_COLUMN in header
        raise NeedsRules(
            f"{source} has text in a numeric table: the column {header[text_columns[0]]!r} stands among the "
            "values, so some columns of numbers may be annotations too.",
            span=[header[longest[0]], header[longest[-1]]],
            **(
                {"drop": {GISTIC_COLUMN: [GISTIC_COPIES]}, "orientation": "features_in_rows"}
                if is_gistic
                else {}
            ),
        )
    before = header[: columns[0]]
    for name in before:
        if (flag := DEFAULT_ROW.fullmatch(column_key(name))) and not (rules.keep or rules.drop):
            ids = [other for other in before if column_key(other) == f"{flag[1]}id"]
            raise NeedsRules(
                f"{source} may have several rows for one sample, as its column {name!r} marks those to use.",
                **({"id": ids[0]} if ids else {}),
                keep={name: ["Yes", "True"]},
                orientation="patients_in_rows",
            )


def is_log(rows: list[Row]) -> bool:
    """Whether a file that is named like a log is one, and no table of logarithms."""
    cells = [cell for row in rows[len(rows) > 1 :] for cell in row[1:200]]
    return 2 * sum(is_number(cell) or is_gap(cell) for cell in cells) <= len(cells)


def is_prose(lines: list[str]) -> bool:
    """Whether these lines are sentences or a plain list, as in a log or a list of genes."""
    if 2 * sum("\t" in line.strip() for line in lines) >= len(lines):
        return False
    text = "\n".join(line[:2000] for line in lines[len(lines) > 1 :])
    cells = re.split(r"[\s,;|]+", text.replace('"', ""))
    n_values = sum(is_number(cell) or is_gap(cell) for cell in cells)
    return 2 * n_values < len(cells) and text.count(" ") >= text.count(",") + text.count(";")
