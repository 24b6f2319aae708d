"""The user's own names for the subtypes, from Python and from the command line."""

from pathlib import Path

import pandas as pd
import pytest

import stratify
from stratify.errors import InputError
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes
from stratify.methods.subtyping.names import new_names

pytestmark = pytest.mark.usefixtures("no_figures")
NAMES = ["Zeta", "Alpha", "Mu"]  # not in alphabetical order
QUICK = EvidenceOptions(permutations=99, resamples=2)


def test_naming_changes_only_the_names(cohort, tmp_path):
    model = stratify.ICluF(3, compare=(2,)).fit(cohort)
    numbers, numbered = (
        model.predict(cohort),
        evaluate_subtypes(cohort, model.labels_, model=model, options=QUICK),
    )
    named = evaluate_subtypes(cohort, model.labels_, model=model, names=NAMES, options=QUICK)
    assert list(model.subtypes_) == [1, 2, 3] == sorted(model.labels_by_k_[3].unique())
    assert list(named.tables()) == list(numbered.tables())
    for name, table in named.tables().items():
        numeric = [t.reset_index().select_dtypes("float") for t in (table, numbered.tables()[name])]
        pd.testing.assert_frame_equal(numeric[0].set_axis(numeric[1].columns, axis=1), numeric[1], obj=name)
        if "subtype" in (flat := table.reset_index()):
            assert set(flat["subtype"]) <= set(NAMES), name
    assert list(named.metrics()["subtype_sizes"]) == NAMES == list(named.tables()["cards"].index)

    model.rename({2: "Beta"}).rename({"1": "Zeta", "Beta": "Alpha", 3: "Mu"}).save(tmp_path / "model")
    loaded = stratify.load(tmp_path / "model")
    assert (
        loaded.predict(cohort).tolist() == [NAMES[number - 1] for number in numbers] == model.labels_.tolist()
    )
    assert list(loaded.predict_proba(cohort)) == NAMES == list(loaded.predict(cohort).cat.categories)
    assert set(model.fit(cohort).labels_) == {1, 2, 3}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a"], "1 name for the 2 subtypes"),
        ("ab", "1 name for the 2 subtypes"),
        ({3: "a"}, "no subtype '3'"),
        (["a", " a"], "several subtypes would be 'a'"),
        ({1: "2"}, "several subtypes would be '2'"),
        (["a", None], "'2' needs some text"),
    ],
)
def test_unusable_names_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        new_names([1, 2], names)


def test_each_task_takes_names(cli, folder):
    data = f"data.path={folder}", *cli.quick
    cli("method=kmeans", "k=3", "names=[Zeta,Alpha,Mu]", "out=fit", "pdf=true", *data)
    fitted = cli.table("fit/subtypes.tsv")["subtype"]
    assert set(fitted) == set(NAMES) and Path("fit/figures/kaplan_meier.pdf").exists()

    cli("task=predict", "model=fit/model", "names.Mu=Basal like", "out=new", *data)
    assert cli.table("new/subtypes.tsv")["subtype"].equals(fitted.replace("Mu", "Basal like"))
    assert list(stratify.load("new/model").subtypes_) == ["Zeta", "Alpha", "Basal like"]
    assert list(cli.metrics("new")["replication"]) == list(cli.metrics("new")["subtype_sizes"])

    cli("task=evaluate", "labels=fit/subtypes.tsv", "names={Zeta:Z}", "out=other", *data)
    assert list(cli.metrics("other")["subtype_sizes"]) == ["Alpha", "Mu", "Z"]
    assert "2 names for the 3 subtypes" in cli.error("k=3", "names=[a,b]", "data.path=nowhere")
    assert "Leave names out" in cli.error("method=cox", "names=[a,b]", *data[:1])


def test_the_terminal_denies_a_gap_only_where_one_was_sought(cli, cohort, folder):
    for n_second, is_tested in ((1, False), (45, True)):
        labels = pd.Series(["b"] * n_second + ["a"] * (90 - n_second), cohort.patients, name="subtype")
        labels.rename_axis("patient").to_csv("labels.csv")
        run = cli(
            "task=evaluate", "labels=labels.csv", f"data.path={folder}", f"out={n_second}_b", *cli.quick
        )
        assert ("No clear gap" in run.out + run.err) == is_tested
