import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

import stratify
from stratify import SCFA, InputError, read_cohort
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.functional.correlation import standardize_rows
from stratify.methods import factors
from stratify.methods.subtyping.clustering import ValuesOfK


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(100, 3, n_features=(120, 60, 40), missing=0.2)


@pytest.fixture(scope="module")
def model(cohort):
    return SCFA(3, compare=(2, 4, 7)).fit(cohort)


def test_planted_subtypes_are_found_despite_missing_omics(cohort, model):
    assert not cohort.presence.all(axis=None)
    assert adjusted_rand_score(cohort.clinical["label"], model.labels_) > 0.9


def test_every_k_is_honoured_and_independent_of_the_others(cohort, model):
    assert model.labels_by_k_.nunique().to_dict() == {2: 2, 3: 3, 4: 4, 7: 7}
    assert SCFA(4).fit(cohort).labels_.tolist() == model.labels_by_k_[4].tolist()


def test_max_k_bounds_the_chosen_k(cohort):
    assert 2 <= SCFA(max_k=2).fit(cohort).n_clusters_ <= 3


def test_predict_returns_the_fit_alone_in_a_batch_and_after_loading(cohort, model, tmp_path):
    table = model.predict_table(cohort)
    assert table["subtype"].equals(model.labels_)
    alone = pd.concat(model.predict_table(cohort.select([patient])) for patient in cohort.patients[:8])
    pd.testing.assert_frame_equal(alone, table[:8])
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(stratify.load(tmp_path / "model").predict_table(cohort), table)


def test_new_patients_get_their_planted_subtype(cohort):
    new = cohort.select(cohort.patients[70:])
    predicted = SCFA(3).fit(cohort.select(cohort.patients[:70])).predict(new)
    assert adjusted_rand_score(new.clinical["label"], predicted) > 0.85


def test_resamples_of_a_chosen_k_repeat_the_procedure(cohort):
    model = SCFA().fit(cohort)
    again = model.recluster(model.prepare(cohort), [model.n_clusters_], seed=0)[0]
    assert adjusted_rand_score(model.labels_, again) > 0.9


def test_identical_and_constant_patients_share_a_subtype():
    rng = np.random.default_rng(0)
    profiles, which = rng.random((15, 20)) < 0.3, rng.integers(15, size=80)
    profiles[0] = False
    model = SCFA(4).fit({"mutation": profiles[which].astype(float)})
    assert (model.labels_.groupby(which).nunique() == 1).all()
    assert any(f"with no one, in {(which == 0).sum()} patients" in note for note in model.notes_)


def test_an_omic_too_narrow_to_correlate_is_reported(cohort):
    first = next(iter(cohort.omics.values()))
    model = SCFA(3).fit({"wide": first[5:], "narrow": first.iloc[:, :2]})
    assert any(note.startswith("narrow: left out") for note in model.notes_)
    assert (model.confidence_[first.index[:5]] < 0.4).all()
    with pytest.raises(InputError, match="3 or more features"):
        SCFA(3).fit({"narrow": first.iloc[:, :2]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor_counts": [100]}, "more than 100 patients"),
        ({"factor_counts": 5}, "must be a list"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"max_k": 1}, "max_k"),
        ({"setting": "paper"}, "'default' or 'original'"),
    ],
)
def test_bad_settings_are_named(cohort, options, message):
    with pytest.raises(InputError, match=message):
        SCFA(**options).fit(cohort)


def test_noise_on_the_principal_axes_matches_noise_on_every_value(generator):
    profiles = torch.rand(20, 3, generator=generator) @ torch.rand(3, 400, generator=generator) / 4
    profiles += torch.rand(20, 400, generator=generator) / 4
    literal = standardize_rows(
        profiles * (1 + factors.NOISE * torch.randn(300, 20, 400, generator=generator))
    )
    drawn = factors._perturbed_roots(profiles, 20, 300, generator)
    expected, found = ((roots @ roots.mT)[:, ~torch.eye(20, dtype=torch.bool)] for roots in (literal, drawn))
    standard_errors = (found.mean(0) - expected.mean(0)) / ((found.var(0) + expected.var(0)) / 300).sqrt()
    assert standard_errors.square().mean() < 1.5
    assert 0.85 < found.std(0).mean() / expected.std(0).mean() < 1.15


def test_low_rank_factors_match_dense_ones(monkeypatch):
    prepared = Preprocessor().fit_transform(make_cohort(150, 4, n_features=(300,)))

    def fitted_correlations():
        loadings = factors.fit_factors(prepared, [4, 4, 4], torch.Generator().manual_seed(0))[1].loadings
        return (loadings @ loadings.mT).mean(0)

    dense = fitted_correlations()
    monkeypatch.setattr(factors, "MAX_DENSE_PATIENTS", 100)
    assert 0 < (fitted_correlations() - dense).abs().max() < 0.01


def test_tensors_follow_the_input_device(cohort, monkeypatch):
    monkeypatch.setattr(factors, "MAX_DENSE_PATIENTS", 50)
    prepared = SCFA(device="cpu").fit(cohort).prepare(cohort)
    expected = SCFA().cluster(prepared, ValuesOfK(None, range(2, 6), [2]), torch.Generator().manual_seed(0))
    with torch.device("meta"):
        found = SCFA().cluster(prepared, ValuesOfK(None, range(2, 6), [2]), torch.Generator().manual_seed(0))
        labels, _ = found.assigner(list(prepared.omics.values()), prepared.present)
    assert torch.equal(expected.labels[expected.k], labels)


FIRST_FIT = """
import os, random, sys, warnings
import torch
from stratify import SCFA
from stratify.data.synthetic import make_cohort

def state():
    return list(warnings.filters), dict(os.environ), random.getstate(), torch.get_rng_state().tolist()

cohort, before = make_cohort(30, n_features=(5200,)), state()
assert "pytorch_lightning" not in sys.modules
SCFA(2).fit(cohort)
assert "pytorch_lightning" in sys.modules and state() == before
"""


def test_the_fit_that_imports_lightning_is_silent_and_leaves_no_trace():
    run = subprocess.run([sys.executable, "-c", FIRST_FIT], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


def test_subtypes_agree_with_the_r_package(shared):
    scores = []
    for name in ("acc", "meso", "uvm", "laml"):
        cohort = read_cohort(shared / "cohorts" / name)
        expected = pd.read_table(shared / "reference" / f"{name}_labels.tsv", index_col=0)["scfa_auto"]
        for seed in range(3):
            scores.append(
                adjusted_rand_score(expected[cohort.patients], SCFA(random_state=seed).fit(cohort).labels_)
            )
    assert np.mean(scores) >= 0.7


def test_mutation_subtypes_follow_the_class_rather_than_the_count(shared):
    cohort = read_cohort(shared / "cohorts/amlsg")
    labels, counts = SCFA().fit(cohort).labels_, cohort.omics["mutation"].sum(axis=1)
    classes = cohort.clinical["label"].dropna()
    by_class, by_count = (adjusted_rand_score(other, labels[other.index]) for other in (classes, counts))
    assert by_class > by_count + 0.05
