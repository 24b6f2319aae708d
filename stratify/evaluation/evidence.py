"""The results of all analyses together, as numbers and tables."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import pandas as pd

from stratify.data.cohort import Cohort
from stratify.errors import InputError
from stratify.evaluation.analysis import Analysis, Result, find_result
from stratify.evaluation.file_names import unused_name


@dataclass(kw_only=True)
class Evidence:
    """What the evidence for subtypes and that for a risk model have in common."""

    # The names of tables that are written beside these, and must not be taken.
    reserved_names: ClassVar[tuple[str, ...]] = ()

    results: list[Analysis]  # of the analyses that applied, in the order in which they ran
    preprocessing: pd.DataFrame
    method_tables: dict[str, pd.DataFrame]  # the model's own, by the names that it gave them
    notes: list[str]
    cohort: Cohort | None = field(default=None, repr=False)  # whose ids a report withholds
    caveats: list[str] = field(default_factory=list)  # notes that qualify the scores

    def result(self, analysis: type[Result]) -> Result | None:
        """The result of one analysis; None if it did not apply."""
        return find_result(self.results, analysis)

    def metrics(self) -> dict[str, Any]:
        """The headline numbers, ready for JSON."""
        metrics: dict[str, Any] = {}
        for result in self.results:
            for name, value in result.metrics().items():
                if name in metrics:
                    raise InputError(f"{type(result).__name__} repeats the metric {name!r}. Rename it.")
                metrics[name] = value
        return metrics | ({"caveats": self.caveats} if self.caveats else {})

    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table that has rows, each under a name of its own that is safe as a file name."""
        tables = {"preprocessing": self.preprocessing}
        for group in [*(result.tables() for result in self.results), self.method_tables]:
            for name, table in group.items():
                tables[unused_name(name, [*tables, *self.reserved_names])] = table
        return {name: table for name, table in tables.items() if not table.empty}
