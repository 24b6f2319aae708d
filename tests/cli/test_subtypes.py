import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import stratify
from stratify.data.cohort import Cohort


@pytest.fixture(scope="module")
def fitted(cli, folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("fit") / "run (1), [a]"
    return out, cli("method=icluf", f"data.path={folder}", f"out={out}")


def test_a_run_writes_what_python_gives(cli, folder, fitted):
    out, outcome = fitted
    model = stratify.ICluF().fit(stratify.read_cohort(folder))
    table = cli.table(out / "subtypes.tsv", index_col="patient")
    assert list(table) == ["subtype", "confidence"] and table["confidence"].between(0, 1).all()
    assert table["subtype"].to_dict() == model.labels_.to_dict()
    assert not hasattr(stratify.load(out / "model"), "labels_")
    metrics = cli.metrics(out)
    assert (metrics["n_patients"], metrics["k"], metrics["ari"]) == (90, 3, 1)
    assert {"silhouette", "logrank_p"} <= set(metrics) and list(metrics["by_k"]) == ["2", "3", "4", "5"]
    assert yaml.safe_load((out / "config.yaml").read_text())["method"]["n_iterations"] == 7
    visible = {path.name for path in out.glob("[!.]*")}
    assert visible == {
        "subtypes.tsv",
        "metrics.json",
        "report.html",
        "config.yaml",
        "figures",
        "tables",
        "model",
    }
    assert "Fowlkes-Mallows" in outcome.out and outcome.out.endswith(f"Report: {out / 'report.html'}\n")
    assert len(outcome.err.splitlines()) == 5


def test_earlier_results_are_kept_unless_overwrite_is_asked(cli, folder, fitted, no_figures):
    shutil.copytree(fitted[0], "out")
    words = "method=snf", f"data.path={folder}", "k=2", "out=out", *cli.quick
    assert "overwrite=true" in cli.error(*words)
    assert "above the number" in cli.error(*words, "k=100", "overwrite=true")
    assert "an input" in cli.error("task=predict", "model=out/model", "out=out", "overwrite=true")
    assert cli.metrics("out") == cli.metrics(fitted[0])
    cli(*words, "overwrite=true")
    assert cli.metrics("out")["k"] == 2 and not Path("out/tables/markers.tsv").exists()


def test_own_gene_sets_are_scored_and_a_missing_file_stops_the_run(cli, no_figures):
    Path("sets (1).gmt").write_text("mine\tna\t" + "\t".join(f"mrna_{i}" for i in range(1, 21)))
    assert "sets.gmt does not exist" in cli.error("evidence.gene_sets=[hallmark,sets.gmt]")
    cli("method=kmeans", "k=2", "evidence.gene_sets=sets (1).gmt", "out=out", *cli.quick)
    assert cli.table("out/tables/pathways.tsv")["gene_set"].tolist() == ["mine", "mine"]
    assert len(cli.table("out/tables/pathway_scores.tsv")) == cli.metrics("out")["n_patients"]


def test_the_default_run_needs_no_option_and_makes_one_folder(cli, no_figures):
    cli(*cli.quick)
    assert [str(path) for path in Path().glob("*/*")] == ["results/auto-demo"]
    assert cli.metrics("results/auto-demo")["ari"] > 0.9


def test_options_choose_the_input(cli, cohort, folder, no_figures):
    choice = "data.omics=[mirna]", "data.where.sex=female", "data.adjust=[age]", "data.time_unit=weeks"
    cli("method=kmeans", f"data.path={folder}", *choice, "k=2", "out=out", *cli.quick)
    women = cohort.patients[cohort.clinical["sex"] == "female"]
    assert set(cli.table("out/subtypes.tsv")["patient"]) == set(women)
    assert cli.table("out/tables/preprocessing.tsv")[["omic", "adjusted for"]].to_numpy().tolist() == [
        ["mirna", "age"]
    ]
    assert stratify.load("out/model").time_unit_ == "weeks"


def test_inspect_prints_users_text_as_it_is_and_writes_nothing(cli, cohort):
    clinical = cohort.clinical.rename(columns={"age": "[bold]age[/x] :smile:"})
    cli.write_cohort(cohort.with_clinical(clinical), "data")
    shown = cli("task=inspect", "method=icluf", "data.path=data").out
    assert "[bold]age[/x] :smile:" in shown and "mrna.tsv" in shown and "counts" in shown
    assert [path.name for path in Path().iterdir()] == ["data"]


@pytest.mark.parametrize("flags", [(), ("overwrite=true",), ("-m", "overwrite=true")])
def test_inspect_never_replaces_a_fit(cli, fitted, flags):
    shutil.copytree(fitted[0], "run")
    before = {path: path.is_file() and path.read_bytes() for path in Path("run").rglob("*")}
    assert "run holds the results of another task" in cli.error("task=inspect", "out=run", *flags)
    assert {path: path.is_file() and path.read_bytes() for path in Path("run").rglob("*")} == before


def test_inspect_replaces_its_own_tables_if_asked(cli):
    cli("task=inspect", "out=out")
    assert "overwrite=true" in cli.error("task=inspect", "out=out")
    cli("task=inspect", "data.n_patients=50", "out=out", "overwrite=true")
    assert cli.metrics("out") == {"n_patients": 50}


def test_one_new_patient_with_one_omic_and_other_feature_names(cli, cohort, fitted):
    one = cohort.select(["P07"]).select_omics(["mrna"])
    names = pd.Series({f"gene{name}": name for name in one.omics["mrna"].columns}, name="trained")
    names.rename_axis("new").to_csv("map.csv")
    cli.write_cohort(stratify.Cohort({"mrna": one.omics["mrna"].add_prefix("gene")}), "new", clinical=False)
    words = (
        "task=predict",
        f"model={fitted[0]}/model",
        "data.path=new",
        "data.orientation=features_in_rows",
        "out=out",
    )
    assert "feature_map" in cli.error(*words)
    assert "P07" in cli(*words, "feature_map=map.csv").out
    expected = cli.table(fitted[0] / "subtypes.tsv", index_col=0).loc["P07", "subtype"]
    assert cli.table("out/subtypes.tsv")[["patient", "subtype"]].to_numpy().tolist() == [["P07", expected]]
    assert cli.metrics("out")["n_patients"] == 1


def test_a_new_cohort_with_survival_and_labels_validates_the_model(cli, cohort, fitted, no_figures):
    new = cohort.select(cohort.patients[:40])
    shifted = stratify.Cohort({"mirna": new.omics["mirna"] * 3 + 20}, new.clinical)
    cli.write_cohort(shifted, "new")
    cli(
        "task=predict",
        f"model={fitted[0] / 'model'}",
        "data.path=new",
        "standardize=true",
        "out=out",
        *cli.quick,
    )
    metrics = cli.metrics("out")
    assert metrics["n_patients"] == 40 and metrics["ari"] > 0.9 and 0 < metrics["logrank_p"] <= 1
    assert Path("out/report.html").exists() and metrics["replicates"] is True

    cli.write_cohort(shifted, "bare", clinical=False)
    words = "task=predict", f"model={fitted[0] / 'model'}", "data.path=bare", *cli.quick
    assert "standardize=patient" in cli.error(*words)
    cli(*words, "standardize=patient", "out=ranked")
    assert cli.metrics("ranked")["replicates"] is True
    assert list(cli.table("ranked/tables/preprocessing.tsv")["omic"]) == ["mirna"]


def test_another_tools_labels_get_the_same_scores(cli, folder, fitted, no_figures):
    labels = cli.table(fitted[0] / "subtypes.tsv").sample(frac=1, random_state=0)
    labels.assign(mine="=C" + labels["subtype"].astype(str), other=1)[["other", "patient", "mine"]].to_csv(
        "labels.csv", sep=";", index=False
    )
    words = "task=evaluate", f"data.path={folder}", "labels=labels.csv", "out=out", *cli.quick
    assert "column=NAME" in cli.error(*words)
    assert "fewer than two" in cli.error(*words, "column=other")
    cli(*words, "column=MINE")
    for name in ("k", "ari", "silhouette", "logrank_p"):
        assert cli.metrics("out")[name] == pytest.approx(cli.metrics(fitted[0])[name])
    assert set(cli.table("out/subtypes.tsv")["subtype"]) == {"'=C1", "'=C2", "'=C3"}


KERNEL = """
import torch

class Cauchy(torch.nn.Module):
    def __init__(self, width=1.0):
        super().__init__()
        self.width = width

    def forward(self, squared_distances):
        return 1 / (1 + squared_distances / self.width)
"""


def test_a_stage_from_the_working_directory_is_used_saved_and_loaded(cli, folder, no_figures):
    Path("my_stages.py").write_text(KERNEL)
    stage = "method.kernel._target_=my_stages.Cauchy", "method.kernel.width=0.5"
    cli("method=icluf", *stage, f"data.path={folder}", "k=3", "out=fit", *cli.quick)
    words = "task=predict", "model=fit/model", f"data.path={folder}", "out=new", *cli.quick
    assert "Cauchy" in cli.error(*words)
    cli(*words, "classes=[my_stages.Cauchy]")
    assert cli.table("new/subtypes.tsv")["subtype"].equals(cli.table("fit/subtypes.tsv")["subtype"])
    import my_stages

    assert stratify.load("fit/model", classes=[my_stages.Cauchy]).kernel.width == 0.5


def test_patients_with_no_usable_omic_are_left_out_by_name(cli, cohort, no_figures):
    mrna, mirna = (frame.copy() for frame in cohort.omics.values())
    mrna.loc["P01"], mirna.loc["P01"] = float("nan"), float("nan")
    cli.write_cohort(Cohort({"mrna": mrna, "mirna": mirna}), "train", clinical=False)
    outcome = cli("method=kmeans", "k=3", "data.path=train", "out=fit", *cli.quick)
    assert list(cli.table("fit/subtypes.tsv")["patient"]) == list(cohort.patients[1:])
    assert "Left out 1 patient" in outcome.out
    assert "'P01'" in outcome.out

    cli.write_cohort(Cohort({"mrna": mrna[1:4], "protein": mirna[3:5]}), "new", clinical=False)
    cli("task=predict", "model=fit/model", "data.path=new", "out=predicted")
    assert list(cli.table("predicted/subtypes.tsv")["patient"]) == ["P02", "P03", "P04"]
    assert any("'P05'" in note for note in cli.metrics("predicted")["notes"])

    # Only the map shows which axis holds the features.
    renamed = mrna[1:4].set_axis(["ab", "cd", "ef"]).add_prefix("other ")
    cli.write_cohort(Cohort({"mrna": renamed}), "renamed", clinical=False)
    renamed.columns.to_series(index=mrna.columns).to_csv("map.csv", header=False)
    cli("task=predict", "model=fit/model", "data.path=renamed", "feature_map=map.csv", "out=mapped")
    assert cli.table("mapped/subtypes.tsv")["subtype"].equals(cli.table("predicted/subtypes.tsv")["subtype"])
