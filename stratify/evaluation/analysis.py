"""The base of an analysis. See "Your own analysis" in docs/evidence.md."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import pandas as pd

from stratify.evaluation.blocks import Blocks, Text
from stratify.evaluation.options import EvidenceOptions

StudyType = TypeVar("StudyType", bound="Study")
Result = TypeVar("Result", bound="Analysis")


class Analysis(Generic[StudyType]):
    """One analysis. `run` does the work, and the instance that it returns is the result.

    The other methods present that result. Each is optional, and they should all be quick.
    """

    section: ClassVar[str] = "Further analyses"  # the heading under which `blocks` appear
    paragraph: ClassVar[str | None] = None  # the answers of analyses that name the same one are joined
    answers_first: ClassVar[bool] = False  # whether its answer comes before those of the other analyses
    methods_first: ClassVar[bool] = False  # the same for its sentences in the methods paragraph

    @classmethod
    def run(cls, study: StudyType) -> "Analysis[StudyType] | None":
        """The result, or None where the analysis does not apply."""
        raise NotImplementedError(f"{cls.__name__} must implement run().")

    def metrics(self) -> dict[str, Any]:
        """Entries of metrics.json, as plain Python values."""
        return {}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Tables by file name."""
        return {}

    def answer(self) -> Sequence[Text]:
        """Sentences for the top of the report. A `Caution` marks the whole paragraph that it is joined into."""
        return []

    def facts(self) -> dict[str, Any]:
        """Headline numbers, by their label in the report. None is left out."""
        return {}

    def blocks(self) -> Blocks:
        """The text, plots and tables of its section."""
        return []

    def citations(self) -> Sequence[str]:
        """The full references that `methods` rests on."""
        return []

    def methods(self, cited: str) -> str:
        """Sentences for the methods paragraph. `cited` holds the numbers of `citations`, such as " [2]"."""
        return ""


@dataclass(kw_only=True)
class Study:
    """What analyses work from. They may add to `notes`, and read the results of those that ran before."""

    options: EvidenceOptions
    notes: list[str]
    results: list[Analysis] = field(default_factory=list, init=False)
    progress: Callable[[str], None] | None = field(default=None, init=False)

    def run(
        self, analyses: Sequence[type[Analysis]], progress: Callable[[str], None] | None = None
    ) -> list[Analysis]:
        self.progress = progress
        for analysis in analyses:
            if (result := analysis.run(self)) is not None:
                self.results.append(result)
        return self.results

    def result(self, analysis: type[Result]) -> Result | None:
        return find_result(self.results, analysis)

    def announce(self, step: str) -> None:
        """Tell the user what is being done."""
        if self.progress:
            self.progress(step)


def find_result(results: Sequence[Analysis], analysis: type[Result]) -> Result | None:
    return next((result for result in results if isinstance(result, analysis)), None)
