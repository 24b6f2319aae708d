import json
import os

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index

import stratify
from stratify.data.clinical.columns import tidy_clinical
from stratify.data.synthetic import make_cohort
from stratify.errors import InputError
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.risk import compare_omics, evaluate_risk, validate_risk
from stratify.evaluation.statistics import risk_scores
from stratify.evaluation.times import choose_times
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


def test_validation_agrees_with_lifelines(evidence):
    found = validate_risk(evidence.model, NEW)
    calibration, by_time = found.tables()["calibration"], found.tables()["calibration_by_time"]
    time, event = NEW.clinical["time"].to_numpy(), NEW.clinical["event"].to_numpy()
    assert found.metrics()["c_index"] == pytest.approx(
        concordance_index(time, -evidence.model.predict(NEW), event)
    )
    assert by_time["time"].to_dict() == {"1 year": 365.25, "3 years": 1095.75, "5 years": 1826.25}
    assert np.allclose(by_time["predicted"], evidence.model.predict_survival(NEW, by_time["time"]).mean())
    assert np.allclose(by_time["observed"], KaplanMeierFitter().fit(time, event).predict(by_time["time"]))
    scored = NEW.clinical[["time", "event"]].assign(score=np.log(evidence.model.predict(NEW)))
    slope = CoxPHFitter().fit(scored, "time", "event").params_["score"]
    assert found.metrics()["calibration_slope"] == pytest.approx(slope, rel=1e-4)
    assert found.metrics()["hazard_ratio"] == pytest.approx(np.exp(slope * scored["score"].std()), rel=1e-4)
    assert (calibration["predicted"] - calibration["observed"]).abs().mean() < 0.12


