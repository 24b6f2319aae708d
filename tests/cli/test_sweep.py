import shutil
from pathlib import Path

import pytest

from stratify.cli.jobs import sweep
from stratify.cli.settings import configs
from stratify.cli.settings.options import parse_word
from stratify.data.datasets import BRCA_CAVEAT
from stratify.data.synthetic import make_cohort

pytestmark = pytest.mark.usefixtures("no_figures")


def test_each_job_has_a_folder_and_a_failure_stops_nothing(cli, folder):
    words = "-m", "method=snf", f"data.path={folder}", "out=out", *cli.quick
    assert "1 of 3 jobs failed. The first was k-100: K = 100" in cli.error(*words, "k=2,100,3")
    summary = cli.table("out/summary.tsv")
    assert summary[["k", "status"]].to_numpy().tolist() == [[2, "done"], [100, "failed"], [3, "done"]]
    assert summary["ari"][2] == cli.metrics("out/k-3")["ari"]
    assert {path.name for path in Path("out").glob("[!.]*")} == {"k-2", "k-3", "summary.tsv"}

    written = Path("out/k-2/metrics.json").stat().st_mtime_ns
    assert "Keeping 2 of 3 jobs" in cli(*words, "k=2,3,4").err
    assert Path("out/k-2/metrics.json").stat().st_mtime_ns == written
    assert cli.table("out/summary.tsv")["subtypes"].tolist() == [2, 3, 4]
    assert "earlier run" in cli.error(*words, "k=2,3,4", "seed=1")


def test_a_mistyped_value_stops_the_sweep_before_any_job(cli):
    assert "no method=snff" in cli.error("-m", "method=snf,snff")
    assert not list(Path().iterdir())


def test_a_sweep_over_cohorts_compares_their_top_features(cli):
    for name in ("a/data", "b/data"):
        cli.write_cohort(make_cohort(40, 2, n_features=(300,), separation=2), name)
    cli("-m", "method=kmeans", "k=2", "data.path=a/data,b/data", "out=out", *cli.quick, "evidence.trees=20")
    (row,) = cli.table("out/feature_overlap.tsv").itertuples()
    assert (row.first, row.second, row.jaccard) == ("path-data", "path-data_1", 1)


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_launcher_gives_the_results_of_single_runs(cli, folder, tmp_path, launcher):
    words = "method=icluf", f"data.path={folder}", "seed=3", *cli.quick
    cli("-m", f"hydra/launcher={launcher}", *words, "k=2,4", f"out={tmp_path / 'my sweep'}")
    for k in (2, 4):
        cli(*words, f"k={k}", f"out=single{k}")
        assert cli.table(f"my sweep/k-{k}/subtypes.tsv").equals(cli.table(f"single{k}/subtypes.tsv"))
        assert cli.metrics(f"my sweep/k-{k}") == cli.metrics(f"single{k}")
    assert {path.name for path in Path("my sweep").glob("[!.]*")} == {"k-2", "k-4", "summary.tsv"}


def test_a_cohorts_caveat_stands_beside_its_ari_in_sweeps_and_benchmarks(cli, monkeypatch):
    cohort = make_cohort(40, 2, n_features=(30,))
    cohort.notes.append(BRCA_CAVEAT)
    monkeypatch.setattr("stratify.data.datasets.load_brca", lambda: cohort)
    assert BRCA_CAVEAT in cli("-m", "method=kmeans", "data=brca", "k=2", "out=a", *cli.quick).out
    assert BRCA_CAVEAT in cli("task=benchmark", "methods=kmeans", "data=brca", "k=2", "out=b").out
    for path in ("a/summary.tsv", "b/benchmark.tsv"):
        assert cli.table(path)["caveat"].tolist() == [BRCA_CAVEAT]


def test_an_interrupted_sweep_keeps_the_jobs_whose_folders_are_there(cli, folder, monkeypatch):
    ks, stop_at, run_task = [], [4], sweep.run_task

    def counted(run):
        if run.settings.k in stop_at:
            raise KeyboardInterrupt
        ks.append(run.settings.k)
        return run_task(run)

    monkeypatch.setattr(sweep, "run_task", counted)
    words = (
        "-m",
        "method=kmeans",
        "method.compare=[]",
        f"data.path={folder}",
        "k=2,3,4",
        "out=out",
        *cli.quick,
    )
    cli(*words, status=130)
    shutil.rmtree("out/k-2")
    stop_at.clear()
    assert "Keeping 1 of 3 jobs" in cli(*words).err
    assert ks == [2, 3, 2, 4]
    assert cli.table("out/summary.tsv")["subtypes"].tolist() == [2, 3, 4]


def test_the_jobs_of_a_sweep_share_one_composition_and_keep_their_own_values(monkeypatch):
    calls, compose = [], configs.compose_config
    monkeypatch.setattr(configs, "compose_config", lambda *a, **k: calls.append(a) or compose(*a, **k))
    words = "+tag=a", "seed=range(10)", "data.n_features.0=7,8", "data.where.sex=male,female"
    jobs = sweep.Sweep([parse_word(word, sweep=True) for word in words], configs.Configs()).jobs
    assert len(calls) == 2
    values = [
        (c["seed"], c["data"]["n_features"], c["data"]["where"]) for c in (j.config for j in jobs.values())
    ]
    assert values == [
        (seed, [n, 120, 300], {"sex": sex})
        for seed in range(10)
        for n in (7, 8)
        for sex in ("male", "female")
    ]
