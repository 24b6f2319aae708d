from pathlib import Path

import pytest

import stratify
from stratify.cli.inputs import fingerprint
from stratify.data.prepare.preprocessor import Preprocessor

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def genes():
    Path("genes (é).txt").write_text("mrna_1\nmrna_2\nmrna_3\n")
    return "genes (é).txt"


@pytest.fixture
def widths(monkeypatch):
    """The number of features in each omic, for every preparation that is learned."""
    seen, original = [], Preprocessor.fit_transform

    def fit_transform(self, cohort):
        prepared = original(self, cohort)
        seen.append(tuple(len(names) for names in prepared.features.values()))
        return prepared

    monkeypatch.setattr(Preprocessor, "fit_transform", fit_transform)
    return seen


def test_inspect_shows_the_choice(cli, folder, genes):
    out = cli("task=inspect", f"data.path={folder}", f"data.features={genes}", "data.top.mirna=5").out
    assert "77 not listed" in out
    assert "35 less variable" in out
    assert "498 not listed" in cli("task=inspect", "data.features=[mrna_1,mrna_2]").out


def test_evidence_and_prediction_use_the_chosen_features(cli, folder, genes, widths):
    data = f"data.path={folder}"
    cli("k=3", data, f"data.features.mrna={genes}", "data.top=9", "evidence.resamples=2", "out=out")
    assert set(widths) == {(9, 3)}  # mirna, mrna
    kept = {name for names in stratify.load("out/model").preprocessor_.features.values() for name in names}
    assert set(cli.table("out/tables/markers.tsv")["feature"]) <= kept
    assert "31 less variable" in Path("out/report.html").read_text()
    cli("task=predict", "model=out/model", data, *cli.quick, "out=new")
    assert "Leave out" in cli.error("task=predict", "model=out/model", data, "data.top=5")


def test_each_fold_chooses_its_own(cli, folder, widths):
    cli("method=cox", "evidence.folds=2", f"data.path={folder}", "data.top=7")
    assert widths == [(7, 7)] * 3


def test_a_sweep_over_top(cli, folder, widths):
    cli("-m", "method=kmeans", "k=3", f"data.path={folder}", "data.top=5,8", *cli.quick)
    assert set(widths) == {(5, 5), (8, 8)}


def test_a_benchmark_uses_the_choice(cli, folder, widths):
    cli("task=benchmark", "methods=[kmeans]", "k=3", f"data.path={folder}", "data.top=6")
    assert {width for found in widths for width in found} == {6}


@pytest.mark.parametrize("option", ["data.features", "data.features.mrna"])
def test_finished_work_depends_on_the_file(cli, genes, option):
    config = cli.config(f"{option}={genes}")
    before = fingerprint(config)
    Path(genes).write_text("mrna_4\n")
    assert fingerprint(config) != before
