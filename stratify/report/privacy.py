"""Keep patient ids out of a report, which gets passed around. The tables and metrics.json keep them."""

import re
from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from stratify.data.cohort import Cohort

WITHHELD = "[withheld]"
EXPLANATION = (
    f"What could be a patient's id is {WITHHELD} here. The run's metrics.json has the notes in full."
)
MIN_LENGTH, MIN_DIGITS = 3, 6  # a shorter id cannot be told from a count or a subtype's number
MIN_SHARED = 5  # a value that this many patients share is a category
_QUOTED = re.compile(r"""(?<!\w)(?:'([^']*)'|"([^"]*)")(?!\w)""")
_WITHHELD_LIST = re.compile(
    r"{0}(?:(?:[,;]| =| and) {0})*(?: and [\d,]+ more|; and so on)?".format(re.escape(WITHHELD))
)
_WORD_START = re.compile(r"(?<![^\W_])\S")


class Redactor:
    """Withholds the ids of a cohort's patients. Without a cohort it knows no id, and trusts no quoted name."""

    def __init__(self, cohort: Cohort | None = None) -> None:
        self.cohort = cohort
        self.ids = set() if cohort is None else set(cohort.patients.astype(str))
        self.lengths = sorted({len(name) for name in self.ids if len(name) >= MIN_LENGTH}, reverse=True)

    def text(self, text: str) -> str:
        """Any text, without the ids that stand in it, alone or as part of a sample's id or a path."""
        for start, end in reversed(list(self._find(text))):
            text = text[:start] + WITHHELD + text[end:]
        return text

    def message(self, text: str) -> str:
        """A note or an error. These also quote samples that were set aside, which the cohort does not know.

        So a quoted name stays only if it is known to be something else, such as a column or a feature.
        """

        def shown(match: re.Match[str]) -> str:
            name = match[1] or match[2] or ""
            return match[0] if name not in self.ids and self._is_other_name(name) else WITHHELD

        return _WITHHELD_LIST.sub(WITHHELD, self.text(_QUOTED.sub(shown, text)))

    def lists_patients(self, table: pd.DataFrame) -> bool:
        """Whether a table has a row or a column for each of some patients."""
        if "patient" in (*table.index.names, *table.columns.names, *table.columns):
            return True
        return any(len(axis) and all(self._is_id(str(name)) for name in axis) for axis in table.axes)

    def _find(self, text: str) -> Iterator[tuple[int, int]]:
        end = 0
        for word in _WORD_START.finditer(text if self.lengths else ""):
            for stop in (word.start() + length for length in self.lengths):
                is_whole = stop == len(text) or (stop < len(text) and not text[stop].isalnum())
                if is_whole and word.start() >= end and self._is_id(text[word.start() : stop]):
                    yield word.start(), (end := stop)

    def _is_id(self, name: str) -> bool:
        is_long = len(name) >= (MIN_DIGITS if name.isdigit() else MIN_LENGTH)
        return name in self.ids and is_long and not self._is_other_name(name)

    def _is_other_name(self, name: str) -> bool:
        omics = {} if self.cohort is None else self.cohort.omics
        return name in self._clinical_names or any(
            name == omic or name in values for omic, values in omics.items()
        )

    @cached_property
    def _clinical_names(self) -> set[str]:
        if self.cohort is None or (clinical := self.cohort.clinical) is None:
            return set()
        counts = [column.value_counts() for _, column in clinical.select_dtypes(exclude="number").items()]
        return {*map(str, clinical), *(str(level) for n in counts for level in n.index[n >= MIN_SHARED])}
