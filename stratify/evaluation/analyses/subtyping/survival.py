"""How survival differs between the subtypes."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from stratify.data.clinical.covariates import CovariateEncoder, usual_covariates
from stratify.data.clinical.survival import Survival, has_survival
from stratify.evaluation.analyses.subtyping.study import MEANING, SURVIVAL, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Caution, Folded, NamedFigure, Plot, Table, survival_curves
from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.statistics.survival import (
    LIFELINES_PAPER,
    MAX_COX_PATIENTS,
    describe_groups,
    describe_p,
    hazard_ratios,
    logrank,
    p_values,
    pairwise_logrank,
    with_groups,
)
from stratify.evaluation.summary import cross_fitted, held_out_c_index, logrank_scores
from stratify.evaluation.text import count, format_p, join, subtype_name
from stratify.functional.logrank import LogRank

CURVES_CAPTION = "Kaplan-Meier curves, which end where few patients are at risk. Ticks mark censoring."
CROSS_FITTED = (
    "This model was trained on survival. Everything in this section therefore uses the subtype that each "
    "patient got from a fit that had not seen them, which can differ from their subtype elsewhere in this "
    "report. Variances are doubled, because the folds share training patients."
)


@dataclass
class SurvivalScores(Analysis[SubtypeStudy]):
    """The log-rank p-values and held-out C-index. These alone are left if no two subtypes can be compared."""

    scores: dict[str, Any]

    def metrics(self) -> dict[str, Any]:
        return self.scores

    def facts(self) -> dict[str, Any]:
        p = self.scores.get("logrank_p")
        return {
            "Log-rank p": None if p is None else format_p(p),
            "Held-out C-index": self.scores.get("c_index"),
        }


@dataclass
class SurvivalComparison(SurvivalScores):
    section = SURVIVAL
    paragraph = MEANING

    outcome: pd.DataFrame  # time, event and group; also risk and fold if the groups were cross-fitted
    test: LogRank
    groups: pd.DataFrame
    pairs: pd.DataFrame
    hazard_ratios: pd.DataFrame
    covariates: list[str]
    n_left_out: int
    unit: str | None
    k: int

    @classmethod
    def run(cls, study: SubtypeStudy) -> SurvivalScores | None:
        survival, clinical, options = (
            study.scorer.survival,
            study.unhidden_input.cohort.clinical,
            study.options,
        )
        if survival is None:
            if has_survival(study.cohort):
                study.notes.append(
                    "Survival was not compared: no patient with usable follow-up has an event."
                )
            return None
        study.announce("Comparing survival")
        outcome = _unseen_outcome(study, survival)
        scores = {"c_index": held_out_c_index(outcome)} if "fold" in outcome else {}
        if not outcome["event"].any() or not (test := logrank(outcome, options)).df:
            if study.k > 1 and len(outcome):
                scores |= logrank_scores(outcome, options)
                study.notes.append(
                    "Survival was not compared: at most one subtype has patients at risk of an event."
                )
            return SurvivalScores(scores)
        covariates = usual_covariates(clinical) if options.covariates is None else list(options.covariates)
        groups = describe_groups(outcome, test)
        return cls(
            scores=scores | p_values(test),
            outcome=outcome,
            test=test,
            groups=groups,
            pairs=pairwise_logrank(outcome, options) if len(groups) > 2 else pd.DataFrame(),
            hazard_ratios=_unadjusted_and_adjusted(outcome, clinical, covariates),
            covariates=covariates,
            n_left_out=int((~survival.usable).sum()),
            unit=survival.unit,
            k=study.k,
        )

    @property
    def is_cross_fitted(self) -> bool:
        return "fold" in self.outcome

    def metrics(self) -> dict[str, Any]:
        return self.scores | {
            "n_with_survival": len(self.outcome),
            "n_without_survival": self.n_left_out,
            "logrank_permutations": self.test.n_permutations,
            "cross_fitted": self.is_cross_fitted,
        }

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"Log-rank p": self._p.partition(" p ")[2].removeprefix("= ")}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"survival": self.groups, "survival_pairs": self.pairs, "hazard_ratios": self.hazard_ratios}

    def answer(self) -> list[str]:
        groups = "held-out patients' subtypes" if self.is_cross_fitted else "subtypes"
        if self.test.p_permutation >= SIGNIFICANCE:
            return [f"No difference in survival between the {groups} is shown ({self._p}, {self._events})."]
        excess = (self.groups["events"] / self.groups["expected_events"]).dropna()
        return [
            f"Survival differs between the {groups} ({self._p}): "
            f"it is worst in {subtype_name(excess.idxmax())} and best in {subtype_name(excess.idxmin())}."
        ]

    def blocks(self) -> Blocks:
        test, ratios = self.test, self.hazard_ratios
        text = (
            f"{count(len(self.outcome), 'patient')}, {self._events}: {self._p} ({test.n_permutations:,} "
            "permutations). The asymptotic test, which is too optimistic with small subtypes or few events, "
            f"gives chi-squared {test.statistic:.1f} with {count(test.df, 'degree')} of freedom, "
            f"p = {format_p(test.p_asymptotic)}."
        )
        if self.n_left_out:
            text += f" Left out for lack of usable follow-up: {count(self.n_left_out, 'patient')}."
        adjusted = f" Adjusted ratios allow for {join(self.covariates)}." if self.covariates else ""
        repeats_reference = ratios.index.duplicated() & (ratios["hazard_ratio"] == 1)
        forest = NamedFigure("plot_forest", table=ratios[~repeats_reference], series="model")
        curves = survival_curves(self.outcome, self.unit, "subtype", self._p.removeprefix("permutation "))
        medians = f"Median survival{f' in {self.unit}' if self.unit else ''}, with its 95% interval"
        pairs = "Log-rank tests of every pair." + ("p_permutation" in self.pairs) * (
            " The adjusted p is from permutations, whose number limits how small it can be."
        )
        details: Blocks = [
            text,
            Table(self.groups, f"{medians}. A dash means that the curve does not fall to one half.", self.k),
            Table(ratios, "Hazard ratios.", 2 * self.k),
            Table(self.pairs, pairs, 45),
        ]
        return [
            Caution(CROSS_FITTED) if self.is_cross_fitted else None,
            Plot("kaplan_meier", curves, CURVES_CAPTION),
            Plot(
                "hazard_ratios", forest, f"Cox hazard ratios.{adjusted}", (2.2, max(1.2, 0.2 * len(ratios)))
            ),
            Folded("Tests, medians and hazard ratios", details),
        ]

    def citations(self) -> list[str]:
        return [LIFELINES_PAPER]

    def methods(self, cited: str) -> str:
        n = len(self.outcome)
        adjusted = f", unadjusted and adjusted for {join(self.covariates, 20)}" if self.covariates else ""
        sample = f", fitted on at most {MAX_COX_PATIENTS:,} patients" if n > MAX_COX_PATIENTS else ""
        text = (
            f"Survival of {count(n, 'patient')} was compared by a log-rank test with "
            f"{self.test.n_permutations:,} permutations, Kaplan-Meier estimates and Cox models with Efron "
            f"ties{cited}{adjusted}{sample}."
        )
        if self.is_cross_fitted:
            text += (
                " Since the model was trained on survival, these used subtypes cross-fitted in "
                f"{self.outcome['fold'].nunique()} folds, with permutations within folds and variances doubled."
            )
        return text

    @property
    def _events(self) -> str:
        return count(int(self.outcome["event"].sum()), "event")

    @property
    def _p(self) -> str:
        return f"permutation {describe_p(self.test)}"


def _unseen_outcome(study: SubtypeStudy, survival: Survival) -> pd.DataFrame:
    """Follow-up and subtype of the patients whose subtype owes nothing to their own follow-up."""
    outcome, model = with_groups(survival, study.labels), study.model
    if model is None:
        return outcome
    if study.fitted_model is not None:
        return cross_fitted(survival, study.held_out) if model.saw_survival_ else outcome
    if (seen := model.has_learned(study.model_input.patients, survival=True)) is None:
        study.caveats.append(
            "The model was trained on survival, and was saved without its patients' ids. The survival "
            "statistics hold only if none of these patients was among them."
        )
        return outcome
    if (seen := outcome.index.isin(study.model_input.patients[seen])).any():
        study.notes.append(
            f"The model was trained on the survival of {count(seen.sum(), 'patient')} with these ids, "
            "who are left out of the survival statistics."
        )
    return outcome[~seen]


def _unadjusted_and_adjusted(
    outcome: pd.DataFrame, clinical: pd.DataFrame, covariates: list[str]
) -> pd.DataFrame:
    ratios = hazard_ratios(outcome).assign(model="unadjusted")
    if covariates:
        encoded = CovariateEncoder(covariates).fit(clinical).transform(clinical)
        adjusted = hazard_ratios(outcome, encoded).assign(model="adjusted")
        ratios = pd.concat([ratios, adjusted]).loc[ratios.index]
    ratios.insert(0, "model", ratios.pop("model"))
    return ratios
