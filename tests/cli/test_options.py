import re
import subprocess
import sys
from pathlib import Path

import pytest

import stratify.cli
from stratify.cli.estimators import build_estimator
from stratify.cli.settings.configs import GROUPS, Configs
from stratify.cli.settings.options import parse_word
from stratify.cli.settings.schema import read_settings, resolve
from stratify.cli.settings.session import SHIPPED
from stratify.cli.tasks.benchmark import plan_jobs
from stratify.methods.estimator import Estimator


def group_choices(group):
    return sorted(path.stem for path in (SHIPPED / group).glob("*.yaml"))


def settings_of(*words):
    options = [option for word in words for option in parse_word(word, sweep=False)]
    return read_settings(resolve(Configs().compose(options)))


@pytest.mark.parametrize("method", group_choices("method"))
def test_every_method_config_builds_its_estimator(method):
    settings = settings_of(f"method={method}", "seed=7", "data.adjust=batch")
    model = build_estimator(settings.as_config(), "cpu", for_report=True)
    assert isinstance(model, Estimator)
    assert (settings.method["name"], model.random_state, model.adjust) == (method, 7, ["batch"])


@pytest.mark.parametrize("data", group_choices("data"))
def test_every_data_config_fits_its_loader(cli, data):
    assert settings_of(f"data={data}").data["name"] == data
    assert f"data={data} has no option data.colour" in cli.error(f"data={data}", "data.colour=red")


@pytest.mark.parametrize("trainer", group_choices("trainer"))
def test_every_trainer_config_reaches_the_learned_method(trainer):
    settings = settings_of("method=learned", f"trainer={trainer}", "trainer.precision=bf16-mixed")
    given = build_estimator(settings.as_config(), "cpu").trainer
    assert given["precision"] == "bf16-mixed"
    assert given.get("strategy") == ("ddp" if trainer == "ddp" else None)


@pytest.mark.parametrize("task", group_choices("task"))
def test_every_task_config_names_itself_and_has_a_type_for_each_option(task):
    settings = settings_of(f"task={task}")
    assert settings.task == task
    assert set(settings.extra) == (
        {"method", "k", "seed", "evidence", "names", "patients", "report", "classes", "logger", "callbacks"}
        if task == "inspect"
        else set()
    )


@pytest.mark.parametrize(
    ("experiment", "n_cells"),
    [("icluf_brca", 4), ("icluf_paper", 30 * 4 * 4), ("scfa_paper", 30 * 4), ("scfa_risk_paper", 30 * 20)],
)
def test_every_experiment_config_plans_its_cells(experiment, n_cells):
    assert len(group_choices("experiment")) == 5
    jobs = plan_jobs(settings_of(f"experiment={experiment}"), Configs()).jobs
    assert len({key for job in jobs.values() for key in job.cells}) == n_cells


def test_values_take_the_types_of_their_options():
    words = (
        "overwrite=no",
        "data.omics=mrna",
        "data.adjust=[1,b]",
        "data.separation=2",
        "data.proportions=null",
    )
    settings = settings_of("task=evaluate", "column=3", *words)
    assert settings.overwrite is False and settings.column == "3"
    assert (settings.data["omics"], settings.data["adjust"]) == (["mrna"], ["1", "b"])
    assert repr(settings.data["separation"]) == "2.0"


def test_a_new_task_is_a_module_and_a_config(cli, monkeypatch):
    Path("count.py").write_text(
        "from dataclasses import dataclass\n"
        "from stratify.cli.cohorts import read_data\n"
        "from stratify.cli.settings.schema import Settings\n"
        "@dataclass(kw_only=True)\n"
        "class TaskSettings(Settings):\n"
        "    times: int\n"
        "def run_task(run):\n"
        "    run.terminal.print(str(run.settings.times * len(read_data(run))))\n"
        "    return {}\n"
    )
    cli.write_config("configs/task/count.yaml", "# @package _global_\ntask: count\ntimes: 1\n")
    assert "no such task" in cli.error("task=count")
    Path("tasks").mkdir()
    Path("count.py").rename("tasks/count.py")
    monkeypatch.setattr(
        stratify.cli.tasks, "__path__", [*stratify.cli.tasks.__path__, str(Path("tasks").resolve())]
    )
    assert cli("task=count", "times=2", "data.n_patients=30").out == "60\n"
    assert "whole number" in cli.error("task=count", "times=twice")


