"""A user's method: a module in the working directory, and a config with only `name` and `_target_`."""

import sys
from pathlib import Path

import pytest
import yaml

import stratify

pytestmark = pytest.mark.usefixtures("no_figures")

MODULE = '''
from typing import Literal

import torch

import stratify


class Slices(stratify.Subtyper):
    """Equal groups along the sum of the features."""

    def __init__(self, power: int = 1, anything=None, side: Literal["low", "high"] = "low",
                 scale: float | tuple[float, float] = 1.0, width: float = None, **options):
        super().__init__(**options)
        self.power, self.anything, self.side, self.scale, self.width = power, anything, side, scale, width

    def cluster(self, prepared, ks, generator):
        ranks = sum(values.pow(self.power).sum(1) for values in prepared.omics.values()).argsort().argsort()
        return stratify.Clustering({k: ranks * k // len(ranks) for k in ks})


class Bare(Slices):
    power = 1

    def __init__(self):
        pass


class Needy(Slices):
    def __init__(self, power, **options):
        super().__init__(power, **options)


class FirstFeature(stratify.RiskModel):
    def fit_risk(self, prepared, survival, generator):
        self.sign_ = 1.0

    def log_risk(self, prepared):
        return self.sign_ * prepared.omics["mrna"][:, 0].double()
'''


@pytest.fixture(autouse=True)
def own_methods(cli, empty_working_directory):
    Path("own_methods.py").write_text(MODULE)
    for name, kind in {"mine": "Slices", "bare": "Bare", "needy": "Needy", "risky": "FirstFeature"}.items():
        cli.write_config(f"configs/method/{name}.yaml", f"name: {name}\n_target_: own_methods.{kind}\n")
    yield
    sys.modules.pop("own_methods", None)


def test_it_is_fitted_repeated_and_applied(cli, folder):
    options = "method.power=3", "method.anything={a:[1,b]}", "method.side=high", "method.scale=2"
    cli(
        "method=mine",
        *options,
        "k=3",
        "seed=5",
        "data.adjust=age",
        f"data.path={folder}",
        "out=fit",
        *cli.quick,
    )
    model = stratify.load("fit/model", classes=[sys.modules["own_methods"].Slices])
    assert (model.power, model.anything, model.side, model.scale) == (3, {"a": [1, "b"]}, "high", 2)
    assert (model.n_clusters, model.random_state, list(model.adjust)) == (3, 5, ["age"])
    assert yaml.safe_load(Path("fit/config.yaml").read_text())["method"]["compare"] == [2, 3, 4, 5]

    cli("--config-path", "fit", "--config-name", "config", "out=again")
    assert cli.metrics("again") == cli.metrics("fit")

    words = "task=predict", "model=fit/model", f"data.path={folder}", "out=new", *cli.quick
    assert "Slices" in cli.error(*words)
    cli(*words, "classes=[own_methods.Slices]")
    assert (
        cli.table("new/subtypes.tsv")["subtype"].tolist()
        == model.predict(stratify.read_cohort(folder)).tolist()
    )


def test_a_risk_model_is_fitted_and_applied(cli, folder):
    cli("method=risky", f"data.path={folder}", "out=fit")
    cli(
        "task=predict",
        "model=fit/model",
        "classes=own_methods.FirstFeature",
        f"data.path={folder}",
        "out=new",
    )
    assert 0 < cli.metrics("fit")["c_index"] < 1 and cli.table("new/risk.tsv")["risk"].nunique() > 1


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_every_launchers_workers_find_it(cli, folder, launcher):
    words = "method=mine", "method.compare=[]", f"data.path={folder}", "out=out", *cli.quick
    cli("-m", f"hydra/launcher={launcher}", "k=2,3", *words)
    assert cli.table("out/summary.tsv")["subtypes"].tolist() == [2, 3]


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_it_is_benchmarked(cli, folder, launcher):
    methods = "methods=[mine,{method:mine,power:3},risky]"
    words = "task=benchmark", methods, "k=3", "splits=1", f"data.path={folder}", "out=out"
    cli(*words, f"hydra/launcher={launcher}")
    table = cli.table("out/benchmark.tsv", index_col="method")
    assert table["error"].isna().all()
    assert table["ari"].notna().to_dict() == {"mine": True, "mine power=3": True, "risky": False}


def test_it_may_lack_the_common_parameters(cli, folder):
    cli("method=bare", "trainer=cpu", f"data.path={folder}", "out=out", *cli.quick)
    assert cli.table("out/subtypes.tsv")["subtype"].nunique() == cli.metrics("out")["k"] > 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("method=bare k=3", "cannot take k=3, because its class has no parameter n_clusters"),
        ("method=bare seed=1", "no parameter random_state"),
        ("method=bare data.adjust=age", "no parameter adjust"),
        ("method=bare method.compare=[2]", "method=bare has no option method.compare"),
        ("method=needy", "method=needy needs method.power="),
        ("method=mine method.powr=2", "Did you mean method.power?"),
        ("method=mine method.power=0.5", "whole number"),
    ],
)
def test_what_it_cannot_take_is_refused(cli, words, message):
    assert message in cli.error(*words.split())
    assert not Path("results").exists()


def test_a_class_that_would_take_the_gpu_refuses_trainer_cpu(cli, monkeypatch):
    monkeypatch.setattr("stratify.devices._try_gpu", lambda *_: [])
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    assert "no parameter device" in cli.error("method=bare", "trainer=cpu")
