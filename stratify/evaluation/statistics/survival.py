"""Log-rank tests, Kaplan-Meier curves and hazard ratios of groups of patients.

An `outcome` is the table of `Survival.to_frame` with a column `group`, and `fold` if that was cross-fitted.
With a column `stratum`, each stratum has a baseline hazard of its own.
"""

import warnings
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from scipy import special

from stratify.data.clinical.survival import Survival, has_survival, survival_of
from stratify.data.cohort import Cohort
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics.association import adjust_p
from stratify.evaluation.text import format_p
from stratify.functional.cox_path import cox_path
from stratify.functional.logrank import FIRST_ROUND, LogRank, logrank_test

# Each fold's patients helped to label the other folds, so the folds' scores are correlated in pairs.
# To first order that at most doubles the variance of their sum.
CROSS_FIT_INFLATION = 2.0
# Above this many patients, the limit on permutations shrinks in proportion.
SHUFFLED_PATIENTS = 2000
MANY_EVENTS = 50  # with this many expected in both groups of a pair, the asymptotic test is accurate
MAX_COX_PATIENTS = 20_000
MAX_STANDARD_ERROR = 5.0  # beyond it a coefficient is running off to infinity
NEGLIGIBLE_PENALTY = 1e-9  # keeps the Hessian invertible when that happens
Z_95 = float(special.ndtri(0.975))
LIFELINES_PAPER = (
    "Davidson-Pilon C (2019). lifelines: survival analysis in Python. Journal of Open Source Software 4:1317. "
    "doi:10.21105/joss.01317"
)


def survival_with_events(cohort: Cohort) -> Survival | None:
    """The cohort's follow-up; None if it has none, or no event to test."""
    if not has_survival(cohort):
        return None
    survival = survival_of(cohort, min_events=0)
    return survival if survival.n_events else None


def with_groups(survival: Survival, groups: pd.Series) -> pd.DataFrame:
    """The outcome of the patients who have usable follow-up and a group."""
    follow_up = survival.to_frame()
    return follow_up.assign(group=groups.reindex(follow_up.index)).dropna(subset="group")


def p_values(test: LogRank) -> dict[str, float]:
    return {"logrank_p": test.p_permutation, "logrank_p_asymptotic": test.p_asymptotic}


def describe_p(test: LogRank) -> str:
    """'log-rank p = 0.012', by permutation. The smallest p that the permutations can give is only a bound."""
    relation = "\N{LESS-THAN OR EQUAL TO}" if test.p_permutation * (test.n_permutations + 1) < 1.5 else "="
    return f"log-rank p {relation} {format_p(test.p_permutation)}"


def logrank(outcome: pd.DataFrame, options: EvidenceOptions, n_shuffled: int | None = None) -> LogRank:
    """The log-rank test of an outcome's groups.

    Tests that share one limit on permutations give the sum of their sizes as `n_shuffled`.
    """
    share = min(1, SHUFFLED_PATIENTS / max(n_shuffled or len(outcome), 1))
    permutations = min(options.permutations, max(FIRST_ROUND, int(options.permutations * share)))
    return _logrank(outcome, options, permutations)


def _logrank(outcome: pd.DataFrame, options: EvidenceOptions, permutations: int) -> LogRank:
    return logrank_test(
        torch.tensor(outcome["time"].to_numpy(float)),
        torch.tensor(outcome["event"].to_numpy(bool)),
        torch.tensor(outcome["group"].cat.codes.to_numpy(np.int64)),
        generator=options.generator(),
        max_permutations=permutations,
        blocks=torch.tensor(blocks) if (blocks := block_numbers(outcome)).any() else None,
        strata=torch.tensor(block_numbers(outcome, ["stratum"])) if "stratum" in outcome else None,
        inflation=variance_inflation(outcome),
    )


def block_numbers(outcome: pd.DataFrame, by: Sequence[str] = ("fold", "stratum")) -> np.ndarray:
    """(n,) numbers from 0, shared by the patients who can be compared: those of one fold and stratum."""
    columns = [name for name in by if name in outcome]
    if not columns:
        return np.zeros(len(outcome), int)
    return outcome.groupby(columns, sort=False, observed=True, dropna=False).ngroup().to_numpy()


def variance_inflation(outcome: pd.DataFrame) -> float:
    return CROSS_FIT_INFLATION if "fold" in outcome else 1.0


def pairwise_logrank(outcome: pd.DataFrame, options: EvidenceOptions) -> pd.DataFrame:
    """Every pair of groups. All adjusted p-values come from one test: by permutation, unless none needs it."""
    members = outcome.groupby("group", observed=True).indices
    names = list(combinations(members, 2))

    def pairs() -> Iterator[pd.DataFrame]:
        return (outcome.iloc[np.concatenate([members[first], members[second]])] for first, second in names)

    tests = [_logrank(pair, options, 0) for pair in pairs()]
    table = pd.DataFrame(names, columns=["first", "second"])
    table["chi_squared"] = [test.statistic for test in tests]
    table["p_asymptotic"] = [test.p_asymptotic for test in tests]
    if any(test.expected.min() < MANY_EVENTS for test in tests):
        n_shuffled = (len(members) - 1) * len(outcome)
        table["p_permutation"] = [logrank(pair, options, n_shuffled).p_permutation for pair in pairs()]
    table["p_adjusted"] = adjust_p(table.get("p_permutation", table["p_asymptotic"]))
    return table.sort_values(["p_adjusted", "p_asymptotic"], ignore_index=True)


