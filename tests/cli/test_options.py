import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import stratify.cli
from stratify.cli.build import build_estimator, load_cohort, locate
from stratify.cli.settings import GROUPS, compose_settings, group_choices
from stratify.cli.tasks.benchmark import plan_benchmark
from stratify.methods.estimator import Estimator


@pytest.mark.parametrize("method", group_choices("method"))
def test_every_method_config_builds_its_estimator(method):
    settings = compose_settings({"method": method, "seed": 7, "data.adjust": ["batch"]})
    model = build_estimator(settings, "cpu", for_report=True)
    assert isinstance(model, Estimator)
    assert (settings["method"]["name"], model.random_state, model.adjust) == (method, 7, ["batch"])


@pytest.mark.parametrize("data", group_choices("data"))
def test_every_data_config_fits_its_loader(data, monkeypatch, cohort):
    settings = compose_settings({"data": data})["data"]
    loader = locate(settings["_target_"])

    def checked(**arguments):
        inspect.signature(loader).bind(**arguments)
        return cohort

    monkeypatch.setattr("stratify.cli.build.locate", lambda name: checked)
    required = {name: "given" for name in ("path", "cohort") if name in settings}
    assert load_cohort(settings | required) is cohort


@pytest.mark.parametrize("trainer", group_choices("trainer"))
def test_every_trainer_config_reaches_the_learned_method(trainer):
    settings = compose_settings({"method": "learned", "trainer": trainer, "trainer.precision": "bf16-mixed"})
    given = build_estimator(settings, "cpu").trainer
    assert given["precision"] == "bf16-mixed"
    assert given.get("strategy") == ("ddp" if trainer == "ddp" else None)


@pytest.mark.parametrize("task", group_choices("task"))
def test_every_task_config_names_itself(task):
    assert compose_settings({"task": task})["task"] == task


@pytest.mark.parametrize(
    ("experiment", "n_cells"),
    [("icluf_brca", 4), ("icluf_paper", 30 * 4 * 4), ("scfa_paper", 30 * 4), ("scfa_risk_paper", 30 * 20)],
)
def test_every_experiment_config_plans_its_cells(experiment, n_cells):
    assert len(group_choices("experiment")) == 4
    jobs = plan_benchmark(compose_settings({"experiment": experiment}), None)
    assert len({key for _, job in jobs for key in job["cells"]}) == n_cells


def test_help_names_every_config_and_loads_nothing_heavy():
    code = (
        "import sys; from stratify.cli.main import main\n"
        "try: main(['--help'])\n"
        "finally: assert not {'torch', 'pandas', 'matplotlib', 'numpy'} & set(sys.modules)"
    )
    page = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {choice for group in GROUPS for choice in group_choices(group)} <= set(re.findall(r"\w+", page))


def test_the_script_is_the_command():
    script = Path(stratify.cli.__file__).parents[2] / "scripts" / "run.py"
    run = subprocess.run([sys.executable, script, "method=nope"], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.startswith("Error: There is no method=nope.") and run.stderr.count("\n") == 1


@pytest.mark.parametrize("path", ["a b", "a,b", "a (1)", "é[x]", "1e5", "007", "null", "a=b", "it's", "a:b"])
def test_paths_are_taken_as_typed(cli, path):
    settings = yaml.safe_load(cli("--show-config", f"out={path}", f"data.path={path}").out)
    assert (settings["out"], settings["data"]["path"], settings["data"]["name"]) == (path, path, "folder")


def test_names_of_columns_and_omics_need_no_plus(cli):
    words = "data.where.Tumor Stage=[Stage I,Stage II]", "data.where.OS.flag=é (x)", "+data.kinds.mrna=counts"
    data = yaml.safe_load(cli("--show-config", "data=folder", *words).out)["data"]
    assert data["where"] == {"Tumor Stage": ["Stage I", "Stage II"], "OS.flag": "é (x)"}
    assert data["kinds"] == {"mrna": "counts"}


def test_a_users_own_experiment_is_found(cli):
    Path("my configs/experiment").mkdir(parents=True)
    text = "# @package _global_\ndefaults:\n  - override /method: snf\nk: 3\nout: results/k${k}\n"
    Path("my configs/experiment/mine.yaml").write_text(text)
    settings = yaml.safe_load(
        cli("--show-config", "--config-dir", "my configs", "experiment=mine", "k=4").out
    )
    assert (settings["method"]["name"], settings["out"]) == ("snf", "results/k4")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sead=1", "no option sead. Did you mean seed?"),
        ("+typo=1", "no option typo"),
        ("omics=[mrna]", "Did you mean data.omics?"),
        ("data=brca data.path=x", "data=brca has no option data.path"),
        ("method=icluf method.alpah=1", "Did you mean method.alpha?"),
        ("method=icluf method.n_clusters=3", "set by k="),
        ("method=icluf method.n_iterations=many", "whole number"),
        ("method=icluf method.kernel._target_=nowhere.Kernel", "Cannot import nowhere.Kernel"),
        ("method=icluf evidence.tres=1", "Did you mean evidence.trees?"),
        ("method=iclf", "Choose from: auto, consensus"),
        ("method=icluf k=2,3", "add -m"),
        ("method=icluf k=1", "at least 2"),
        ("method=icluf k=500", "above the number of patients"),
        ("method=cox k=3", "has no subtypes"),
        ("method=icluf trainer=ddp", "run a sweep"),
        ("method=icluf trainer.precision=16", "is for method=learned"),
        ("-m method=learned trainer=ddp seed=0,1", "leave out trainer=ddp"),
        ("method=learned trainer.devices=2", "need trainer=ddp"),
        ("method=learned trainer=ddp trainer.devices=two", "Lightning refuses"),
        ("method=cox evidence.trees=0", "A risk model has no option evidence.trees"),
        ("hydra/launcher=joblib", "sweep (-m)"),
        ("hydra.run.dir=x", "out="),
        ("overwrite=no", "true or false"),
        ("data.n_patients=null", "whole number"),
        ("seed=x", "whole number"),
        ("--k 3", "without dashes"),
        ("icluf", "NAME=VALUE"),
        ("k=", "has no value"),
        ("data.omics=[mrna", "Close every bracket"),
        ("out=${nothing}", "Cannot resolve out"),
        ("data=folder", "needs data.path=DIR"),
        ("data=tcga", "needs data.cohort=NAME"),
        ("data.path=absent", "absent"),
        ("data.where=female", "data.where.COLUMN=VALUE"),
        ("data.omics=[protein]", "no omic named 'protein'"),
        ("task=predict", "needs model=PATH"),
        ("task=predict model=absent", "not a saved model"),
        ("task=predict model=m k=3", "task=predict has no option k"),
        ("task=evaluate", "needs labels=PATH"),
        ("task=benchmark method=icluf", "methods=[A,B]"),
        ("task=benchmark k=[two]", "auto, or labels"),
        ("task=benchmark cohorts=[acc]", "cohorts= names"),
        ("task=benchmark label_files=absent.tsv", "no file absent.tsv"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(cli, words, message):
    assert message in cli.error(*words.split())
    assert not list(Path().iterdir())


def test_trainer_gpu_is_refused_without_one(cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "finds no GPU" in cli.error("trainer=gpu")
