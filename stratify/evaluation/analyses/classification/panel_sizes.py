"""Accuracy against the number of features."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from stratify.evaluation.analyses.classification.study import PANEL, ClassifierStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot
from stratify.evaluation.statistics.classification import balanced_accuracy, confusion

ALL = "all"


@dataclass
class PanelSizes(Analysis[ClassifierStudy]):
    section = PANEL

    table: pd.DataFrame
    chosen: int
    chance: float

    @classmethod
    def run(cls, study: ClassifierStudy) -> Self | None:
        if study.model.panel is None:
            return None
        classes = study.model.subtypes_
        rows = {
            size: balanced_accuracy(confusion(study.calls.known, called, classes), cross_validated=True)
            for size, called in study.calls_by_size.items()
        }
        table = pd.DataFrame.from_dict(rows, "index", columns=["balanced_accuracy", "lower", "upper"])
        return cls(table.rename_axis("features"), study.model.panel, 1 / len(classes))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"panel_sizes": self.table}

    def answer(self) -> list[str]:
        own, whole = self.table["balanced_accuracy"].loc[[self.chosen, ALL]]
        return [f"The panel of {self.chosen} reaches {own:.2f}, and all features together {whole:.2f}."]

    def blocks(self) -> Blocks:
        figure = NamedFigure(
            "plot_panel_sizes",
            table=self.table,
            chosen=self.chosen,
            score="balanced_accuracy",
            label="Balanced accuracy",
            chance=self.chance,
        )
        caption = (
            "Each panel is chosen inside the folds. The filled point is this model, and the line is chance."
        )
        return [Plot("panel_sizes", figure, caption)]
