"""Whether a call's confidence is the probability that it is right."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.classification.study import ACCURACY, Calls
from stratify.evaluation.analysis import Analysis, Study
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot
from stratify.evaluation.statistics.classification import N_BINS, calibration_bins, calibration_error


@dataclass
class Calibration(Analysis[Any]):
    section = ACCURACY
    paragraph = ACCURACY

    bins: pd.DataFrame
    confidence: float  # the mean
    accuracy: float

    @classmethod
    def run(cls, study: Study) -> Self | None:
        if (calls := Calls.of(study)) is None:
            return None
        confidence, is_right = calls.probabilities.max(axis=1), calls.called == calls.known
        return cls(calibration_bins(confidence, is_right), confidence.mean(), is_right.mean())

    def metrics(self) -> dict[str, Any]:
        return {"calibration_error": calibration_error(self.bins)}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"calibration": self.bins}

    def facts(self) -> dict[str, Any]:
        return {"Calibration error": calibration_error(self.bins)}

    def answer(self) -> list[str]:
        return [
            f"The mean confidence is {self.confidence:.0%}, and {self.accuracy:.0%} of the calls are right."
        ]

    def blocks(self) -> Blocks:
        caption = (
            "Calls grouped by confidence; a dot's area shows its patients. Calibrated calls lie on the line."
        )
        return [Plot("calibration", NamedFigure("plot_reliability", bins=self.bins), caption, (2.4, 2.4))]

    def methods(self, cited: str) -> str:
        return (
            "The calibration error is the mean gap between confidence and the share of right calls, over "
            f"{N_BINS} bins of equal width."
        )
