"""The model's formula, for a model that has one."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from stratify.evaluation.analyses.risk.study import MODEL, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Code, Folded, Table
from stratify.evaluation.text import count
from stratify.methods.risk.formula import Formula

MAX_FEATURES_PRINTED = 50
FEATURES_PRINTED_OTHERWISE = 10


@dataclass
class WholeModel(Analysis[RiskStudy]):
    section = MODEL

    formula: Formula
    baseline: (
        pd.DataFrame
    )  # the survival at risk 1, with a row for each stratum and a column for each fixed time

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        if (formula := study.model.formula()) is None:
            return None
        times = pd.Series() if study.outcome is None else study.fixed_times
        steps = formula.baseline
        rows = {
            name: {
                label: own["survival"][own["time"] <= t].iloc[-1]
                for label, t in times.items()
                if t <= own["time"].max()
            }
            for name, own in (steps.groupby("stratum") if "stratum" in steps else [("all", steps)])
        }
        return cls(
            formula,
            pd.DataFrame.from_dict(rows, orient="index").rename_axis(
                "stratum" if "stratum" in steps else "patients"
            ),
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        return self.formula.tables()

    def blocks(self) -> Blocks:
        n_features = int((self.formula.features["coefficient"] != 0).sum())
        is_whole = n_features <= MAX_FEATURES_PRINTED
        equations = self.formula.equations(None if is_whole else FEATURES_PRINTED_OTHERWISE)
        rest = "" if is_whole else "The file formula.txt and the table formula_features have every term."
        baseline = Table(
            self.baseline.map("{:.4f}".format, na_action="ignore"), "Baseline survival, at risk 1."
        )
        return [
            Folded(
                f"The formula of the fit on all training patients, with {count(n_features, 'feature')}",
                [Code(equations), rest, *self.formula.notes(), baseline],
            )
        ]
