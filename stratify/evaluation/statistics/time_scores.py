"""Scores of predicted survival at fixed times, each weighted by the inverse probability of censoring.

Predictions are tables with a row for each patient and a column for each time.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stratify.evaluation.statistics.risk_scores import proportion_interval
from stratify.evaluation.statistics.survival import block_numbers, variance_inflation


@dataclass(frozen=True)
class Status:
    """Who has had the event by each time, and how many patients each of them stands for."""

    outcome: pd.DataFrame
    times: pd.Index
    had_event: np.ndarray  # (n, t) bool
    weights: np.ndarray  # (n, t) 0 for those censored earlier
    counted: np.ndarray  # (n, t) bool: the patient's stratum has not dropped out

    @classmethod
    def of(cls, outcome: pd.DataFrame, times: Iterable[float], survival: pd.DataFrame | None = None) -> Self:
        """A stratum drops out once its follow-up has ended, or any of its predicted `survival` curves."""
        time, event = outcome["time"].to_numpy(float), outcome["event"].to_numpy(bool)
        grid = np.fromiter(times, float)
        weights, counted = np.zeros((len(time), len(grid))), np.zeros((len(time), len(grid)), bool)
        for rows in _members(block_numbers(outcome, ["stratum"])):
            weights[rows] = censoring_weights(time[rows], event[rows], grid)
            if survival is not None:
                weights[rows] *= survival.loc[outcome.index[rows]].notna().all().to_numpy()
            counted[rows] = weights[rows].any(0)
        had_event = event[:, None] & (time[:, None] <= grid)
        return cls(outcome, pd.Index(grid, name="time"), had_event, weights, counted)

    def values(self, table: pd.DataFrame) -> np.ndarray:
        """The (n, t) predictions for these patients, and 0 where they are not counted."""
        return np.where(self.counted, table.loc[self.outcome.index].to_numpy(float), 0)

    def mean(self, values: np.ndarray) -> pd.Series:
        """The mean of (n, t) values at each time, as if no patient had been censored."""
        return pd.Series((values * self.weights).sum(0), self.times) / self.weights.sum(0)

    def mean_prediction(self, table: pd.DataFrame) -> pd.Series:
        """The plain mean at each time: a prediction is known for the censored too."""
        return pd.Series(self.values(table).sum(0), self.times) / self.counted.sum(0)

    def kaplan_meier(self) -> pd.DataFrame:
        """What can be predicted without predictors: the survival of each patient's stratum."""
        curves = np.zeros_like(self.weights)
        for rows in _members(block_numbers(self.outcome, ["stratum"])):
            curves[rows] = 1 - (self.had_event * self.weights)[rows].mean(0)
        return pd.DataFrame(curves, self.outcome.index, self.times)


def censoring_weights(time: np.ndarray, event: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(n, t) weights from the reverse Kaplan-Meier estimate. All are 0 at a time past the end of follow-up.

    Of an event and a censoring at one time the event comes first: its patient is not at risk of censoring
    then, and a patient who is censored at a time is known to be free of the event at it.
    """
    points, position = np.unique(time, return_inverse=True)
    censored, later = np.bincount(position, ~event), len(time) - np.bincount(position).cumsum()
    uncensored = np.append(1, np.cumprod(1 - censored / np.maximum(later + censored, 1)))
    is_known = (event[:, None] | (time[:, None] >= times)) & (uncensored[points.searchsorted(times)] > 0)
    return is_known / uncensored[points.searchsorted(np.minimum(time[:, None], times))]


def brier_scores(survival: pd.DataFrame, status: Status) -> pd.Series:
    return status.mean((~status.had_event - status.values(survival)) ** 2)


def integrate(scores: pd.Series) -> float:
    """The mean of a score over the span of the times at which it is known."""
    scores = scores.dropna()
    times = scores.index.to_numpy(float)
    return float(np.trapezoid(scores, times) / np.ptp(times) if len(times) > 1 else scores.mean())


def auc_table(risk: pd.Series, status: Status) -> pd.DataFrame:
    """The cumulative/dynamic AUC at each time, over pairs of one fold and stratum, with a 95% interval.

    The interval takes the censoring weights as known.
    """
    values = risk.loc[status.outcome.index].to_numpy(float)
    cases, controls = status.weights * status.had_event, status.weights * ~status.had_event
    concordant, comparable = np.zeros_like(cases), np.zeros_like(cases)
    for rows in _members(block_numbers(status.outcome)):
        own, case, control = values[rows], cases[rows], controls[rows]
        concordant[rows] = case * _weight_below(own, control) + control * _weight_below(-own, case)
        comparable[rows] = case * control.sum(0) + control * case.sum(0)
    total = np.where(comparable.any(0), comparable.sum(0), np.nan)
    auc = concordant.sum(0) / total
    errors = 2 * np.linalg.norm(concordant - auc * comparable, axis=0) / total
    errors *= variance_inflation(status.outcome) ** 0.5
    intervals = [proportion_interval(*pair) for pair in zip(auc, errors, strict=True)]
    return pd.DataFrame(intervals, status.times, ["auc", "lower", "upper"])


def net_benefit(survival: pd.DataFrame, status: Status, thresholds: np.ndarray) -> pd.Series:
    """By time and threshold: the net benefit of treating those whose probability of the event reaches it."""
    probability, limits = 1 - status.values(survival), np.asarray(thresholds)
    cases, controls = status.weights * status.had_event, status.weights * ~status.had_event
    treated = probability[..., None] >= limits
    rightly, needlessly = (np.einsum("nt,ntk->kt", weights, treated) for weights in (cases, controls))
    benefits = rightly - needlessly * (limits / (1 - limits))[:, None]
    table = pd.DataFrame(benefits, pd.Index(limits, name="threshold"), status.times)
    return (table / pd.Series(status.weights.sum(0), status.times)).unstack()


def _weight_below(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each of (n,) values, the (n, t) sums of the weights of lower ones. Equal ones count half."""
    order = values.argsort()
    totals = np.pad(weights[order].cumsum(0), ((1, 0), (0, 0)))
    ordered = values[order]
    return (totals[ordered.searchsorted(values)] + totals[ordered.searchsorted(values, "right")]) / 2


def _members(numbers: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