def test_validation_converts_time_to_the_model_s_unit(evidence):
    model = stratify.CoxRisk().fit(stratify.Cohort(COHORT.omics, COHORT.clinical.copy(), time_unit="days"))
    clinical = pd.DataFrame(
        {"OS_MONTHS": NEW.clinical["time"] * 12 / 365.25, "OS_STATUS": NEW.clinical["event"]}
    )
    in_months = validate_risk(model, stratify.Cohort(NEW.omics, clinical))
    assert " days." in risk_report(in_months).methods and any(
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
    assert {"kaplan_meier.svg", "hazard_ratios.svg", "auc.svg", "decision_curve_3_years.svg"} < set(
        report.figures
    )
    assert "A Cox model of age alone" in report.html and "<script>$" not in report.html
    assert b"&lt;script&gt;$" in report.figures["coefficients.svg"]
    assert "the variance was doubled" in report.html and b"#009e73" not in report.figures["kaplan_meier.svg"]
    assert not any(patient in report.html for patient in COHORT.patients) and "withheld" not in report.html


def test_the_multivariable_table_holds_the_omics_part_of_the_risk_beside_the_covariates():
    model = stratify.CoxRisk(covariates=["age", "sex"]).fit(COHORT)
    found = validate_risk(model, NEW)
    # Patients of one age and sex differ in their omics alone.
    score = np.log(model.predict(NEW.with_clinical(NEW.clinical.assign(age=60.5, sex="male"))))
    design = NEW.clinical[["time", "event"]].assign(
        score=score / score.std(), age=NEW.clinical["age"] / 10, female=NEW.clinical["sex"] == "female"
    )
    table = found.tables()["hazard_ratios"].query("model == 'multivariable'")
    assert table["comparison"].to_dict() == {
        "omics score": "per SD",
        "age": "per 10",
        "sex=female": "against male",
    }
    assert np.allclose(
        table["hazard_ratio"], CoxPHFitter().fit(design, "time", "event").hazard_ratios_, rtol=1e-4
    )
    stated = validate_risk(model, NEW, options=EvidenceOptions(covariates=["stage"]))
    assert list(stated.tables()["proportional_hazards"].index) == ["omics score", "stage", "all terms"]


@pytest.mark.parametrize(
    ("stated", "unit", "longest", "wanted", "note"),
    [
        (None, "months", 120, {"1 year": 12, "3 years": 36, "5 years": 60}, None),
        (None, "weeks", 200, {"1 year": 52.18, "3 years": 156.54}, "Not judged at 5 years"),
        (None, "years", 0.8, {"0.2 years": 0.2, "0.4 years": 0.4, "0.6 years": 0.6}, "Not judged at 1 year"),
        (None, None, 80, {"time 20": 20, "time 40": 40, "time 60": 60}, "Set time_unit"),
        (["2y", 6, "24 months"], "months", 120, {"6 months": 6, "2 years": 24}, None),
        ([1, 500], "days", 3000, {"500 days": 500}, "Not judged at 1 day"),
    ],
)
def test_the_times_follow_the_unit_and_the_follow_up(stated, unit, longest, wanted, note):
    outcome = pd.DataFrame({"time": np.arange(1, 200) * longest / 200, "event": True})
    notes = []
    assert choose_times(stated, outcome, longest, unit, notes).to_dict() == pytest.approx(wanted, abs=0.01)
    assert note in notes[0] if note else not notes


@pytest.mark.parametrize("times", [[0], ["soon"], [True], "3 fortnights", [float("nan")]])
def test_a_time_that_cannot_be_read_is_refused(times):
    with pytest.raises(InputError, match="Give positive numbers"):
        EvidenceOptions(times=times)


def test_a_time_with_a_unit_needs_that_of_the_follow_up():
    clinical = pd.DataFrame({"time": COHORT.clinical["time"] / 30, "event": COHORT.clinical["event"]})
    with pytest.raises(InputError, match="Set time_unit"):
        evaluate_risk(
            stratify.CoxRisk(), stratify.Cohort(COHORT.omics, clinical), options=EvidenceOptions(times="1y")
        )


def test_long_follow_up_without_a_unit_is_taken_for_days_and_the_answer_says_so(evidence):
    bare = stratify.Cohort(NEW.omics, pd.DataFrame(NEW.clinical.to_dict()))
    found, wanted = validate_risk(evidence.model, bare), validate_risk(evidence.model, NEW)
    assert bare.time_unit is None and found.metrics() == pytest.approx(wanted.metrics())
    assert ["taken to be in days" in str(risk_report(each).answer) for each in (found, wanted)] == [
        True,
        False,
    ]


def test_a_covariate_that_new_patients_leave_empty_is_not_adjusted_for():
    model = stratify.CoxRisk(covariates=["age", "sex"]).fit(COHORT)
    found = validate_risk(model, NEW.with_clinical(NEW.clinical.assign(age=np.nan)))
    assert "deviation, adjusted for sex." in str(risk_report(found).answer)


def test_strata_that_differ_only_in_their_baseline_hazard_lend_the_model_nothing():
    """One site dies 20 times as fast and has its own level of every feature. Within a site all is noise."""
    rng, site = np.random.default_rng(0), np.arange(400) % 2
    omics = {"protein": pd.DataFrame(rng.normal(size=(400, 20)) + 3 * site[:, None]).add_prefix("p")}
    death = rng.exponential(20 / 20.0**site)
    clinical = pd.DataFrame(
        {"time": death.clip(max=8), "event": death < 8, "site": np.array(["a", "b"])[site]}
    )
    cohort = stratify.Cohort(omics, clinical, time_unit="years")
    assert evaluate_risk(stratify.CoxRisk(), cohort, n_folds=2).metrics()["c_index"] > 0.7

    found = evaluate_risk(stratify.CoxRisk(strata="site"), cohort, n_folds=2)
    metrics, by_time = found.metrics(), found.tables()["calibration_by_time"]
    for name, chance in {"c_index": 0.5, "auc_1_year": 0.5, "hazard_ratio": 1}.items():
        assert metrics[f"{name}_lower"] < chance < metrics[f"{name}_upper"]
    assert metrics["logrank_p"] > 0.05 and by_time["brier_none"].iloc[0] < 0.16
    assert by_time["brier"].iloc[0] == pytest.approx(by_time["brier_none"].iloc[0], abs=0.015)

    values = pd.DataFrame(rng.normal(size=(400, 20))).add_prefix("p").rename(index="n{}".format)
    elsewhere = stratify.Cohort(
        {"protein": values}, clinical.assign(site="c").set_axis(values.index), time_unit="years"
    )
    scored = validate_risk(found.model, elsewhere)
    assert "auc_1_year" in scored.metrics() and "integrated_brier" not in scored.metrics()
    assert "no baseline hazard" in risk_report(scored).html


def test_each_size_of_panel_is_scored_as_a_model_of_that_size_would_be():
    found, smaller = (evaluate_risk(stratify.CoxRisk(panel=size), COHORT, n_folds=2) for size in (10, 2))
    sizes = found.tables()["panel_sizes"]["c_index"]
    whole = evaluate_risk(stratify.CoxRisk(), COHORT, n_folds=2)
    assert list(sizes[[2, 10, "all"]]) == pytest.approx(
        [each.metrics()["c_index"] for each in (smaller, found, whole)]
    )
    assert found.metrics()["c_index_panel_cost"] == pytest.approx(sizes["all"] - sizes[10])


def test_the_c_index_without_priors_is_that_of_a_model_without_them(evidence):
    small = NEW.select(NEW.patients[:50])
    found, alone = (
        evaluate_risk(stratify.CoxRisk(priors=priors), small, n_folds=2).metrics()
        for priors in ([evidence.model], [])
    )
    assert (
        found["c_index_without_priors"] == pytest.approx(alone["c_index"])
        and "c_index_prior_gain" not in alone
    )
    assert found["c_index_prior_gain"] == pytest.approx(found["c_index"] - alone["c_index"])
    assert found["c_index_prior_gain_lower"] < found["c_index_prior_gain"] < found["c_index_prior_gain_upper"]


def test_the_report_says_that_other_deaths_are_censored(evidence):
    table = pd.DataFrame({"DSS.time": NEW.clinical["time"], "DSS": NEW.clinical["event"]})
    specific = NEW.with_clinical(tidy_clinical(table, "clinical", endpoint="DSS"))
    sentence = "disease-specific survival, so deaths from other causes are censored"
    assert sentence in str(risk_report(validate_risk(evidence.model, specific)).answer)
    assert "censored" not in str(risk_report(evidence).answer)


def test_the_report_says_what_was_filled_and_scaled_and_the_saved_model_names_no_one(tmp_path):
    one, other = COHORT[:40], NEW[:30]
    twins = {one.patients[1]: f"{one.patients[0]}_rep2"}
    omics = {name: frame.rename(index=twins) for name, frame in one.omics.items()}
    one = stratify.Cohort(omics, one.clinical.rename(index=twins), time_unit=one.time_unit)
    joined = stratify.concat({"a": one, "b": other.with_clinical(other.clinical.drop(columns="age"))})
    found = evaluate_risk(stratify.CoxRisk(covariates=["age"]), joined, n_folds=2)
    page = risk_report(found).html
    assert "age for 30 patients" in page and "on all of its patients and without their outcomes" in page
    found.model.save(tmp_path / "model")
    assert one.patients[0] in " ".join(found.model.notes_)
    assert one.patients[0] not in page + (tmp_path / "model" / "model.json").read_text()
