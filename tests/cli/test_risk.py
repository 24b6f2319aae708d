from pathlib import Path

import pytest

import stratify
from stratify.data.synthetic import make_cohort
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


def test_a_model_across_cohorts_is_a_prior_and_scores_a_cohort_that_is_no_stratum(cli):
    for seed, name in enumerate(["north", "south", "own"]):
        cli.write_cohort(make_cohort(60, 2, n_features=(30, 20), seed=seed), name)
    quick = "method=cox", "evidence.folds=2"
    cli(
        *quick,
        "method.strata=cohort",
        "data=concat",
        "data.folders=[north,south]",
        "data.omics=mrna",
        "out=pooled",
    )
    assert set(cli.table("pooled/tables/baseline_survival.tsv")["stratum"]) == {"north", "south"}

    cli("task=predict", "model=pooled/model", "data.path=own", "standardize=true", "out=applied")
    assert (
        len(cli.table("applied/risk.tsv")) == 60 and not Path("applied/tables/survival_curves.tsv").exists()
    )
    assert "No survival curve is written for 60 patients" in Path("applied/report.html").read_text(
        encoding="utf-8"
    )

    borrowing = *quick, "method.priors=[pooled/model]", "method.panel=5"
    assert "prior 1 has seen 60 patients" in cli.error(*borrowing, "data.path=south", "out=leak")
    cli(*borrowing, "data.path=own", "out=borrowed")
    assert "prior 1" in set(cli.table("borrowed/tables/models.tsv")["model"])
    assert len(stratify.load("borrowed/model").panel_) == 5
    assert "data.folders" in cli.error("data=concat")
