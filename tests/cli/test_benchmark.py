from pathlib import Path

import pandas as pd
import pytest

import stratify
from stratify.cli.tasks import benchmark_job
from stratify.data.synthetic import make_cohort

pytestmark = pytest.mark.usefixtures("no_figures")
BENCHMARK = "task=benchmark", "data.path=cohorts", "out=out"


@pytest.fixture
def cohorts(cli, cohort):
    other = make_cohort(40, 2, n_features=(30, 20), separation=2, seed=1)
    cli.write_cohort(cohort, "cohorts/labelled")
    cli.write_cohort(other.with_clinical(other.clinical.drop(columns="label")), "cohorts/small")


@pytest.fixture
def fits(monkeypatch):
    """The K of each fit. One with a K in `fits.stop_at` is interrupted."""

    class Fits(list):
        stop_at = ()

    seen, score = Fits(), benchmark_job.score_subtyper

    def counted(model, scorer):
        if model.n_clusters in seen.stop_at:
            raise KeyboardInterrupt
        seen.append(model.n_clusters)
        return score(model, scorer)

    monkeypatch.setattr(benchmark_job, "score_subtyper", counted)
    return seen


def test_the_table_has_a_row_for_each_cell_and_failures_are_recorded(cli, cohorts):
    methods = "methods=[kmeans,{method:icluf,name:plain,n_iterations:0}]"
    shown = cli(*BENCHMARK, methods, "k=[labels,50]", "seed=[0,1]").out
    table = cli.table("out/benchmark.tsv", dtype={"k": str})
    counts = table.groupby(["cohort", "k"]).size().to_dict()
    assert counts == {("labelled", "labels"): 4, ("labelled", "50"): 4, ("small", "50"): 4}
    assert set(table["method"]) == {"kmeans", "plain"}
    assert table.loc[table["k"] == "labels", ["subtypes", "ari"]].eq([3, 1]).all(axis=None)
    assert table["error"].notna().equals(table["cohort"] == "small")
    assert "4 of 12 cells failed" in shown and "above the number of patients" in shown
    assert Path("out/figures/benchmark.svg").exists()


def test_a_cohort_that_cannot_be_read_fails_alone(cli, cohorts):
    Path("cohorts/small/mrna.tsv").write_text("")
    cli(*BENCHMARK, "methods=[kmeans]", "k=[2,3]")
    errors = cli.table("out/benchmark.tsv").set_index("cohort")["error"]
    assert errors["labelled"].isna().all() and errors["small"].str.contains("mrna.tsv").all()


def test_an_interrupted_benchmark_resumes_and_a_finished_one_can_grow(cli, cohorts, fits):
    words = *BENCHMARK, "cohorts=[labelled]", "methods=[kmeans]"
    fits.stop_at = [4]
    cli(*words, "k=[2,3,4]", status=130)
    assert not Path("out/benchmark.tsv").exists()
    fits.stop_at = []
    assert "2 of 3 cells are done" in cli(*words, "k=[2,3,4]").err
    cli(*words, "k=[2,3,4,5]")
    assert fits == [2, 3, 4, 5] == cli.table("out/benchmark.tsv")["subtypes"].tolist()
    assert "earlier run" in cli.error(*words, "k=[2]")
    cli(*words, "k=[2]", "overwrite=true")
    assert fits == [2, 3, 4, 5, 2]


def test_cells_of_changed_data_are_not_reused(cli, cohorts, fits):
    words = *BENCHMARK, "cohorts=[labelled]", "methods=[kmeans]", "k=[2,3]"
    fits.stop_at = [3]
    cli(*words, status=130)
    Path("cohorts/labelled/mirna.tsv").unlink()
    fits.stop_at = []
    cli(*words)
    assert fits == [2, 2, 3]


def test_other_tools_labels_are_scored_by_the_same_code(cli, cohorts):
    labels = stratify.ConcatenatedKMeans(3).fit(stratify.read_cohort("cohorts/labelled")).labels_
    columns = {"mine_k3_seed4": labels, "mine_k7": labels, "theirs": labels.clip(upper=2)}
    pd.DataFrame(columns)[::-1].to_csv("labelled_labels.csv")
    cli(
        *BENCHMARK, "methods=[kmeans]", "k=labels", "label_files={cohort}_labels.csv", "label_names.mine=Mine"
    )
    table = cli.table("out/benchmark.tsv", index_col="method")
    assert table["k"].to_dict() == {"kmeans": "labels", "Mine": "labels", "theirs (file)": "auto"}
    scores = ["subtypes", "ari", "silhouette", "logrank_p"]
    assert table.loc["Mine", scores].tolist() == table.loc["kmeans", scores].tolist()
    assert table.loc["Mine", "seed"] == 4


def test_a_risk_method_is_scored_on_the_test_half_of_given_splits(cli, cohorts):
    from lifelines.utils import concordance_index

    cohort = stratify.read_cohort("cohorts/labelled")
    roles = pd.Series(["train", "Test"] * 45, cohort.patients, name="first")
    roles.to_csv("splits.csv")
    words = *BENCHMARK, "cohorts=[labelled]", "methods=[cox]", "split_files=splits.csv"
    cli(*words, "splits=1", "each_omic=true")
    table = cli.table("out/benchmark.tsv", index_col="omics")
    assert list(table.index) == ["all", "mirna", "mrna"] and table["c_index_clinical"].nunique() == 1
    train, test = cohort.select(cohort.patients[::2]), cohort.select(cohort.patients[1::2])
    risk = stratify.CoxRisk().fit(train).predict(test)
    expected = concordance_index(test.clinical["time"], -risk, test.clinical["event"])
    assert table.loc["all", "c_index"] == pytest.approx(expected)


def test_cells_spread_by_joblib_equal_those_run_in_turn(cli, cohorts, tmp_path):
    words = "task=benchmark", f"data.path={tmp_path / 'cohorts'}", "methods=[snf]", "k=[2,3]"
    cli(*words, "out=one")
    cli(*words, "out=many", "hydra/launcher=joblib")
    one, many = (cli.table(f"{out}/benchmark.tsv").drop(columns="seconds") for out in ("one", "many"))
    pd.testing.assert_frame_equal(one, many)


def test_the_r_programs_labels_score_as_published(cli, shared):
    cohorts = "cohorts=[acc,esca,sarc,thym,uvm,brca_jive,kidney]"
    labels = f"label_files={shared}/reference/{{cohort}}_labels.tsv"
    cli("task=benchmark", f"data.path={shared}/cohorts", cohorts, labels, "methods=[]", "k=labels", "out=out")
    ari = cli.table("out/summary.tsv", index_col=["method", "k"])["mean_ari"]
    published = {
        ("snf", "labels"): 0.46,
        ("nemo", "labels"): 0.45,
        ("icluf", "labels"): 0.09,
        ("snf", "auto"): 0.47,
    }
    assert {(tool, k): round(ari[f"{tool} (file)", k], 2) for tool, k in published} == published
