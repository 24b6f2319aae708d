"""CoxRisk's sparse signatures, and its baseline hazards by stratum."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines import CoxPHFitter, KaplanMeierFitter
from torch.testing import assert_close

import stratify
from stratify.data.synthetic import make_cohort
from stratify.errors import InputError
from stratify.functional.concordance import concordance_index
from stratify.functional.selection import approximate_score
from stratify.nn.risk import BaselineHazard

ORACLES = Path(__file__).parents[1] / "oracles"
SITES = {"north": -1.0, "south": 1.0}


def planted(n, seed):
    """Two genes, a mutation and age matter. The site shifts the hazard, and twenty genes that do not matter."""
    rng, ids = np.random.default_rng(seed), [f"S{number}" for number in range(n)]
    genes = pd.DataFrame(rng.normal(size=(n, 120)), ids).add_prefix("gene")
    mutations = pd.DataFrame(rng.random((n, 10)) < 0.2, ids).astype(float).add_prefix("mutation")
    clinical = pd.DataFrame({"age": rng.normal(60, 10, n), "site": rng.choice(list(SITES), n)}, ids)
    level = clinical["site"].map(SITES)
    genes.iloc[:, 100:] += level.to_numpy()[:, None]
    genes["gene3"] += 0.5 * level
    effect = (
        0.7 * (genes["gene3"] - genes["gene7"]) + 1.3 * mutations["mutation5"] + 0.04 * (clinical["age"] - 60)
    )
    time = np.ceil(100 * rng.exponential(np.exp(-effect - level)))
    clinical = clinical.assign(time=time, event=rng.random(n) < 0.9)
    return stratify.Cohort({"genes": genes, "mutations": mutations}, clinical), effect


(TRAIN, _), (TEST, EFFECT) = planted(400, 0), planted(400, 1)


def changed(cohort, **columns):
    return cohort.with_clinical(cohort.clinical.assign(**columns))


@pytest.fixture(scope="module")
def model():
    return stratify.CoxRisk(covariates=["age"], strata="site", panel=3).fit(TRAIN)


@pytest.mark.parametrize("shrinkage", [0, 0.5])
def test_each_step_of_the_selection_is_the_best_least_squares_fit(generator, shrinkage):
    x = torch.randn(40, 12, generator=generator).double() + torch.randn(40, 1, generator=generator)
    x[:, 1], weights = x[:, 0], torch.randn(12, generator=generator).double()
    x[:, 5] = weights[:2] = 0
    covariance = torch.lerp(x.T @ x, (x.T @ x).diag().diag(), shrinkage)

    def fitted(columns):
        found = covariance[columns][:, columns].pinverse() @ (covariance @ weights)[columns]
        return found, float(found @ (covariance @ weights)[columns])

    chosen, path = approximate_score(x, weights, 20, n_forced=2, shrinkage=shrinkage)
    assert chosen[:2].tolist() == [0, 1] and sorted(chosen[2:].tolist()) == [2, 3, 4, *range(6, 12)]
    for size in range(3, len(chosen) + 1):
        before, columns = chosen[: size - 1].tolist(), chosen[:size]
        assert_close(x[:, chosen] @ path[size - 1], x[:, columns] @ fitted(columns)[0])
        assert columns[-1] == max(set(range(12)) - set(before), key=lambda new: fitted([*before, new])[1])


def test_a_panel_finds_the_planted_features_and_needs_no_others(model, tmp_path):
    assert set(model.panel_["feature"]) == {"gene3", "gene7", "mutation5"}
    used = model.coefficients_.query("log_hazard_ratio != 0 and omic != 'clinical'")
    assert set(used["feature"]) == set(model.panel_["feature"])
    risk = model.predict(TEST)
    assert np.log(risk).corr(EFFECT) > 0.97
    assay = {omic: TEST.omics[omic][names] for omic, names in model.panel_.groupby("omic")["feature"]}
    model.save(tmp_path / "model")
    loaded = stratify.load(tmp_path / "model")
    pd.testing.assert_series_equal(loaded.predict(stratify.Cohort(assay, TEST.clinical)), risk)
    pd.testing.assert_frame_equal(loaded.predict_survival(TEST), model.predict_survival(TEST))
    with pytest.raises(InputError, match="weight"):
        model.predict(stratify.Cohort({"genes": TEST.omics["genes"].iloc[:, 10:]}, TEST.clinical))


def test_patients_without_any_of_the_panel_s_omics_are_counted():
    model = stratify.CoxRisk(panel=1).fit(TRAIN)
    assert (
        "400 patients without any of the panel's" in model.prepare(TEST.select_omics(["mutations"])).notes[-1]
    )


def test_one_fit_gives_the_risks_of_other_sizes(model):
    by_size = model.log_risk_by_panel_size(model.prepare(TEST))
    assert [*by_size][:6] == [1, 2, 3, 5, 10, 20] and max(by_size) == 130
    for size, panel in {3: 3, 10: 10, 130: None}.items():
        alone = stratify.CoxRisk(covariates=["age"], strata="site", panel=panel).fit(TRAIN)
        assert np.allclose(by_size[size], np.log(alone.predict(TEST)))


def test_a_wide_cohort_has_every_size():
    cohort = make_cohort(60, 2, n_features=(150,), separation=2)
    model = stratify.CoxRisk(panel=7).fit(cohort)
    assert list(model.log_risk_by_panel_size(model.prepare(cohort))) == [1, 2, 5, 7, 10, 20, 50, 100, 150]


def test_a_panel_larger_than_the_cohort_s_features_or_without_signal():
    cohort = TRAIN.select_omics(["mutations"])
    wide, whole = (stratify.CoxRisk(panel=size).fit(cohort).predict(TEST) for size in (50, None))
    assert np.allclose(wide, whole)
    flat = stratify.CoxRisk(panel=5).fit(changed(cohort, time=100, event=1))
    assert not flat.found_signal_ and np.allclose(flat.predict(TEST), 1, atol=0.01)
    for size in (0, 2.5, "all"):
        with pytest.raises(InputError, match="panel"):
            stratify.CoxRisk(panel=size).fit(cohort)


def test_baseline_hazards_and_concordance_by_stratum_are_r_s():
    cohort, found = (json.loads((ORACLES / f"{name}.json").read_text()) for name in ("cox", "cox_strata"))
    x, time, event = (torch.tensor(cohort[name], dtype=torch.float64) for name in ("x", "time", "event"))
    site, wanted = torch.tensor(found["site"]), found["breslow"]
    scores = x @ x.new_tensor(wanted["weights"])
    baseline = BaselineHazard([f"site={number}" for number in range(4)]).fit(scores, time, event.bool(), site)
    times, names = x.new_tensor(wanted["baseline"]["time"]), wanted["baseline"]["strata"]
    hazard = -baseline(torch.zeros_like(times), times, names).diag().log()
    assert_close(hazard, x.new_tensor(wanted["baseline"]["hazard"]))
    assert float(concordance_index(scores, time, event, site)) == pytest.approx(wanted["concordance"])


def test_what_differs_between_strata_goes_to_their_baselines_and_not_to_the_genes():
    plain, stratified = (stratify.CoxRisk(covariates=["age"], strata=s).fit(TRAIN) for s in (None, "site"))
    shifted = TRAIN.omics["genes"].columns[100:]
    effects = [m.coefficients_.set_index("feature")["log_hazard_ratio"] for m in (plain, stratified)]
    assert abs(effects[1][shifted].sum()) < effects[0][shifted].sum() / 3
    assert effects[1]["age"] == pytest.approx(0.4, abs=0.1)
    for _, patients in TEST.clinical.groupby("site"):
        observed = KaplanMeierFitter().fit(patients["time"], patients["event"]).predict(60)
        curves = stratified.predict_survival(TEST.select(patients.index), [60])
        assert curves[60].mean() == pytest.approx(observed, abs=0.07)


def test_the_clinical_baseline_is_stratified_too():
    cohort = changed(TRAIN.select_omics(["mutations"]), old=TRAIN.clinical["age"] > 60)
    table = cohort.clinical[["time", "event", "site", "old"]]
    wanted = CoxPHFitter().fit(table, "time", "event", strata="site").params_["old"]
    clinical = stratify.CoxRisk(covariates=["old"], strata="site").fit(cohort).clinical_model_
    assert float(np.ptp(clinical(table).numpy())) == pytest.approx(wanted, abs=0.002)


def test_a_risk_needs_no_stratum_but_a_curve_does(model):
    risk, curves = model.predict(TEST), model.predict_survival(TEST)
    pd.testing.assert_frame_equal(
        model.predict_survival(changed(TEST, site=TEST.clinical["site"].str.upper())), curves
    )
    for cohort in (changed(TEST, site="west"), TEST.with_clinical(TEST.clinical.drop(columns="site"))):
        pd.testing.assert_series_equal(model.predict(cohort), risk)
        with pytest.raises(InputError, match="site, one of 'north', 'south'"):
            model.predict_survival(cohort)
    past_the_south = TRAIN.clinical.query("site == 'south'")["time"].max() + 1
    unknown = model.predict_survival(TEST, [past_the_south])[past_the_south].isna()
    assert unknown.equals(TEST.clinical["site"] == "south")


def test_a_column_that_gives_no_strata_is_refused():
    cohort = changed(TRAIN, gaps=TRAIN.clinical["site"][5:], dead=TRAIN.clinical["event"], old=np.arange(400))
    cases = {"gaps": "empty for 5", "event": "outcome", "dead": "dead", "old": "400 levels", "age": "both"}
    for column, message in cases.items():
        with pytest.raises(InputError, match=message):
            stratify.CoxRisk(covariates=["age"], strata=column).fit(cohort)
