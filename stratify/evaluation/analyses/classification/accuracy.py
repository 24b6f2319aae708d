"""How often a classifier's calls are right, and which classes it confuses."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from stratify.evaluation.analyses.classification.study import ACCURACY, Calls
from stratify.evaluation.analysis import Analysis, Study
from stratify.evaluation.blocks import Blocks, Caution, NamedFigure, Plot, Table, Text, matrix_size
from stratify.evaluation.statistics.classification import balanced_accuracy, confusion, kappa
from stratify.evaluation.text import count, format_interval, subtype_name

MAX_CLASSES_DRAWN = 40


@dataclass
class Accuracy(Analysis[Any]):
    section = ACCURACY
    paragraph = ACCURACY

    calls: Calls
    counts: pd.DataFrame
    balanced: tuple[float, float, float]  # with its interval

    @classmethod
    def run(cls, study: Study) -> Self | None:
        if (calls := Calls.of(study)) is None:
            return None
        counts = confusion(calls.known, calls.called, calls.probabilities.columns)
        return cls(calls, counts, balanced_accuracy(counts, cross_validated=bool(calls.n_folds)))

    @property
    def chance(self) -> float:
        """What calling everyone the same would score, among the classes that have patients."""
        return 1 / self.calls.known.nunique()

    @property
    def beats_chance(self) -> bool | None:
        return self.balanced[1] > self.chance if self.chance < 1 else None

    @property
    def by_class(self) -> pd.DataFrame:
        right, sizes, called = np.diag(self.counts), self.counts.sum(axis=1), self.counts.sum().to_numpy()
        others = sizes.sum() - sizes
        table = sizes.to_frame("patients").assign(called=called, sensitivity=right / sizes)
        return table.assign(specificity=1 - (called - right) / others, precision=right / table["called"])

    def metrics(self) -> dict[str, Any]:
        names = ("balanced_accuracy", "balanced_accuracy_lower", "balanced_accuracy_upper")
        return dict(zip(names, self.balanced, strict=True)) | {
            "accuracy": float(np.trace(self.counts) / len(self.calls.known)),
            "kappa": kappa(self.counts),
            "beats_chance": self.beats_chance,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"confusion": self.counts, "accuracy_by_class": self.by_class}

    def facts(self) -> dict[str, Any]:
        return {"Balanced accuracy": self.balanced[0], "Kappa": kappa(self.counts)}

    def answer(self) -> list[Text]:
        if n_others := self.calls.n_others:
            unknown = (
                f"That leaves out {count(n_others, 'patient')} with a label that the model did not learn."
            )
            return [*self._findings(), unknown]
        return self._findings()

    def _findings(self) -> list[Text]:
        patients = count(len(self.calls.known), "labelled patient")
        if self.beats_chance is None:
            only = subtype_name(self.calls.known.iloc[0])
            return [f"In {patients}, all of {only}, the sensitivity is {format_interval(*self.balanced)}."]
        text = (
            f"In {patients}, the balanced accuracy {self.calls.held_out} "
            f"is {format_interval(*self.balanced)}, where chance is {self.chance:.2f}."
        )
        if not self.beats_chance:
            return [text, Caution("That is not clearly better than chance.")]
        recall = self.by_class["sensitivity"].dropna()
        hardest = f"The lowest sensitivity is {recall.min():.0%}, for {subtype_name(recall.idxmin())}."
        return [text, hardest] if recall.min() < 1 else [text]

    def blocks(self) -> Blocks:
        caption = f"Patients by known label (rows) and call {self.calls.held_out}, shaded by their share of the row."
        counts = self.counts[self.counts.any(axis=1)]
        plot = Plot(
            "confusion", NamedFigure("plot_known_labels", counts=counts), caption, matrix_size(counts, 2.2)
        )
        return [
            plot if len(self.counts) <= MAX_CLASSES_DRAWN else None,
            Table(self.by_class, "Each class against the rest."),
        ]

    def methods(self, cited: str) -> str:
        doubled = ", doubled to allow for the folds' shared training data" if self.calls.n_folds else ""
        return f"Balanced accuracy is the mean sensitivity of the classes. Its variance is binomial{doubled}."
