"""The statistics of the risk report, against values frozen from R's survival and from scikit-survival."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics.cox_regression import RATIO, cox_table, proportional_hazards
from stratify.evaluation.statistics.risk_scores import concordance_table, time_dependent_concordance
from stratify.evaluation.statistics.survival import logrank
from stratify.evaluation.statistics.time_scores import Status, auc_table, brier_scores, net_benefit

ORACLES = Path(__file__).parents[1] / "oracles"
R, SKSURV = (json.loads((ORACLES / f"risk_statistics{end}.json").read_text()) for end in ("", "_sksurv"))
DATA = pd.DataFrame(R["data"]).astype({"event": bool, "group": "category"})
DESIGN, PREDICTED = DATA[["score", "age", "male"]], pd.DataFrame(R["predicted"], columns=R["times"])
POOLED = DATA.drop(columns="stratum")
BOTH = pytest.mark.parametrize(("outcome", "frozen"), [(POOLED, R["pooled"]), (DATA, R["stratified"])])


@BOTH
def test_hazard_ratios_and_the_test_of_proportional_hazards_are_r_s(outcome, frozen):
    table = cox_table(outcome, DESIGN, ["score"])
    assert_allclose(table[RATIO], frozen["ratios"], rtol=1e-5)
    assert_allclose(table["p"], frozen["p"], rtol=1e-4)
    assert_allclose(proportional_hazards(outcome, DESIGN, table["coefficient"]), frozen["zph"], rtol=1e-4)
    groups = pd.get_dummies(outcome["group"], drop_first=True)
    assert_allclose(cox_table(outcome, groups, [])[RATIO], frozen["group_ratios"], rtol=1e-5)


@BOTH
def test_the_log_rank_test_and_the_c_index_are_r_s(outcome, frozen):
    shuffled = outcome.sample(frac=1, random_state=0)
    assert logrank(shuffled, EvidenceOptions(permutations=99)).statistic == pytest.approx(frozen["logrank"])
    assert concordance_table(DATA[["score"]], shuffled).iloc[0, 0] == pytest.approx(frozen["c_index"])


@BOTH
def test_the_scores_at_fixed_times_are_those_of_r_s_censoring_weights(outcome, frozen):
    status = Status.of(outcome, R["times"])
    assert_allclose(status.weights, frozen["weights"], rtol=1e-8)
    assert_allclose(brier_scores(PREDICTED, status), frozen["brier"], rtol=1e-8)
    assert_allclose(auc_table(DATA["score"], status)["auc"], frozen["auc"], rtol=1e-8)
    assert_allclose(
        net_benefit(PREDICTED, status, R["thresholds"]).unstack(), frozen["net_benefit"], atol=1e-9
    )


def test_hazard_ratios_auc_and_brier_score_are_scikit_survival_s():
    status = Status.of(POOLED, R["times"])
    assert_allclose(cox_table(POOLED, DESIGN, [])["hazard_ratio"], SKSURV["hazard_ratios"], rtol=1e-5)
    assert_allclose(brier_scores(PREDICTED, status), SKSURV["brier"], rtol=1e-8)
    assert_allclose(auc_table(DATA["score"], status)["auc"], SKSURV["auc"], rtol=1e-8)


def test_the_concordance_of_curves_is_pycox_s_with_every_kind_of_tie(monkeypatch, tmp_path):
    monkeypatch.setenv("PYCOX_DATA_DIR", str(tmp_path))
    threads = torch.get_num_threads()
    from pycox.evaluation.concordance import concordance_td

    rng = np.random.default_rng(0)
    for n in (12, 60, 300):
        outcome = simulated(n, rng)[0]
        time, event, grid = outcome["time"].to_numpy(), outcome["event"].to_numpy(np.int32), np.arange(40.0)
        curves = pd.DataFrame(rng.uniform(0.6, 1, (n, 40)).cumprod(1).round(1), columns=grid)
        expected = concordance_td(time, event, curves.to_numpy().T, grid.searchsorted(time))
        torch.set_num_threads(threads)  # numba resets OpenMP's count
        assert time_dependent_concordance(curves, outcome) == pytest.approx(expected, abs=1e-12)


def simulated(n, rng):
    """Whole years: the outcome, the true survival at 3 years, and who lived that long."""
    hazard = 0.25 * np.exp(rng.normal(size=n))
    death, censoring = np.ceil(rng.exponential(1 / hazard)), np.ceil(rng.exponential(4, n))
    outcome = pd.DataFrame({"time": np.minimum(death, censoring), "event": death <= censoring})
    return outcome, pd.DataFrame({3.0: np.exp(-3 * hazard)}), death > 3


def test_censoring_in_whole_years_does_not_bias_the_brier_score():
    outcome, survival, alive = simulated(100_000, np.random.default_rng(0))
    uncensored = ((alive - survival[3.0]) ** 2).mean()
    assert brier_scores(survival, Status.of(outcome, [3]))[3.0] == pytest.approx(uncensored, abs=0.002)


def test_the_interval_of_the_auc_covers_the_truth():
    rng = np.random.default_rng(1)

    def auc(n):
        outcome, survival, _ = simulated(n, rng)
        return auc_table(-survival[3.0], Status.of(outcome, [3])).iloc[0]

    truth = auc(100_000)["auc"]
    assert 0.91 < np.mean([lower < truth < upper for _, lower, upper in map(auc, [150] * 200)]) < 0.99


def test_a_stratum_drops_out_where_its_follow_up_or_its_curves_end():
    cut = DATA["time"].where(DATA["stratum"] == 1, DATA["time"].clip(upper=4))
    short = DATA.assign(time=cut, event=DATA["event"] & (cut == DATA["time"]))
    ended = PREDICTED.copy()
    ended.iloc[-1, -1] = np.nan
    alone = brier_scores(PREDICTED, Status.of(DATA.query("stratum == 1"), R["times"]))[5]
    for outcome, curves in [(short, PREDICTED), (DATA, ended)]:
        assert brier_scores(curves, Status.of(outcome, R["times"], curves))[5] == pytest.approx(alone)


def test_out_of_fold_only_the_variance_of_the_predicted_terms_is_doubled():
    stratified = cox_table(DATA, DESIGN, ["score"])
    folded = cox_table(DATA.rename(columns={"stratum": "fold"}), DESIGN, ["score"])
    assert_allclose((folded["error"] / stratified["error"]) ** 2, [2, 1, 1])


def test_a_term_that_cannot_be_estimated_leaves_the_others_alone():
    design = DESIGN.assign(months=12 * DATA["age"], site=DATA["stratum"], flat=0.1)
    table = cox_table(DATA, design, [])
    assert_allclose(table[RATIO][:3], R["stratified"]["ratios"], rtol=1e-5)
    assert table[3:].isna().all(axis=None)
