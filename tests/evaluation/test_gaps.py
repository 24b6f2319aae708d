"""Separate groups are told from slices of a gradient."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans

from stratify import Cohort, ICluF
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.evaluation.analyses.subtyping.gaps import Gaps
from stratify.evaluation.blocks import Caution
from stratify.evaluation.statistics.gaps import _sparsest_stretch
from stratify.methods.subtyping.space import Space

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "evidence_accuracy.py"))
GRADIENTS = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "gradients.py"))["GRADIENTS"]


def gaps(omics, labels):
    """`labels` may be a number of k-means clusters."""
    prepared = Preprocessor().fit_transform(omics if isinstance(omics, Cohort) else Cohort(omics))
    if isinstance(labels, int):
        labels = KMeans(labels, n_init=1, random_state=0).fit_predict(Space.of(prepared).components(10))
    return Gaps.run(SCRIPT["study"](prepared, labels))


def test_p_values_are_valid_on_the_flattest_gradient():
    samples = np.random.default_rng(0).random((400, 100))
    p = np.array([_sparsest_stretch(values, values < 0.4, values >= 0.4)[0] for values in samples])
    assert (p <= 0.05).mean() <= 0.05 and 0 < (p <= 0.2).mean() <= 0.2


@pytest.mark.parametrize(
    "kind", ["noise, 40 patients", "square", "skewed", "half circle", "switches", "absent omics", "mutations"]
)
def test_a_gradient_cut_by_k_means_rarely_shows_a_gap(kind):
    cohorts = (GRADIENTS[kind](np.random.default_rng(seed)) for seed in range(6))
    assert sum(gaps(omics, 2 + seed % 3).found for seed, omics in enumerate(cohorts)) <= 1


@pytest.mark.parametrize("k", [2, 6])
def test_planted_subtypes_are_separate_although_patients_lack_omics(k):
    cohort = make_cohort(30 * k, k, missing=0.3)
    result = gaps(cohort, cohort.clinical["label"])
    assert result.metrics() == {
        "structure_found": True,
        "separate_groups": [[f"type {i + 1}"] for i in range(k)],
    }
    assert result.answer() == ["Gaps between the subtypes show that they are separate groups."]


def along(score):
    rng = np.random.default_rng(0)
    return {"a": np.outer(score, rng.normal(size=30)) + rng.normal(size=(len(score), 30))}


def test_the_answer_tells_a_group_from_the_ends_of_a_gradient_and_names_what_is_too_small():
    score = np.r_[np.linspace(0, 4, 100), np.linspace(8, 9, 30), 20, 20]
    result = gaps(along(score), np.digitize(score, [2, 6, 15]) + 1)
    assert result.pairs[["first", "second", "gap"]].query("first != '1 + 2'").to_numpy().tolist() == [
        ["2", "3", True],
        ["1", "2", False],
    ]
    assert " ".join(result.answer()) == (
        "A gap sets subtype 3 apart as a separate group. No clear gap separates subtypes 1 and 2: they may be the "
        "ends of a gradient. There are too few patients to test subtype 4."
    )
    result = gaps(along(score[:100]), np.arange(100) // 50)
    assert isinstance(result.answer()[0], Caution) and result.metrics()["structure_found"] is False


def test_groups_cut_into_small_slices_are_found_by_pooling_them():
    score = np.r_[np.linspace(0, 3, 48), np.linspace(4.2, 7.2, 48)]
    result = gaps(along(score), np.arange(96) // 8)
    assert result.groups == [list(range(6)), list(range(6, 12))]


def test_the_ends_of_a_ring_with_one_opening_are_not_separate():
    angle, rng = np.linspace(0.2, 2 * np.pi - 0.2, 800), np.random.default_rng(0)
    ring = np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.03, (800, 2))
    result = gaps({"a": ring}, np.arange(800) // 100)
    assert result.pairs.loc[0, "gap"] and not result.pairs["separate"].any() and not result.found


def test_mutations_that_go_together_show_a_gap_and_a_single_one_does_not():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    calls = pd.DataFrame(rng.random((200, 30)) < 0.05 + 0.7 * (labels[:, None] == np.arange(30) // 4)).astype(
        float
    )
    assert gaps({"mutation": calls}, labels).found
    assert not gaps({"mutation": calls.iloc[:, 8:].assign(TP53=labels)}, labels).found


def test_identical_patients_and_tiny_cohorts():
    assert gaps({"a": np.repeat([[0.5, 1.5], [2.5, 0.5]], 20, axis=0)}, np.arange(40) // 20).found
    assert not gaps({"a": np.repeat([[0.5, 1.5], [2.5, 0.5]], 20, axis=0)}, np.arange(40) % 2).found
    tiny = gaps(make_cohort(12, 2), np.arange(12) % 2)
    assert not tiny.found and "cannot be tested" in tiny.answer()[0]


@pytest.mark.parametrize("name", ["esca", "uvm"])
def test_real_cohorts_with_two_kinds_of_tumour(shared, name):
    cohort = SCRIPT["read"](name)
    assert gaps(cohort, ICluF(2).fit_predict(cohort)).found
