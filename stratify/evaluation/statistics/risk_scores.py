"""How well risks and survival curves fit patients whom the model has not seen."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from scipy import special

from stratify.evaluation.statistics.survival import Z_95, block_numbers, kaplan_meier, variance_inflation
from stratify.functional.concordance import concordance_influence, concordant_pairs

PATIENTS_PER_BIN = 40
MAX_BINS = 8


def pairs_within_folds(risks: pd.DataFrame, outcome: pd.DataFrame) -> list[torch.Tensor]:
    """`concordant_pairs` of each column of `risks`, with the patients of each fold and stratum in turn."""
    pairs = [
        concordant_pairs(
            torch.tensor(risks.loc[fold.index].to_numpy(float).T),
            *(torch.tensor(fold[name].to_numpy(float)) for name in ("time", "event")),
        )
        for fold in _folds(outcome)
    ]
    return [torch.cat(part, -1) for part in zip(*pairs, strict=True)]


def concordance_table(
    risks: pd.DataFrame, outcome: pd.DataFrame, gain: tuple[str, str] | None = None
) -> pd.DataFrame:
    """Harrell's C of each column of `risks`, with a 95% interval, and a row "gain" for a pair's difference.

    Only patients of one fold and stratum are compared: the risks of two are not on one scale.
    """
    index, influence = concordance_influence(*pairs_within_folds(risks, outcome))
    influence = influence * variance_inflation(outcome) ** 0.5
    estimates = zip(risks, index.tolist(), influence.norm(dim=-1).tolist(), strict=True)
    rows = {name: proportion_interval(value, error) for name, value, error in estimates}
    if gain:
        better, base = map(risks.columns.get_loc, gain)
        value = float(index[better] - index[base])
        width = Z_95 * float((influence[better] - influence[base]).norm())
        rows["gain"] = [value, value - width, value + width]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["c_index", "lower", "upper"])
    return table.rename_axis("score")


def proportion_interval(value: float, error: float) -> list[float]:
    """The value and its 95% interval, which the logit scale keeps within 0..1. At either end there is none."""
    if not 0 < value < 1:
        return [value, np.nan, np.nan]
    width = Z_95 * error / (value * (1 - value))
    return [value, *special.expit(special.logit(value) + np.array([-width, width]))]


def time_dependent_concordance(curves: pd.DataFrame, outcome: pd.DataFrame) -> float:
    """Antolini's concordance of (patient x time) survival curves: the mean over folds, weighted by events."""
    values, weights = [], []
    for fold in _folds(outcome):
        time, event = fold["time"].to_numpy(float), fold["event"].to_numpy(bool)
        if (time[event] < time.max()).any() and curves.loc[fold.index].notna().any(axis=None):
            # An event is judged at the next point of the grid, by which the curves have begun to part.
            steps = np.searchsorted(curves.columns, time).clip(max=curves.shape[1] - 1)
            survival = np.ascontiguousarray(curves.loc[fold.index].ffill(axis=1).to_numpy().T)
            values.append(_antolini(time, event, survival, steps))
            weights.append(event.sum())
    return float(np.average(values, weights=weights)) if values else np.nan


def calibration_table(predicted: pd.Series, outcome: pd.DataFrame, time: float) -> pd.DataFrame:
    """Predicted against Kaplan-Meier survival at one time, in bins of patients with similar predictions."""
    predicted = predicted.loc[outcome.index]
    n_bins = int(np.clip(len(outcome) // PATIENTS_PER_BIN, 3, MAX_BINS))
    rows = []
    for _, patients in outcome.groupby(equal_groups(predicted, n_bins)):
        observed = kaplan_meier(patients["time"], patients["event"]).loc[:time].iloc[-1, :3].to_numpy(float)
        if patients["time"].max() < time and observed[0] > 0:
            observed = np.full(3, np.nan)
        rows.append([time, len(patients), predicted[patients.index].mean(), *observed])
    return pd.DataFrame(rows, columns=["time", "patients", "predicted", "observed", "lower", "upper"])


def equal_groups(values: pd.Series, count: int) -> pd.Series:
    """Group numbers from 0, by rank. Equal values stay together."""
    return ((values.rank() - 0.5) * count // len(values)).astype(int)


def with_interval(name: str, values: Iterable[float]) -> dict[str, float]:
    """An estimate and the ends of its interval, under their names in metrics.json."""
    return dict(zip((name, f"{name}_lower", f"{name}_upper"), values, strict=True))


def as_metrics(scores: dict[str, float]) -> dict[str, float | None]:
    """Scores for JSON, in which an undefined one is None."""
    return {name: None if np.isnan(value) else float(value) for name, value in scores.items()}


def _folds(outcome: pd.DataFrame) -> list[pd.DataFrame]:
    return [block for _, block in outcome.groupby(block_numbers(outcome))]


def _antolini(time: np.ndarray, event: np.ndarray, survival: np.ndarray, steps: np.ndarray) -> float:
    """The share of pairs that the (t, n) curves order rightly, at the step of the earlier patient's event.

    Ties count as in pycox's `concordance_td`, which takes a second to compile in every process.
    """
    concordant = comparable = 0.0
    for first in np.flatnonzero(event):
        at_step = survival[steps[first]]
        higher, equal = at_step > at_step[first], at_step == at_step[first]
        later, tied = time > time[first], time == time[first]
        tied[first] = False
        # A pair with one time counts twice, once for each order. Two events there should have equal curves.
        outlived, together = later + 2 * (tied & ~event), tied & event
        concordant += (outlived * (higher + equal / 2)).sum() + (1 + equal[together]).sum() / 2
        comparable += outlived.sum() + together.sum()
    return concordant / comparable
