"""A large cohort is clustered on landmarks, and must lose neither a rare subtype nor weak ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

import stratify
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.methods.subtyping.landmarks import landmark_rows

SIZE = 400


def with_rare_subtype(missing=0.0):
    """A random 400 of these 6,000 patients hold two of the rare subtype's 30."""
    shares = [0.5, 0.495, 0.005]
    return make_cohort(6000, 3, n_features=(200, 100), proportions=shares, separation=1.5, missing=missing)


@pytest.fixture(autouse=True)
def few_landmarks(monkeypatch):
    monkeypatch.setattr(stratify.Subtyper, "max_landmarks", SIZE)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_a_rare_subtype_is_found(missing):
    cohort = with_rare_subtype(missing)
    labels = stratify.ICluF(3).fit_predict(cohort)
    is_rare = cohort.clinical["label"] == "type 3"
    assert (labels[is_rare] == 3).mean() > 0.9 and is_rare[labels == 3].mean() > 0.9


def test_noisy_samples_do_not_crowd_out_a_rare_subtype(generator):
    cohort = with_rare_subtype()
    prepared = Preprocessor().fit_transform(cohort)
    noise = 2 * torch.rand(6000, 1, generator=generator)
    omics = {
        name: x + noise * x.std(0) * torch.randn(x.shape, generator=generator)
        for name, x in prepared.omics.items()
    }
    rows = landmark_rows(replace(prepared, omics=omics), SIZE, generator)
    assert len(rows.unique()) == SIZE
    assert (cohort.clinical["label"].iloc[rows] == "type 3").sum() >= 10


def test_weak_subtypes_are_found_as_well_as_by_a_dense_fit(monkeypatch):
    cohort = make_cohort(1200, 3, n_features=(400, 400), separation=0.35)
    found = stratify.ICluF(3).fit_predict(cohort)
    monkeypatch.setattr(stratify.Subtyper, "max_landmarks", 1200)
    dense = stratify.ICluF(3).fit_predict(cohort)
    ours, theirs = (adjusted_rand_score(cohort.clinical["label"], labels) for labels in (found, dense))
    assert 0.5 < theirs < 0.99 and ours > theirs - 0.03


def test_subtypes_that_are_not_round_keep_their_borders():
    points, rings = make_circles(3000, noise=0.04, factor=0.4, random_state=0)
    points = np.column_stack([points, -points])  # which leaves each patient's mean at 0
    assert adjusted_rand_score(rings, stratify.ICluF(2).fit_predict({"x": pd.DataFrame(points)})) > 0.99


def test_identical_patients_stay_together_in_any_order():
    calls = pd.DataFrame((np.random.default_rng(0).random((1500, 12)) < 0.12).astype(float))
    labels, shuffled = (
        stratify.ICluF(5).fit_predict({"mutations": table})
        for table in (calls, calls.sample(frac=1, random_state=0))
    )
    assert labels.groupby([calls[column].to_numpy() for column in calls]).nunique().max() == 1
    assert labels.equals(shuffled[labels.index])


def test_a_small_real_subtype_does_not_eat_into_a_large_one(shared, monkeypatch):
    cohort = stratify.read_cohort(shared / "cohorts/kidney")
    monkeypatch.setattr(stratify.Stratifier, "max_landmarks", 600)
    assert adjusted_rand_score(cohort.clinical["label"], stratify.Stratifier(3).fit_predict(cohort)) > 0.8
