import math
import shlex
import sys
from pathlib import Path

import pytest
import yaml

from stratify.cli.jobs import sweep
from stratify.cli.output import write_json
from stratify.errors import InputError

pytest.importorskip("optuna")
pytestmark = pytest.mark.usefixtures("no_figures")

SEARCH = "-m", "hydra/sweeper=optuna"
ALPHA = "method=icluf", "method.alpha=tag(log,interval(0.01,100))"


@pytest.fixture
def fits(monkeypatch):
    """Stands in for a fit, with a score that peaks at alpha = 10. Returns the settings of those that ran."""

    class Fits(list):
        stop_after, fails = math.inf, staticmethod(lambda alpha: False)

    def run_task(run):
        alpha = run.settings.method.get("alpha", 1)
        if len(ran) >= ran.stop_after:
            raise KeyboardInterrupt
        ran.append(run.settings)
        if ran.fails(alpha):
            raise InputError("It diverged.")
        loss = math.log10(alpha / 10) ** 2
        metrics = {"n_patients": 9, "score": -loss, "score_name": "closeness", "held_out_loss": loss}
        with run.output(["metrics.json"]) as output:
            write_json(output.staged / "metrics.json", metrics)
            output.publish(run.parts)
        return metrics

    ran = Fits()
    monkeypatch.setattr(sweep, "run_task", run_task)
    return ran


def best(folder):
    return yaml.safe_load(Path(folder, "optimization_results.yaml").read_text())


def test_a_search_closes_in_on_the_peak_and_away_from_failures(cli, fits):
    fits.fails = lambda alpha: alpha < 0.5
    outcome = cli(*SEARCH, *ALPHA, "hydra.sweeper.n_trials=36", "out=out")
    summary = cli.table("out/summary.tsv")
    assert best("out")["best_params"]["method.alpha"] == pytest.approx(10, rel=0.3)
    assert best("out")["best_value"] == pytest.approx(summary["score"].max(), rel=1e-3)
    assert summary["score"][-12:].median() > -0.2  # at random, the median of the finished trials is -0.33
    failed = summary["status"] == "failed"
    assert failed[:10].any() and failed[-12:].mean() < 0.3  # at random, 0.42
    assert "It diverged." in outcome.out


def test_a_search_follows_its_seed_resumes_and_can_be_extended(cli, fits):
    words = *SEARCH, *ALPHA, "hydra.sweeper.sampler.n_startup_trials=2"

    def alphas(out, *more):
        cli(*words, f"out={out}", *more)
        return cli.table(f"{out}/summary.tsv")["method.alpha"].tolist()

    whole = alphas("whole", "hydra.sweeper.n_trials=8")
    assert alphas("other", "hydra.sweeper.n_trials=2", "seed=1") != whole[:2]
    assert alphas("same", "hydra.sweeper.n_trials=2", "seed=1", "hydra.sweeper.sampler.seed=0") == whole[:2]
    fits.clear()
    fits.stop_after = 3
    cli(*words, "out=parts", "hydra.sweeper.n_trials=6", status=130)
    fits.stop_after = math.inf
    assert alphas("parts", "hydra.sweeper.n_trials=6") == whole[:6]
    assert alphas("parts", "hydra.sweeper.n_trials=8") == whole
    assert [settings.method["alpha"] for settings in fits] == whole
    assert "earlier run" in cli.error(*words, "out=parts", "method.alpha=interval(1,2)")


def test_a_config_holds_a_search_in_the_spellings_of_hydras_plugin(cli, fits):
    config = """# @package _global_
defaults:
  - override /method: icluf
  - override /hydra/sweeper: optuna
  - override /hydra/sweeper/sampler: random
hydra:
  sweeper:
    n_trials: 12
    metric: held_out_loss
    params:
      method.alpha: interval(1, 30)
      method.n_iterations: int(interval(2, 4))
      k: range(2, 8, 2)
      data.omics: choice([mrna], [mrna, mirna])
      data.top: 1, 2
"""
    cli.write_config("configs/experiment/tune.yaml", config)
    cli("-m", "experiment=tune", "+hydra.sweeper.params.data.top='50,60'", "out=out")
    assert {run.k for run in fits} == {2, 4, 6}
    assert {run.method["n_iterations"] for run in fits} == {2, 3, 4}
    assert {len(run.data["omics"]) for run in fits} == {1, 2}
    assert {run.data["top"] for run in fits} == {50, 60}
    assert best("out")["best_value"] == pytest.approx(
        cli.table("out/summary.tsv")["held_out_loss"].min(), rel=1e-3
    )


def test_the_printed_command_repeats_the_best_trial_with_its_report(cli, folder):
    words = "method=cox", f"data.path={folder}", "evidence.folds=2", "data.top=3,30", "out=my search"
    outcome = cli(*SEARCH, *words, "hydra.sweeper.n_trials=6", "hydra.sweeper.n_jobs=6")
    summary, found = cli.table("my search/summary.tsv"), best("my search")
    assert len(summary) == 2 and not list(Path().rglob("report.html"))
    assert summary["score"].equals(summary["c_index"]) and found["metric"] == "c_index"
    assert found["command"] in outcome.out
    cli(*shlex.split(found["command"])[1:])
    assert cli.metrics("my search/best")["score"] == found["best_value"]
    assert Path("my search/best/report.html").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((*SEARCH, "seed=range(3)"), "cannot vary seed"),
        ((*SEARCH, "+s=1,2", "seed=${s}"), "cannot vary s:"),
        ((*SEARCH, "data.where.sex=male,female"), "cannot vary data.where.sex"),
        ((*SEARCH, "evidence.folds=2,3"), "cannot vary evidence.folds"),
        ((*SEARCH, "k=3"), "needs values to choose from"),
        ((*SEARCH, *ALPHA, "hydra.sweeper.n_trails=3"), "Did you mean hydra.sweeper.n_trials"),
        ((*SEARCH, *ALPHA, "hydra.sweeper.direction=minimize"), "higher held-out score is better"),
        ((*SEARCH, "method.alpha=tag(log,interval(0,1))"), "must start above 0"),
        ((*SEARCH, "method.alfa=1,2"), "Every trial failed"),
        ((*SEARCH, "method=kmeans", "k=2,3", "hydra.sweeper.n_jobs=1"), "no score to search on"),
        ((*SEARCH, *ALPHA, "hydra/sweeper/sampler=cmaes"), "Choose from: random, tpe"),
        ((*SEARCH, *ALPHA, "hydra.sweeper.params=3"), "lacks a name"),
        (("-m", *ALPHA), "Add -m hydra/sweeper=optuna"),
        (("hydra/sweeper=optuna", "k=2"), "Add -m"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(cli, folder, words, message):
    assert message in cli.error(f"data.path={folder}", *words)


def test_without_optuna_the_error_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "[optuna]" in cli.error(*SEARCH, *ALPHA)
    assert not list(Path().iterdir())
