import json
import os
from html import escape

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index

import stratify
from stratify.data.synthetic import make_cohort
from stratify.errors import InputError
from stratify.evaluation.risk import compare_omics, evaluate_risk, validate_risk
from stratify.evaluation.statistics import risk_scores
from stratify.report.risk import risk_report

EVERYONE = make_cohort(450, n_features=(60, 30), missing=0.2)
COHORT, NEW = EVERYONE.select(EVERYONE.patients[:150]), EVERYONE.select(EVERYONE.patients[150:])


@pytest.fixture(scope="module")
def evidence():
    return evaluate_risk(stratify.CoxRisk(), COHORT)


def test_the_metrics_show_the_signal_and_what_the_omics_add(evidence):
    metrics = json.loads(json.dumps(evidence.metrics(), allow_nan=False))
    assert 0.5 < metrics["c_index_lower"] < metrics["c_index"] < metrics["c_index_upper"] < 1
    assert metrics["c_index_gain"] == pytest.approx(metrics["c_index_combined"] - metrics["c_index_clinical"])
    assert metrics["c_index_gain_lower"] < metrics["c_index_gain"] < metrics["c_index_gain_upper"]
    assert metrics["c_index_time_dependent"] == pytest.approx(metrics["c_index"], abs=0.02)
    assert metrics["integrated_brier"] < metrics["integrated_brier_none"] and metrics["logrank_p"] < 0.05
    assert all(len(table) for table in evidence.tables().values())
    assert torch.get_num_threads() == 1 and "PYCOX_DATA_DIR" not in os.environ


def test_a_fold_is_scored_by_a_fit_that_never_saw_it(evidence):
    held_out = evidence.patients.query("fold == 2")
    model = stratify.CoxRisk().fit(COHORT.select(COHORT.patients.difference(held_out.index)))
    assert np.allclose(model.predict(COHORT.select(held_out.index)), held_out["risk"])
    explained = evidence.tables()["risk_drivers"].groupby("patient")["contribution"].sum()
    assert np.allclose(np.exp(explained[held_out.index]), held_out["risk"])


@pytest.mark.parametrize("model", [stratify.SCFARisk(n_repeats=1), stratify.CoxRisk()])
def test_shuffled_survival_gives_chance(model):
    cohort = make_cohort(90, n_features=(400, 200))
    shuffled = cohort.with_clinical(cohort.clinical.sample(frac=1, random_state=0).set_axis(cohort.patients))
    found = evaluate_risk(model, shuffled)
    assert found.metrics()["c_index_lower"] <= 0.5 <= found.metrics()["c_index_upper"]
    assert "not show that the model ranks patients better than chance" in risk_report(found).html


def test_validation_agrees_with_lifelines_and_pycox(evidence):
    from pycox.evaluation import EvalSurv

    found = validate_risk(evidence.model, NEW)
    brier, calibration = found.tables()["brier"], found.tables()["calibration"]
    time, event = NEW.clinical["time"].to_numpy(), NEW.clinical["event"].to_numpy()
    assert found.metrics()["c_index"] == pytest.approx(
        concordance_index(time, -evidence.model.predict(NEW), event)
    )
    times = brier.index.to_numpy()
    wanted = EvalSurv(
        evidence.model.predict_survival(NEW, times).T, time, event, censor_surv="km"
    ).brier_score(times)
    assert np.allclose(brier["model"], wanted)
    assert (calibration["predicted"] - calibration["observed"]).abs().mean() < 0.12


def test_validation_converts_time_to_the_model_s_unit(evidence):
    model = stratify.CoxRisk().fit(stratify.Cohort(COHORT.omics, COHORT.clinical.copy(), time_unit="days"))
    clinical = pd.DataFrame(
        {"OS_MONTHS": NEW.clinical["time"] * 12 / 365.25, "OS_STATUS": NEW.clinical["event"]}
    )
    in_months = validate_risk(model, stratify.Cohort(NEW.omics, clinical))
    assert "(days)" in risk_report(in_months).methods and any(
        "No clinical baseline" in note for note in in_months.notes
    )
    wanted = validate_risk(model, NEW).metrics()["integrated_brier"]
    assert in_months.metrics()["integrated_brier"] == pytest.approx(wanted, abs=1e-3)


def test_validation_never_scores_the_training_patients(evidence):
    assert validate_risk(evidence.model, EVERYONE).metrics()["n_scored"] == len(NEW)
    assert "c_index" not in validate_risk(evidence.model, COHORT).metrics()


def test_one_patient_without_survival_gets_a_report(evidence):
    found = validate_risk(evidence.model, stratify.Cohort({"mirna": NEW.omics["mirna"][:1]}))
    assert "c_index" not in found.metrics() and "not validated" in risk_report(found).html


def test_too_few_events_for_the_folds_are_named():
    few = COHORT.with_clinical(COHORT.clinical.assign(event=(np.arange(len(COHORT)) < 6).astype(int)))
    with pytest.raises(InputError, match="6 events, too few for 5 folds"):
        evaluate_risk(stratify.CoxRisk(), few)


def test_the_interval_of_a_gain_covers_zero_for_two_equally_good_scores():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        truth = rng.normal(size=100)
        risks = pd.DataFrame(truth[:, None] + rng.normal(size=(100, 2)), columns=["a", "b"])
        outcome = pd.DataFrame({"time": rng.exponential(np.exp(-truth)), "event": rng.random(100) < 0.6})
        _, lower, upper = risk_scores.concordance_table(risks, outcome, ("a", "b")).loc["gain"]
        covered.append(lower < 0 < upper)
    assert 0.9 < np.mean(covered) < 0.99


def test_each_omic_is_compared_with_all_on_the_same_splits():
    table = compare_omics(stratify.CoxRisk(), COHORT, n_splits=2)
    assert table.groupby("omics").size().to_dict() == {"all": 2, "mirna": 2, "mrna": 2}
    assert table.groupby("omics")["c_index"].mean().idxmin() == "mirna"  # the narrower omic carries less


def test_the_report_has_its_figures_and_keeps_names_as_text():
    omics = {name: frame.add_prefix("<script>$") for name, frame in COHORT.omics.items()}
    found = evaluate_risk(
        stratify.CoxRisk(covariates=["age"]), stratify.Cohort(omics, COHORT.clinical), n_folds=2
    )
    report = risk_report(found)
    assert set(report.figures) == {
        f"{name}.svg" for name in ("kaplan_meier", "concordance", "calibration", "brier", "coefficients")
    }
    assert "A Cox model of age alone" in report.html and "<script>$" not in report.html
    assert b"&lt;script&gt;$" in report.figures["coefficients.svg"]
    of_highest = found.tables()["risk_drivers"].loc[found.patients["risk"].idxmax()]
    largest = of_highest.iloc[of_highest["contribution"].abs().argmax()]
    assert f">{escape(largest['feature'])} ({largest['contribution']:+.2g})" in report.html
