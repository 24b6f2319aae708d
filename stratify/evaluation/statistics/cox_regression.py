"""Cox regressions that judge a risk score: its hazard ratios, and whether they hold over time.

Each fold and stratum of the outcome has a baseline hazard of its own.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd
import torch
from scipy import special

from stratify.evaluation.statistics.survival import (
    MAX_STANDARD_ERROR,
    Z_95,
    block_numbers,
    fit_cox,
    kaplan_meier,
    variance_inflation,
)
from stratify.functional.cox import expected_events, risk_sets, risk_totals

RATIO = ["hazard_ratio", "lower", "upper"]


def cox_table(outcome: pd.DataFrame, design: pd.DataFrame, predicted: Collection[str]) -> pd.DataFrame:
    """A row for each column of `design`: its coefficient and error, hazard ratio, 95% interval and Wald p.

    The `predicted` columns come from the model, so out of fold their variance is doubled. A column that adds
    nothing to those before it, or whose coefficient is not finite, gets NaN.
    """
    table = pd.DataFrame(np.nan, design.columns, ["coefficient", "error"])
    blocks = block_numbers(outcome)
    values = _independent(design.loc[outcome.index], blocks)
    if values.shape[1] and outcome["event"].any():
        spread = values.std().to_numpy()
        beta, error = fit_cox(outcome, values.to_numpy() / spread, blocks)
        table.loc[values.columns] = np.where(error < MAX_STANDARD_ERROR, [beta, error] / spread, np.nan).T
    table.loc[table.index.isin(predicted), "error"] *= variance_inflation(outcome) ** 0.5
    beta, error = table["coefficient"], table["error"]
    table[RATIO] = np.exp(np.clip([beta, beta - Z_95 * error, beta + Z_95 * error], -700, 700)).T
    return table.assign(p=2 * special.ndtr(-abs(beta / error)))


def calibration_slope(outcome: pd.DataFrame, log_risk: pd.Series) -> list[float]:
    """The coefficient of the predicted log risk, which is 1 if the risks are as far apart as they should be."""
    slope, error = cox_table(outcome, log_risk.to_frame("log risk"), ["log risk"]).iloc[0, :2]
    return [slope, slope - Z_95 * error, slope + Z_95 * error]


def proportional_hazards(
    outcome: pd.DataFrame, design: pd.DataFrame, coefficients: pd.Series
) -> pd.DataFrame:
    """Score tests of a trend in each coefficient over Kaplan-Meier time, and of all together, as R's `cox.zph`.

    lifelines has the approximation that R gave up in 2019, whose p-values differ.
    """
    curve = kaplan_meier(outcome["time"], outcome["event"])["survival"]
    clock = 1 - np.append(1, curve)[curve.index.searchsorted(outcome["time"])]
    x, beta = design.loc[outcome.index, coefficients.index].to_numpy(float), coefficients.to_numpy(float)
    x = x - x.mean(0)
    columns = [
        outcome["time"].to_numpy(float),
        outcome["event"].to_numpy(bool),
        clock,
        x @ beta,
        x / x.std(0),
    ]
    blocks = block_numbers(outcome)
    parts = [
        _trend_moments(*(torch.tensor(c[blocks == block]) for c in columns)) for block in np.unique(blocks)
    ]
    score, (constant, mixed, trend) = (torch.stack(part).sum(0).numpy() for part in zip(*parts, strict=True))
    variance = trend - mixed @ np.linalg.pinv(constant) @ mixed
    # If all events fall at one time, no trend can be seen.
    testable = np.where(variance.diagonal() > 1e-9, variance.diagonal(), np.nan)
    overall = score @ np.linalg.pinv(variance) @ score if np.isfinite(testable).any() else np.nan
    table = pd.DataFrame(
        {"chi_squared": [*score**2 / testable, overall], "df": [*[1] * len(beta), len(beta)]},
        pd.Index([*coefficients.index, "all terms"], name="term"),
    )
    return table.assign(p=special.chdtrc(table["df"], table["chi_squared"]))


def _trend_moments(
    time: torch.Tensor, event: torch.Tensor, clock: torch.Tensor, log_risk: torch.Tensor, x: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The (p,) score for the trends, and the (3, p, p) information weighted by 1, the clock and its square."""
    sets = risk_sets(time, event)
    x, clock, hazard = x[sets.order].T, clock[sets.order], log_risk[sets.order].exp()
    at_risk = risk_totals(hazard, sets)
    means = risk_totals(x * hazard, sets) / at_risk
    information = [
        (x * expected_events(hazard, at_risk, sets._replace(faced=weight))) @ x.T - (means * weight) @ means.T
        for weight in (sets.faced * clock**power for power in range(3))
    ]
    return (x - means) @ (sets.event * clock), torch.stack(information)


def _independent(design: pd.DataFrame, blocks: np.ndarray) -> pd.DataFrame:
    """The columns that vary within the blocks beyond those before them, centred there."""
    centred = design.astype(float) - design.astype(float).groupby(blocks).transform("mean")
    kept: list[str] = []
    for name in centred.columns[centred.std() > 1e-9 * design.abs().max()]:
        wider = centred[[*kept, name]]
        if np.linalg.matrix_rank(wider / wider.std(), rtol=1e-8) > len(kept):
            kept.append(name)
    return centred[kept]
