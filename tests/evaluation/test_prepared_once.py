"""The evidence takes a cohort that is already prepared, and otherwise prepares it once."""

from collections import Counter

import pandas as pd
import pytest
import torch

from stratify import CoxRisk, ICluF, InputError
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.evaluation.risk import evaluate_risk, validate_risk
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes

EVERYONE = make_cohort(140, 3, n_features=(40, 20))
COHORT, NEW = EVERYONE.select(EVERYONE.patients[:80]), EVERYONE.select(EVERYONE.patients[80:])
QUICK = EvidenceOptions(permutations=199, resamples=2, trees=0, omic_subsets=True)


@pytest.fixture
def calls(monkeypatch):
    """How often a preparation was fitted, and how often applied."""
    counts = Counter()

    def count(name):
        original = getattr(Preprocessor, name)

        def counted(*arguments, **options):
            counts[name] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(Preprocessor, name, counted)

    count("fit_transform")
    count("transform")
    return counts


@pytest.mark.parametrize(("model", "n_fits"), [(ICluF(3), 1), (ICluF(3, setting="original"), 2)])
def test_subtypes_are_evaluated_on_the_preparation_of_the_fit(model, n_fits, calls):
    prepared = model.prepare_training(COHORT)
    given = evaluate_subtypes(
        COHORT, model.fit(prepared).labels_, model=model, prepared=prepared, options=QUICK
    )
    assert calls == {"fit_transform": n_fits}
    plain = evaluate_subtypes(COHORT, model.labels_, model=model, options=QUICK)
    assert calls["transform"] == 1 and given.metrics() == plain.metrics() and given.notes == plain.notes


def test_another_tools_labels_take_a_preparation_in_any_order_if_it_has_their_patients(calls):
    prepared, labels = Preprocessor().fit_transform(COHORT), COHORT.clinical["label"]
    backwards = prepared.select(torch.arange(80).flip(0))
    given = evaluate_subtypes(COHORT, labels, prepared=backwards, options=QUICK)
    assert calls == {"fit_transform": 1}
    assert given.metrics() == evaluate_subtypes(COHORT, labels, options=QUICK).metrics()
    with pytest.raises(InputError, match="`prepared` lacks the patient"):
        evaluate_subtypes(COHORT, labels, prepared=prepared.select(torch.arange(70)))


def test_each_fold_is_prepared_once(calls):
    model = CoxRisk()
    given = evaluate_risk(model, model.prepare_training(COHORT), n_folds=3)
    assert calls == {"fit_transform": 1 + 3, "transform": 3}
    pd.testing.assert_frame_equal(given.patients, evaluate_risk(model, COHORT, n_folds=3).patients)


def test_a_new_cohort_is_prepared_once(calls):
    model = CoxRisk().fit(COHORT)
    prepared = model.prepare(NEW)
    assert validate_risk(model, prepared).metrics() == validate_risk(model, NEW).metrics()
    assert calls == {"fit_transform": 1, "transform": 2}
    assert validate_risk(model, prepared.select(torch.arange(40))).metrics()["n_scored"] == 40