def test_help_names_every_config_and_loads_nothing_heavy():
    code = (
        "import sys; from stratify.cli.main import main\n"
        "try: main(['--help'])\n"
        "finally: assert not {'torch', 'pandas', 'matplotlib', 'numpy'} & set(sys.modules)"
    )
    page = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {choice for group in GROUPS for choice in group_choices(group)} <= set(re.findall(r"\w+", page))


def test_printing_the_composed_settings_loads_nothing_heavy():
    code = (
        "import sys; from stratify.cli.main import main; main(['--cfg', 'job'])\n"
        "assert not {'torch', 'pandas'} & set(sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "task: fit" in run.stdout


def test_the_script_is_the_command():
    script = Path(stratify.cli.__file__).parents[2] / "scripts" / "run.py"
    run = subprocess.run([sys.executable, script, "method=nope"], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.startswith("Error: There is no method=nope.") and run.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "path", ["a b", "a,b", "a (1)", "é[x]", "1e5", "007", "null", "a=b", "it's", "a:b", "a\\"]
)
def test_paths_are_taken_as_typed(cli, path):
    settings = cli.config(f"out={path}", f"data.path={path}")
    assert (settings["out"], settings["data"]["path"], settings["data"]["name"]) == (path, path, "folder")


def test_names_of_columns_and_omics_need_no_plus(cli):
    words = "data.where.Tumor Stage=[Stage I,Stage II]", "data.where.OS.flag=é (x)", "+data.kinds.mrna=counts"
    data = cli.config("data=folder", *words)["data"]
    assert data["where"] == {"Tumor Stage": ["Stage I", "Stage II"], "OS.flag": "é (x)"}
    assert data["kinds"] == {"mrna": "counts"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sead=1", "no option sead. Did you mean seed?"),
        ("+data.typo=1", "data=demo has no option data.typo"),
        ("+seed=1", "already at 'seed'"),
        ("~sead", "'sead' does not exist"),
        ("~seed", "task=fit needs seed="),
        ("~data.where.sex", "not set"),
        ("~data", "needs"),
        ("method.é=1", "no option method.é"),
        ("method=[snf,nemo]", "There is no method=[snf,nemo]"),
        ("data.n_patient=9", "Did you mean data.n_patients?"),
        ("data=folder data.kinds=counts", "data.kinds.OMIC=KIND"),
        ("method=icluf method.alpha=wide", "write a number"),
        ("method=icluf method.compare=[2,x]", "each item is a whole number"),
        ("method._target_=pathlib.Path", "subclass of stratify.Subtyper"),
        ("method=cox evidence.folds=many", "whole number"),
        ("-m seed=range(0)", "no values"),
        ("-m task=fit,benchmark", "cannot be a job"),
        ("--resolve", "goes with --cfg job"),
        ("--config-dir absent", "not a folder"),
        ("--config-path . --config-name config", "no config.yaml"),
        ("task=benchmark seed=[-1]", "whole numbers from 0"),
        ("task=benchmark splits=0", "from 1"),
        ("task=benchmark label_names=x", "label_names.TOOL=NAME"),
        ("task=benchmark methods=[{method:icluf,alpah:1}]", "Did you mean method.alpha?"),
        ("omics=[mrna]", "Did you mean data.omics?"),
        ("data=brca data.path=x", "data=brca has no option data.path"),
        ("method=icluf method.alpah=1", "Did you mean method.alpha?"),
        ("method=icluf method.n_clusters=3", "set by k="),
        ("method=icluf method.n_iterations=many", "whole number"),
        ("method=icluf method.kernel._target_=nowhere.Kernel", "Cannot import nowhere.Kernel"),
        ("method=icluf evidence.tres=1", "Did you mean evidence.trees?"),
        ("method=iclf", "Choose from: auto, classifier"),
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
        ("overwrite=maybe", "true or false"),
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
        ("task=benchmark k=[two]", "labels or all_labels"),
        ("task=benchmark cohorts=[acc]", "cohorts= names"),
        ("task=benchmark label_files=absent.tsv", "no file absent.tsv"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(cli, words, message):
    assert message in cli.error(*words.split())
    assert not list(Path().iterdir())


def test_trainer_gpu_is_refused_without_one(cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    assert "finds no GPU" in cli.error("trainer=gpu")