def kaplan_meier(time: np.ndarray, event: np.ndarray) -> pd.DataFrame:
    """The curve at each distinct time, with a 95% log-log interval and the number censored there."""
    from lifelines import KaplanMeierFitter

    fit = KaplanMeierFitter().fit(time, event)
    lower, upper = fit.confidence_interval_.to_numpy().T
    survival, censored = fit.survival_function_.iloc[:, 0], fit.event_table["censored"]
    curve = pd.DataFrame({"survival": survival, "lower": lower, "upper": upper, "censored": censored})
    curve.loc[survival == 0, ["lower", "upper"]] = np.nan  # the interval is not defined there
    return curve


def median_survival(time: np.ndarray, event: np.ndarray) -> list[float]:
    """The median with its 95% interval; NaN where the curve does not fall to one half."""
    curve = kaplan_meier(time, event)
    times = curve.index.to_numpy(float)

    def median(values: pd.Series) -> float:
        reached, passed = times[values <= 0.5 + 1e-9], times[values < 0.5 - 1e-9]
        if not len(reached):
            return np.nan
        return (
            (reached[0] + passed[0]) / 2 if len(passed) else reached[0]
        )  # where the curve is flat at one half

    return [median(curve[column]) for column in ("survival", "lower", "upper")]


def hazard_ratios(outcome: pd.DataFrame, covariates: pd.DataFrame | None = None) -> pd.DataFrame:
    """Cox hazard ratios of the groups (Efron ties, Wald intervals) against the largest group with events.

    A ratio that has no finite estimate, as for a group without events, is NaN.
    """
    levels = pd.Index(outcome["group"].cat.categories, name="subtype")
    table = pd.DataFrame(np.nan, index=levels, columns=["hazard_ratio", "lower", "upper", "p"])
    # Leaving out a group without events is the limit of its coefficient going to minus infinity.
    outcome = outcome[outcome.groupby("group", observed=True)["event"].transform("any")]
    sizes = outcome["group"].value_counts(sort=False)
    reference = sizes.idxmax()
    table.loc[reference, "hazard_ratio"] = 1.0
    others = [level for level in sizes.index[sizes > 0] if level != reference]
    if not others:
        return table
    if len(outcome) > MAX_COX_PATIENTS:  # an equal number of each group, so that small ones stay whole
        shuffled = outcome.sample(frac=1, random_state=0)
        outcome = shuffled.groupby("group", observed=True).head(MAX_COX_PATIENTS // (len(others) + 1))
    design = np.column_stack([outcome["group"] == level for level in others]).astype(float)
    if covariates is not None:
        design = _with_covariates(design, covariates.loc[outcome.index].to_numpy(float))
    beta, error = (values[: len(others)] for values in fit_cox(outcome, design))
    beta, error = np.where(
        error < MAX_STANDARD_ERROR, [beta, error * variance_inflation(outcome) ** 0.5], np.nan
    )
    interval = np.exp([beta, beta - Z_95 * error, beta + Z_95 * error])
    table.loc[others] = np.column_stack([*interval, 2 * special.ndtr(-abs(beta / error))])
    return table


def _with_covariates(design: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Append the covariates that are not constant or a combination of the columns before them."""
    for column in covariates.T:
        wider = np.column_stack([design, (column - column.mean()) / (column.std() or 1)])
        if np.linalg.matrix_rank(wider - wider.mean(0)) == wider.shape[1]:
            design = wider
    return design


def fit_cox(
    outcome: pd.DataFrame, design: np.ndarray, strata: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of an (n, p) design and their standard errors, with Efron's ties; NaN if the fit fails."""
    from lifelines import CoxPHFitter
    from lifelines.exceptions import ConvergenceError

    frame = pd.DataFrame(design).add_prefix("x")
    frame[["time", "event"]] = outcome[["time", "event"]].to_numpy(float)
    if stratified := strata is not None and strata.any():
        frame["stratum"] = strata
    fitter = CoxPHFitter(penalizer=NEGLIGIBLE_PENALTY, strata="stratum" if stratified else None)
    start, precision = _near_solution(outcome, design, strata), {"precision": 1e-10, "r_precision": 1e-13}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that case shows in the standard error
        try:
            fitter.fit(frame, "time", "event", initial_point=start, fit_options=precision)
        except ConvergenceError:
            return np.full(design.shape[1], np.nan), np.full(design.shape[1], np.nan)
    return fitter.params_.to_numpy(), fitter.standard_errors_.to_numpy()


def _near_solution(outcome: pd.DataFrame, design: np.ndarray, strata: np.ndarray | None) -> np.ndarray:
    """The (p,) coefficients per standard deviation. Each of lifelines' own steps loops over the patients."""
    standardized = torch.tensor(design / design.std(0, ddof=1))
    time, event = torch.tensor(outcome["time"].to_numpy(float)), torch.tensor(outcome["event"].to_numpy(bool))
    blocks = None if strata is None else torch.tensor(strata)
    penalty = standardized.new_tensor([NEGLIGIBLE_PENALTY])
    return cox_path(standardized, time, event, penalty, l1_ratio=0, ties="efron", strata=blocks)[0].numpy()


def describe_groups(outcome: pd.DataFrame, test: LogRank) -> pd.DataFrame:
    """Size, events, the events expected under equal survival, and median survival."""
    rows = {
        level: [len(group), group["event"].sum(), *median_survival(group["time"], group["event"])]
        for level, group in outcome.groupby("group", observed=True)
    }
    columns = ["patients", "events", "median", "median_lower", "median_upper"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("subtype")
    table.insert(2, "expected_events", test.expected.numpy())
    return table
