from pathlib import Path

import pytest

import stratify


def test_a_classifier_is_fitted_judged_out_of_fold_and_applied(cli, cohort, request):
    cli.write_cohort(cohort.select(cohort.patients[:60]), "train")
    cli.write_cohort(cohort.select(cohort.patients[60:]), "new")
    shown = cli("method=classifier", "method.panel=7", "data.path=train", "evidence.folds=2", "out=fit").out
    assert "Balanced accuracy, out of fold" in shown and cli.metrics("fit")["balanced_accuracy"] > 0.85
    assert {file.stem for file in Path("fit/figures").iterdir()} == {
        "confusion",
        "calibration",
        "panel_sizes",
    }
    assert list(cli.table("fit/subtypes.tsv")) == ["patient", "subtype", "confidence", "label", "fold"]
    assert (cli.table("fit/tables/panel.tsv")["feature"] != "(intercept)").sum() == 7
    assert not hasattr(stratify.load("fit/model"), "labels_")

    request.getfixturevalue("no_figures")
    cli("task=predict", "model=fit/model", "data.path=new", "out=applied", *cli.quick)
    chances = cli.table("applied/tables/probabilities.tsv", index_col="patient")
    calls = cli.table("applied/subtypes.tsv", index_col="patient")
    assert (
        calls["subtype"].equals(chances.idxmax(axis=1)) and cli.metrics("applied")["balanced_accuracy"] > 0.85
    )
    assert "learns known subtypes" in cli.error("method=classifier", "k=3")


@pytest.mark.usefixtures("no_figures")
def test_a_saved_model_keeps_its_patients_if_asked(cli, folder):
    cli("method=classifier", f"data.path='{folder}'", "evidence.folds=2", "patients=true", "out=fit")
    assert len(stratify.load("fit/model").labels_) == 90


@pytest.mark.usefixtures("no_figures")
def test_a_classifier_is_benchmarked_on_half_splits(cli, cohort):
    cli(
        "task=benchmark",
        "methods=[classifier]",
        f"data.path={cli.write_cohort(cohort, 'data')}",
        "splits=2",
        "out=out",
    )
    table = cli.table("out/benchmark.tsv")
    assert table["patients"].tolist() == [45, 45] and table["balanced_accuracy"].min() > 0.9
