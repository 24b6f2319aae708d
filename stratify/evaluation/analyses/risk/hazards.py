"""Hazard ratios of the omics score beside the covariates, and the test that they hold over time."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from stratify.data.clinical.covariates import CovariateEncoder, usual_covariates
from stratify.errors import InputError
from stratify.evaluation.analyses.risk.study import HAZARDS, RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Caution, Folded, NamedFigure, Plot, Table, Text
from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.statistics.cox_regression import RATIO, cox_table, proportional_hazards
from stratify.evaluation.statistics.risk_scores import as_metrics, with_interval
from stratify.evaluation.statistics.survival import LIFELINES_PAPER, block_numbers
from stratify.evaluation.text import count, format_interval, format_p, join
from stratify.methods.risk.risk_model import LEAST_SPREAD

SCORE = "omics score"


@dataclass
class HazardRatios(Analysis[RiskStudy]):
    section = HAZARDS
    paragraph = "omics"

    ratios: (
        pd.DataFrame
    )  # by term: the score in a model of its own, then the multivariable model if there is one
    proportional: pd.DataFrame  # the tests of the last of those models
    covariates: list[str]
    n_filled: dict[str, int]  # by covariate, the patients who lack it
    out_of_fold: bool

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        if (outcome := study.outcome) is None or "omics_score" not in study.patients:
            return None
        score = study.patients.loc[outcome.index, "omics_score"]
        spread = (score - score.groupby(block_numbers(outcome)).transform("mean")).std()
        if spread < LEAST_SPREAD:
            return None
        design, compared = (score / spread).to_frame(SCORE), {SCORE: "per SD"}
        models = {"unadjusted": cox_table(outcome, design, [SCORE])}
        assert study.cohort.clinical is not None
        clinical = study.cohort.clinical.loc[outcome.index]
        if covariates := _covariates(study, clinical):
            encoded, of_covariates = _encode(clinical, covariates)
            design, compared = design.join(encoded), compared | of_covariates
            models["multivariable"] = cox_table(outcome, design, [SCORE])
        coefficients = list(models.values())[-1]["coefficient"].dropna()
        if coefficients.empty:
            return None
        ratios = pd.concat(models, names=["model", "term"]).reset_index("model")
        ratios["comparison"] = ratios.index.map(compared)
        return cls(
            ratios[["model", "comparison", *RATIO, "p"]],
            proportional_hazards(outcome, design, coefficients),
            covariates,
            CovariateEncoder(covariates).fit(clinical).n_filled(clinical),
            "fold" in outcome,
        )

    def metrics(self) -> dict[str, Any]:
        scores: dict[str, float] = {}
        for _, row in self.ratios.loc[[SCORE]].iterrows():
            name = "hazard_ratio" if row["model"] == "unadjusted" else "hazard_ratio_adjusted"
            scores |= with_interval(name, row[RATIO]) | {f"{name}_p": row["p"]}
        return as_metrics(scores | {"proportional_hazards_p": self.proportional["p"].iloc[-1]})

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"hazard_ratios": self.ratios, "proportional_hazards": self.proportional}

    def answer(self) -> list[Text]:
        row = self.ratios.loc[[SCORE]].iloc[-1]
        if pd.isna(row["hazard_ratio"]):
            return []
        adjusted = f", adjusted for {join(self.covariates)}" if self.covariates else ""
        text = f"The omics score has a hazard ratio of {format_interval(*row[RATIO])} per standard deviation{adjusted}."
        if (p := self.proportional["p"].get(SCORE, 1)) < SIGNIFICANCE:
            text += f" That is an average: its effect changes over time (p = {format_p(p)})."
        if self.n_filled:
            gaps = join(f"{name} for {count(n, 'patient')}" for name, n in self.n_filled.items())
            text += f" Missing covariates were filled with the median, or the shares of the levels: {gaps}."
        return [text]

    def blocks(self) -> Blocks:
        names = [f"{term}, {how}".replace("=", ": ") for term, how in self.ratios["comparison"].items()]
        draw = NamedFigure("plot_forest", table=self.ratios.set_axis(names), series="model", width=44)
        caption = "The omics score is the omics' part of the log risk"
        caption += ", from the fit that left the patient out." if self.out_of_fold else "."
        if self.covariates:
            caption += " The multivariable model holds all of the terms together."
        tests = (
            "A small p says that a hazard ratio changes over follow-up, so that the one given is an average."
        )
        return [
            Plot("hazard_ratios", draw, caption, (1.9, 0.22 * len(names) + 0.3)),
            self._proportionality(),
            Folded(
                "The hazard ratios with their p-values, and the tests of proportional hazards",
                [
                    Table(self.ratios, "Hazard ratios with their 95% intervals.", 60),
                    Table(self.proportional, tests, 60),
                ],
            ),
        ]

    def _proportionality(self) -> Text:
        p = self.proportional["p"]
        if pd.isna(p.iloc[-1]):
            return ""
        overall = f"p = {format_p(p.iloc[-1])}{' for all terms together' if len(p) > 2 else ''}"
        changing = [
            f"{term} (p = {format_p(value)})" for term, value in p[:-1].items() if value < SIGNIFICANCE
        ]
        detail = (
            f" One by one, the test finds a change over time for {join(changing)}."
            if changing and len(p) > 2
            else ""
        )
        if p.iloc[-1] < SIGNIFICANCE:
            return Caution(f"The hazards are not proportional ({overall}).{detail}")
        return f"No departure from proportional hazards is shown ({overall}).{detail}"

    def citations(self) -> list[str]:
        return [LIFELINES_PAPER]

    def methods(self, cited: str) -> str:
        return (
            f"Hazard ratios are from Cox models with Efron's ties and Wald intervals{cited}. Proportional hazards "
            "were tested by a score test for a trend over Kaplan-Meier time."
        )


def _covariates(study: RiskStudy, clinical: pd.DataFrame) -> list[str]:
    """Those that are stated, or else the model's, or else the usual ones, if these patients differ in them."""
    names = study.options.covariates
    if names is None:
        names = study.model.covariate_names or usual_covariates(clinical)
    usable = []
    for name in names:
        with suppress(InputError):  # a model fills a column that new patients leave empty
            if CovariateEncoder([name]).fit(clinical).transform(clinical).nunique().max() > 1:
                usable.append(name)
    return [name for name in usable if name != study.model.strata]


def _encode(clinical: pd.DataFrame, columns: list[str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """The covariates in steps whose hazard ratios are easy to read, and what each ratio compares."""
    encoder = CovariateEncoder(columns).fit(clinical)
    design, compared = encoder.transform(clinical), dict[str, str]()
    for column, kind in encoder.types_.items():
        if kind == "categorical":
            reference, *levels = encoder.levels_[column]
            compared |= {f"{column}={level}": f"against {reference}" for level in levels}
        elif kind == "ordered":
            compared[column] = "per step"
        else:
            step = 10 ** np.round(np.log10(design[column].std() or 1))
            step = step if (design[column] % 1).any() else max(step, 1)
            design[column] /= step
            compared[column] = f"per {step:g}"
    return design, compared
