"""What users of Hydra expect: their own configs, +key and ~key, --cfg job, and repeating a run."""

import shutil
from pathlib import Path

import pytest
import yaml

import stratify
from stratify.cli.settings.session import SHIPPED

pytestmark = pytest.mark.usefixtures("no_figures")
EXPERIMENT = "# @package _global_\ndefaults:\n  - override /method: snf\nk: 3\nout: results/k${k}\n"


def repeat(out):
    return "--config-path", str(out), "--config-name", "config"


def test_cfg_job_prints_the_settings_and_resolves_them_if_asked(cli):
    words = "out=k${k}", "k=4"
    assert yaml.safe_load(cli("--cfg", "job", *words).out)["out"] == "k${k}"
    assert cli.config(*words)["out"] == "k4"
    assert yaml.safe_load(cli("--show-config", *words).out) == cli.config(*words)
    assert not list(Path().iterdir())


def test_a_tilde_removes_a_key(cli):
    assert "setting" in cli.config("method=icluf_original")["method"]
    assert "setting" not in cli.config("method=icluf_original", "~method.setting")["method"]
    assert cli.config("experiment=icluf_brca", "~out")["out"] is None
    assert cli.config("data.where.a b=1", "data.where.c=2", "~data.where.a b")["data"]["where"] == {"c": 2}


def test_options_apply_in_the_order_given(cli):
    assert "alpha" not in cli.config("method=icluf", "method.alpha=2", "~method.alpha")["method"]
    assert cli.config("~k", "k=3")["k"] == 3
    assert cli.config("method.kernel={a:1,b:1}", "method.kernel.b=2")["method"]["kernel"] == {"a": 1, "b": 2}
    assert "Cannot set data.n_features.9=5" in cli.error("data.n_features.9=5")


def test_a_plus_adds_a_key(cli):
    config = cli.config("+tag=first", "out=${tag}", "++seed=3", "+method.compare=[2]")
    assert (config["tag"], config["out"], config["seed"], config["method"]["compare"]) == (
        "first",
        "first",
        3,
        [2],
    )
    assert cli.config("+experiment=icluf_brca")["task"] == "benchmark"
    assert "no option sead, so it is only recorded" in cli("task=inspect", "+sead=1").out


@pytest.mark.parametrize(
    ("place", "flags"), [("configs", ()), ("my configs", ("--config-dir", "my configs"))]
)
def test_a_users_own_experiment_is_found(cli, place, flags):
    cli.write_config(f"{place}/experiment/mine.yaml", EXPERIMENT)
    config = cli.config(*flags, "experiment=mine", "k=4")
    assert (config["method"]["name"], config["out"]) == ("snf", "results/k4")
    assert "icluf_paper, known_subtypes, mine, scfa_paper" in cli.error(*flags, "experiment=mien")


def test_a_group_inside_a_group_is_chosen_by_its_path(cli):
    cli.write_config(
        "configs/method/mine.yaml", "defaults: [{kernel: a}]\nname: mine\n_target_: stratify.ICluF\n"
    )
    for name, width in (("a", 1), ("b", 2)):
        cli.write_config(f"configs/method/kernel/{name}.yaml", f"width: {width}\n")
    assert cli.config("method=mine")["method"]["kernel"] == {"width": 1}
    assert cli.config("method=mine", "method/kernel=b")["method"]["kernel"] == {"width": 2}
    assert "no method/kernel=c. Choose from: a, b." in cli.error("method=mine", "method/kernel=c")


@pytest.mark.parametrize("target", ["my_loader", "my_loader.load"])
def test_a_loader_that_gives_no_cohort_gets_one_line(cli, target):
    Path("my_loader.py").write_text("def load():\n    return {}\n")
    cli.write_config("configs/data/mine.yaml", f"name: mine\n_target_: {target}\n")
    assert "a stratify.Cohort" in cli.error("data=mine")


@pytest.mark.parametrize("words", [(), ("-m", "k=2,3"), ("task=benchmark",)])
def test_an_unknown_accelerator_never_falls_back_to_the_cpu(cli, words):
    assert "choose auto, cpu or gpu" in cli.error(*words, "trainer.accelerator=cuda")
    assert not list(Path().iterdir())


def test_a_path_that_yaml_reads_as_a_number_is_still_a_path(cli, folder):
    shutil.copytree(folder, "2020")
    cli.write_config("configs/data/mine.yaml", "name: mine\n_target_: stratify.read_cohort\npath: 2020\n")
    assert "mrna.tsv" in cli("task=inspect", "data=mine").out


def test_the_working_directory_may_be_the_checkout(cli, monkeypatch):
    elsewhere = cli.config("method=snf")
    monkeypatch.chdir(SHIPPED.parent)
    assert cli.config("method=snf") == cli.config("--config-dir", "configs", "method=snf") == elsewhere


