from pathlib import Path

import pytest

import stratify
from stratify.evaluation.risk import evaluate_risk

pytestmark = pytest.mark.usefixtures("no_figures")


def test_a_risk_model_is_fitted_judged_out_of_fold_and_applied(cli, cohort):
    train = stratify.read_cohort(cli.write_cohort(cohort.select(cohort.patients[:60]), "train"))
    new = stratify.read_cohort(cli.write_cohort(cohort.select(cohort.patients[60:]), "new"))
    shown = cli("method=cox", "method.covariates=age", "data.path=train", "evidence.folds=3", "out=fit").out
    assert "C-index, out of fold" in shown and "C-index, clinical only" in shown
    model = stratify.load("fit/model")
    assert model.covariates == ["age"]
    expected = evaluate_risk(model, train, n_folds=3)
    risks = cli.table("fit/risk.tsv", index_col="patient")
    assert list(risks) == ["risk"] and risks["risk"].to_dict() == pytest.approx(
        expected.patients["risk"].to_dict()
    )
    assert cli.metrics("fit")["c_index"] == pytest.approx(expected.metrics()["c_index"])

    cli("task=predict", "model=fit/model", "data.path=new", "evidence.times=[900,2y]", "out=out")
    assert {"auc_2_years", "brier_900_days", "hazard_ratio_adjusted"} < set(cli.metrics("out"))
    assert (
        Path("out/formula.txt").read_text() == Path("fit/formula.txt").read_text() == model.formula().text()
    )
    risks = cli.table("out/risk.tsv", index_col="patient")["risk"]
    assert risks.to_dict() == pytest.approx(model.predict(new).to_dict())
    assert cli.metrics("out")["n_scored"] == len(cli.table("out/tables/survival_curves.tsv")) == 30


def test_a_risk_needs_no_survival_to_predict(cli, cohort):
    stratify.CoxRisk().fit(cohort).save("model")
    cli.write_cohort(cohort.select(["P01"]), "one", clinical=False)
    assert "P01" in cli("task=predict", "model=model", "data.path=one", "out=out").out
    assert "c_index" not in cli.metrics("out") and len(cli.table("out/risk.tsv")) == 1


def test_a_risk_model_without_survival_is_refused(cli, cohort):
    cli.write_cohort(cohort, "data", clinical=False)
    assert "time and event" in cli.error("method=scfa_risk", "data.path=data")
    assert [path.name for path in Path().iterdir()] == ["data"]
