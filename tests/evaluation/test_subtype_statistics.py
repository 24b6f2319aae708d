"""The tests of subtypes against values frozen from R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stratify import Cohort
from stratify.data.clinical.groups import as_groups
from stratify.data.clinical.variables import as_variable
from stratify.evaluation.analyses.subtyping.clinical import clinical_association
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics.association import (
    adjust_p,
    associate,
    compare_counts,
    compare_numbers,
    count_table,
    cramers_v,
)
from stratify.evaluation.statistics.survival import hazard_ratios, logrank, pairwise_logrank
from stratify.evaluation.subtypes import evaluate_subtypes

R = json.loads((Path(__file__).parents[1] / "oracles" / "subtype_statistics.json").read_text())
DATA = pd.DataFrame(R["data"])
GROUPS = as_groups(DATA["group"])
OUTCOME = DATA[["time", "event"]].astype({"event": bool}).assign(group=GROUPS)


@pytest.fixture(scope="module")
def survival():
    cohort = Cohort({"noise": np.random.default_rng(0).normal(size=(len(DATA), 5))}, DATA)
    options = EvidenceOptions(covariates=["age", "sex", "stage"], trees=0)
    return evaluate_subtypes(cohort, GROUPS.to_numpy(), options=options).survival


def test_logrank(survival):
    assert survival.test.statistic == pytest.approx(R["logrank"]["statistic"], rel=1e-8)
    assert survival.test.p_asymptotic == pytest.approx(R["logrank"]["p"], rel=1e-7)
    assert survival.groups["expected_events"].tolist() == pytest.approx(R["logrank"]["expected"])
    assert survival.pairs.sort_values(["first", "second"])["chi_squared"].tolist() == pytest.approx(
        R["pairs"]
    )


@pytest.mark.parametrize(("smallest", "test"), [(20, "p_permutation"), (200, "p_asymptotic")])
def test_all_pairs_are_adjusted_from_one_test(smallest, test):
    group = np.repeat([0, 1, 2], [200, 200, smallest])
    time = np.random.default_rng(0).exponential(np.array([1, 3, 0.3])[group])
    outcome = pd.DataFrame({"time": time, "event": True, "group": as_groups(pd.Series(group))})
    pairs = pairwise_logrank(outcome, EvidenceOptions(permutations=199))
    assert pairs.notna().all(axis=None) and pairs["p_adjusted"].tolist() == adjust_p(pairs[test]).tolist()


def test_permutation_p():
    test = logrank(OUTCOME.assign(group=as_groups(DATA["sex"])), EvidenceOptions())
    assert test.p_permutation == pytest.approx(R["permutation_p_by_sex"], abs=0.04)


@pytest.mark.parametrize("model", ["unadjusted", "adjusted"])
def test_hazard_ratios(survival, model):
    table = survival.hazard_ratios.query("model == @model").drop(columns="model")
    assert table.loc[1, "hazard_ratio"] == 1
    np.testing.assert_allclose(table.loc[2:], R[model], rtol=1e-4)


def test_median_survival(survival):
    medians = survival.groups[["median", "median_lower", "median_upper"]]
    np.testing.assert_allclose(medians, np.array(R["medians"], dtype=float))


def test_a_subtype_without_events_has_no_ratio_and_spoils_no_other():
    table = hazard_ratios(OUTCOME.assign(event=OUTCOME["event"] & (GROUPS != 1)))
    others = hazard_ratios(OUTCOME[GROUPS != 1])
    assert table.loc[1].isna().all()
    assert table.loc[2, "hazard_ratio"] == 1
    pd.testing.assert_frame_equal(table.loc[2:], others.loc[2:])


def test_covariates_that_repeat_the_subtypes_or_separate_the_events_do_not_stop_the_fit():
    without_events = (~OUTCOME["event"] & (DATA["age"] > 68)).astype(float)
    covariates = pd.DataFrame({"copy": GROUPS == 2, "constant": 1, "safe": without_events})
    limit = hazard_ratios(OUTCOME[without_events == 0])
    np.testing.assert_allclose(hazard_ratios(OUTCOME, covariates), limit, rtol=1e-2)


@pytest.mark.parametrize(
    ("column", "most", "test", "oracle"),
    [
        ("age", 4, "ANOVA", "anova"),
        ("burden", 4, "Kruskal-Wallis", "kruskal_burden"),
        ("stage", 4, "Kruskal-Wallis", "kruskal_stage"),
        ("site", 3, "chi-squared", "chi_squared"),
    ],
)
def test_association(column, most, test, oracle):
    result = associate(as_variable(DATA[column][DATA["group"] <= most]), GROUPS)
    assert result.test == test
    assert [result.statistic, result.p] == pytest.approx(R[oracle], rel=1e-8)


def test_fisher():
    assert associate(as_variable(DATA["sex"][DATA["group"] < 3]), GROUPS).p == pytest.approx(
        R["fisher_two_by_two"]
    )
    simulated = associate(as_variable(DATA["site"]), GROUPS)
    assert (simulated.test, simulated.p) == ("Fisher, simulated", pytest.approx(R["fisher"], abs=0.04))


def test_the_simulated_fisher_test_takes_many_patients_and_many_levels():
    assert compare_counts(np.array([[3, 1, 2], [3000, 2500, 3000]])).p > 0.5
    rng = np.random.default_rng(0)
    levels = rng.integers(100, size=3000)
    groups = np.where(rng.random(3000) < 0.3, levels % 10, rng.integers(10, size=3000))
    result = compare_counts(count_table(levels, groups))
    assert (result.test, result.p) == ("Fisher, simulated", 0.001)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ranks", [False, True])
def test_numbers_that_are_constant_within_groups_have_a_strength_of_1(ranks):
    codes = np.arange(30) % 3
    result = compare_numbers(0.1 + codes / 3, codes, ranks=ranks)
    assert result.p < 1e-5 and result.strength == pytest.approx(1)


def test_adjustment_skips_missing_p_values():
    adjusted = adjust_p(np.array([np.nan, *R["adjustment"]["p"]]))
    np.testing.assert_allclose(adjusted, [np.nan, *R["adjustment"]["adjusted"]])


def test_strength_is_1_for_a_perfect_table_and_0_for_an_even_one():
    assert cramers_v(20 * np.eye(3)) == pytest.approx(1)
    assert cramers_v(np.full((3, 4), 5)) == 0


def test_messy_columns_are_typed_or_set_aside_with_a_reason():
    stages = np.array(["Stage I", "Stage IIA", "stage ii", "Stage III"])
    clinical = pd.DataFrame(
        {
            "barcode": [f"B{row}" for row in DATA.index],
            "empty": np.nan,
            "same": "x",
            "sex": np.where(DATA.index % 2, DATA["sex"].str.upper(), DATA["sex"]),
            "ajcc": stages[DATA["group"] - 1],
            "plate_id": 100 + DATA.index % 19,
            "platelets": 100 + DATA.index % 19,
        }
    )
    variables = {name: as_variable(column) for name, column in clinical.items()}
    table = clinical_association(variables, GROUPS)
    assert table["note"].dropna().to_dict() == {
        "barcode": "too many levels",
        "empty": "too few values",
        "same": "the same for all",
    }
    assert variables["sex"].values.nunique() == 2
    assert table.loc[["ajcc", "plate_id", "platelets"], "type"].tolist() == [
        "ordered",
        "categorical",
        "numeric",
    ]
    assert table.index[0] == "ajcc" and table.loc["ajcc", "ari"] > 0.7