def test_the_configs_of_another_project_do_no_harm(cli):
    before = cli.config("task=predict", "model=resnet", "trainer=cpu")
    for name in ("config", "model/resnet", "trainer/cpu"):
        cli.write_config(f"configs/{name}.yaml", "layers: 50\n")
    assert cli.config("task=predict", "model=resnet", "trainer=cpu") == before


def test_a_primary_config_with_a_defaults_list_brings_its_own_groups(cli):
    cli.write_config("conf/study.yaml", "defaults: [config, _self_]\nseed: 9\n")
    cli.write_config("conf/method/sharp.yaml", "name: sharp\n_target_: stratify.ICluF\nalpha: 3\n")
    config = cli.config("--config-path", "conf", "--config-name", "study", "method=sharp")
    assert (config["seed"], config["method"]["alpha"]) == (9, 3)
    cli.write_config("configs/partial.yaml", "seed: 9\n")
    assert "defaults: [config, _self_]" in cli.error("--config-name", "partial")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: [a", "not valid YAML"),
        ("name: mine", "lacks _target_"),
        ("_target_: stratify.SNF", "lacks name"),
        ("defaults: [absent]", "no config method/absent"),
    ],
)
def test_a_faulty_config_gets_one_line(cli, text, message):
    cli.write_config("configs/method/mine.yaml", text)
    (line,) = cli("method=mine", status=1).err.splitlines()
    assert message in line


@pytest.fixture
def first(cli, folder):
    words = "method=icluf", "method.alpha=2", "k=3", "seed=4", "data.where.sex=female", "method.compare=[]"
    shutil.copytree(folder, "1e5")  # YAML would read this name as a number
    cli(*words, "data.path=1e5", "out=first", "overwrite=true", *cli.quick)
    return Path("first")


def test_a_fit_is_repeated_from_its_config(cli, first):
    cli(*repeat(first), "out=second")
    assert cli.metrics("second") == cli.metrics(first)
    one, two = (yaml.safe_load(Path(out, "config.yaml").read_text()) for out in (first, "second"))
    assert two == one | {"out": "second", "overwrite": False}


def test_a_run_of_the_first_release_is_repeated(cli, first):
    file = first / "config.yaml"
    file.write_text(file.read_text().replace("stratify.read_cohort", "stratify.data.read.read_cohort"))
    assert "stratify.data.read." in file.read_text()
    cli(*repeat(first), "out=second")
    assert cli.metrics("second") == cli.metrics(first)


def test_a_repeat_never_replaces_the_run_unasked(cli, first):
    assert "first holds the results of an earlier run. Choose another out=" in cli.error(
        *repeat(first), "k=2"
    )
    assert cli.metrics(first)["k"] == 3
    cli(*repeat(first), "k=2", "~out")
    assert cli.metrics("results/icluf-1e5")["k"] == 2


def test_a_repeat_takes_further_options(cli, first):
    config = cli.config(*repeat(first), "method=snf", "trainer=cpu", "data=demo", "evidence.trees=5")
    assert config["method"] == {"name": "snf", "_target_": "stratify.SNF"}
    assert (config["trainer"], config["seed"], config["evidence"]["trees"]) == ({"accelerator": "cpu"}, 4, 5)
    assert "path" not in config["data"] and config["data"]["where"] == {"sex": "female"}
    config = cli.config(*repeat(first), "data.path=other", "~data.where", "method.kernel.width=2")
    assert (config["data"]["path"], config["data"]["where"]) == ("other", None)
    assert (config["method"]["alpha"], config["method"]["kernel"]) == (2, {"width": 2})
    assert "cannot take task=predict" in cli.error(*repeat(first), "task=predict")
    assert "Did you mean seed?" in cli.error(*repeat(first), "sead=1")


@pytest.mark.parametrize(
    ("words", "result"),
    [
        ("task=inspect", "tables/omics.tsv"),
        ("task=predict model=model", "risk.tsv"),
        ("task=evaluate labels=labels.csv evidence.trees=0", "metrics.json"),
        ("task=benchmark methods=[kmeans,{method:snf,name:other}] k=2", "cohorts.tsv"),
    ],
)
def test_every_other_task_is_repeated_from_its_config(cli, cohort, folder, words, result):
    stratify.CoxRisk().fit(cohort).save("model")
    cohort.clinical["label"].to_csv("labels.csv")
    cli(*words.split(), f"data.path={folder}", "out=first")
    cli(*repeat("first"), "out=second")
    one, two = (Path(out, result) for out in ("first", "second"))
    if result == "cohorts.tsv":
        assert cli.table(one).drop(columns="seconds").equals(cli.table(two).drop(columns="seconds"))
    else:
        assert one.read_text() == two.read_text()


def test_a_job_of_a_sweep_is_repeated_alone_and_a_run_as_a_sweep(cli, first):
    cli("-m", *repeat(first), "k=2,3", "out=sweep")
    assert cli.metrics("sweep/k-3") == cli.metrics(first)
    cli(*repeat("sweep/k-2"), "out=alone")
    assert cli.metrics("alone") == cli.metrics("sweep/k-2")
