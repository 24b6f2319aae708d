"""Each script of accuracy figures runs, here on one small generated cohort."""

import runpy
from pathlib import Path

import pytest

from stratify.data.synthetic import make_cohort

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(100, 2, n_features=(30, 20), separation=2)


def script(name):
    return runpy.run_path(str(SCRIPTS / f"{name}_accuracy.py"))


def test_every_risk_gets_a_c_index(cohort):
    risk = script("risk")
    train, test = cohort.select(cohort.patients[:70]), cohort.select(cohort.patients[70:])
    scores = {name: risk["c_index"](values, test) for name, values in risk["risks"](train, test, ["cox"], 0)}
    assert list(scores) == ["CoxRisk, omics", "CoxRisk, omics and clinical", "Cox, clinical"]
    assert all(0 < score < 1 for score in scores.values())


def test_gains_are_paired_by_split():
    splits = [("a", 0.5, 0.6), ("a", 0.7, 0.8), ("b", 0.6, 0.8), ("b", 0.5, 0.9)]
    table = script("risk")["gains"]((name, {"none": base, "prior": score}) for name, base, score in splits)
    assert table["prior"].tolist() == pytest.approx([0.7, 0.85, 0.775, 0.2, 0.1, 0.05])


def test_subtypes_are_scored_against_the_labels(cohort):
    subtype, learned = script("subtype"), script("learned")
    model = learned["ICluF"](subtype["known_k"](cohort))
    assert learned["aris"](cohort, {"icluf": model}) == {"icluf": subtype["ari"](cohort, model.labels_)}


def test_the_classifier_is_scored_on_held_out_patients(cohort):
    classifier = script("classifier")
    accuracy, error = classifier["out_of_fold"](cohort, cohort.clinical["label"], 5)
    assert accuracy > 0.9 and error < 0.1
    assert classifier["agreement"](cohort, classifier["stratify"].ICluF, 1) > 0.9
