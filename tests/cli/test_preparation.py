"""A task reads its cohort once and prepares it once."""

import pytest

import stratify
from stratify.data.io import read
from stratify.data.prepare.preprocessor import Preprocessor

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def calls(monkeypatch):
    """Each reading of a folder, and each preparation with its number of patients."""
    seen = []

    def count(owner, name, describe):
        original = getattr(owner, name)

        def counted(*arguments, **options):
            seen.append(describe(*arguments))
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    count(read, "scan", lambda path: "read")
    count(Preprocessor, "fit_transform", lambda self, cohort: ("learn", len(cohort)))
    count(Preprocessor, "transform", lambda self, cohort: ("apply", len(cohort)))
    return seen


@pytest.mark.parametrize("method", ["icluf", "learned"])
def test_finding_subtypes(cli, folder, calls, method):
    cli(f"method={method}", "k=3", "method.compare=[]", f"data.path={folder}", "evidence.resamples=2")
    assert calls == ["read", ("learn", 90)]


def test_fitting_a_risk_model_adds_only_the_preparation_of_each_fold(cli, folder, calls):
    cli("method=cox", "evidence.folds=2", f"data.path={folder}")
    assert calls == ["read", ("learn", 90), *[("learn", 45), ("apply", 45)] * 2]


@pytest.mark.parametrize("model", [stratify.ICluF(3), stratify.CoxRisk()], ids=["subtypes", "risk"])
def test_predicting(cli, cohort, calls, model):
    model.fit(cohort.select(cohort.patients[:50])).save("model")
    cli.write_cohort(cohort.select(cohort.patients[50:]), "new")
    calls.clear()
    cli("task=predict", "model=model", "data.path=new", "out=out")
    assert calls == ["read", ("apply", 40)]
    assert {"logrank_p", "c_index"} & set(cli.metrics("out"))
