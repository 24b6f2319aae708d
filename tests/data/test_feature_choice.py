import numpy as np
import pandas as pd
import pytest

import stratify
from stratify import Cohort, InputError
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(60, 2, n_features=(80, 40))


def prepare(cohort, **options):
    return Preprocessor(**options).fit_transform(cohort)


def table(prepared, name):
    return pd.DataFrame(prepared.omics[name].numpy(), columns=prepared.features[name])


def test_top_is_chosen_after_normalisation_from_the_training_patients(cohort):
    chosen, seen = cohort.choose_features(top=10), []
    for patients in (cohort.patients[:20], cohort.patients[20:]):
        whole = table(prepare(cohort.select(patients)), "mrna")
        found = table(prepare(chosen.select(patients)), "mrna")
        assert set(found) == set(whole.var().nlargest(10).index)
        assert found.equals(whole[found.columns])
        seen.append(set(found))
    assert seen[0] != seen[1]


def test_ties_do_not_depend_on_the_order_of_features():
    calls = pd.DataFrame(np.eye(8), columns=list("hgfedcba"))
    for frame in (calls, calls.iloc[:, ::-1]):
        assert set(prepare(Cohort({"a": frame}).choose_features(top=2)).features["a"]) == {"a", "b"}


def test_a_list_leaves_the_omics_that_it_does_not_name(cohort):
    chosen = cohort.choose_features(["MRNA_1", "mrna_2", "lost"])
    assert "none of mirna" in chosen.notes[-1]
    assert "1 name: 'lost'" in chosen.notes[-1]
    summary = prepare(chosen, adjust=["sex"]).preprocessor.summary()
    assert summary["features kept"].tolist() == [2, 40]
    assert summary.loc["mrna", "dropped"] == "78 not listed"


@pytest.mark.parametrize(
    "content",
    [
        b"mrna_1\nmrna_2\n\nmrna_3",
        b"mrna_1, mrna_2,mrna_3",
        'gene\r\n"mrna_1"\r\nmrna_2\r\nmrna_3'.encode("utf-16"),
    ],
)
def test_a_file_and_top_by_omic(cohort, tmp_path, content):
    (tmp_path / "genes").write_bytes(content)
    features = prepare(cohort.choose_features({"MRNA": tmp_path / "genes"}, {"mrna": 2})).features
    assert set(features["mrna"]) < {"mrna_1", "mrna_2", "mrna_3"}
    assert [len(names) for names in features.values()] == [2, 40]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["TP53"]}, "matches no feature"),
        ({"features": {"mirna": ["mrna_1"]}}, "matches no feature"),
        ({"features": []}, "empty"),
        ({"features": "TP53"}, "no file TP53"),
        ({"features": 5}, "list of names"),
        ({"top": {"protein": 5}}, "no omic named"),
        ({"top": 0}, "at least 1"),
        ({"top": 0.5}, "whole number"),
    ],
)
def test_a_wrong_choice_is_refused(cohort, options, message):
    with pytest.raises(InputError, match=message):
        cohort.choose_features(**options)


def test_a_table_is_not_taken_for_a_list(cohort, tmp_path):
    (tmp_path / "genes.csv").write_text(",x\n1,mrna_1\n2,mrna_2\n")
    with pytest.raises(InputError, match="one feature name on each line"):
        cohort.choose_features(tmp_path / "genes.csv")


def test_a_saved_model_replays_the_choice(cohort, tmp_path):
    chosen = cohort.choose_features(top=12)
    trained = prepare(chosen, adjust=["sex"])
    stratify.ConcatenatedKMeans(2, adjust=["sex"]).fit(chosen).save(tmp_path / "model")
    model = stratify.load(tmp_path / "model")
    narrow = {name: frame[trained.features[name]] for name, frame in cohort.omics.items()}
    replayed = model.prepare(Cohort(narrow | {"mrna": cohort.omics["mrna"]}, cohort.clinical))
    assert all(values.equal(trained.omics[name]) for name, values in replayed.omics.items())
    assert not replayed.notes
    with pytest.raises(InputError, match="total over all 80 features"):
        model.prepare(Cohort(narrow, cohort.clinical))
    assert model.prepare(Cohort(narrow, cohort.clinical), standardize=True).omics["mrna"].shape == (60, 12)
