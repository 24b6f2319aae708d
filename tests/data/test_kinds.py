"""The kind of values follows their shape, in any unit."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import stratify
from stratify import Cohort, InputError
from stratify.data.prepare.preprocessor import Preprocessor

LABELS = np.arange(90) % 3
SHAPE = (90, 300)


def closed(total):
    return lambda counts: total * counts / counts.sum(axis=1, keepdims=True)


UNITS = {
    "proportions": closed(1),
    "rounded percentages": lambda counts: closed(100)(counts).round(3),
    "per thousand": closed(1000),
    "any sum": closed(37),
    "thousands": lambda counts: counts / 1e3,
    "millions": lambda counts: counts / 1e6,
    "share of the greatest": lambda counts: counts / counts.max(),
}
in_each_unit = pytest.mark.parametrize("unit", UNITS.values(), ids=list(UNITS))


@pytest.fixture(scope="module")
def counts():
    """The subtypes differ in faint genes only."""
    rng = np.random.default_rng(0)
    level = rng.lognormal(4, 1.8, SHAPE[1])
    folds = np.where(level < np.median(level), rng.lognormal(0, 0.6, (3, SHAPE[1])), 1)
    return rng.poisson(level * folds[LABELS] * rng.lognormal(0, 0.4, SHAPE)).astype(float)


def prepare(values, **options):
    return Preprocessor().fit_transform(Cohort({"a": values}, **options))


@in_each_unit
def test_counts_in_any_unit_give_the_same_subtypes(counts, unit):
    prepared = prepare(unit(counts))
    assert prepared.kinds == {"a": "linear"}
    found = KMeans(3, n_init=3, random_state=0).fit_predict(prepared.omics["a"])
    assert adjusted_rand_score(LABELS, found) == 1


@pytest.mark.parametrize("kind", ["linear", "counts"])
def test_a_stated_kind_is_logged_in_a_small_unit(counts, kind):
    small, large = (prepare(values, kinds={"a": kind}).omics["a"] for values in (counts / 1e7, counts))
    assert np.corrcoef(small.flatten(), large.flatten())[0, 1] > 0.98


def test_uneven_depth_is_removed_in_a_small_unit(counts):
    prepared = prepare(counts * np.geomspace(0.2, 5, 90)[:, None] / 1e7)
    assert prepared.kinds == {"a": "counts"}
    totals = (prepared.omics["a"].exp2() - 1).sum(1)
    np.testing.assert_allclose(totals, totals[0], rtol=1e-4)


def unmethylated(rng):
    level = np.where(rng.random(300) < 0.93, rng.uniform(0.01, 0.06, 300), rng.uniform(0.3, 0.9, 300))
    return rng.beta(20 * level, 20 * (1 - level), SHAPE)


NOT_EXPRESSION = {
    "betas": unmethylated,
    "percent methylation": lambda rng: 100 * unmethylated(rng),
    "low betas": lambda rng: rng.beta(0.5, 20, SHAPE),
    "sparse logs": lambda rng: np.log2(1 + rng.poisson(rng.lognormal(-1, 3, 300), SHAPE) / 3),
    "faint logs": lambda rng: np.log2(1 + rng.lognormal(rng.normal(-1, 1.5, 300), 0.7, SHAPE)),
    "z-scores": lambda rng: rng.lognormal(0, 1, SHAPE) - 1.6,
    "copy numbers": lambda rng: rng.gamma(20, 0.1, SHAPE) + 40 * (rng.random(SHAPE) < 0.01),
    "viabilities": lambda rng: 1.2 * rng.beta(rng.uniform(0.3, 5, 300), 1, SHAPE),
    "scores": lambda rng: rng.exponential(2, SHAPE),
}


@pytest.mark.parametrize("draw", NOT_EXPRESSION.values(), ids=list(NOT_EXPRESSION))
def test_other_skewed_values_are_not_logged(draw):
    assert prepare(draw(np.random.default_rng(0))).kinds["a"] in ("log", "continuous")


@in_each_unit
def test_new_patients_must_be_in_the_training_unit(counts, unit):
    values = unit(counts)
    prepared = prepare(values)
    replayed = prepared.preprocessor.transform(Cohort({"a": values[:5]}))
    assert replayed.omics["a"].equal(prepared.omics["a"][:5])
    assert not replayed.notes
    for other in (values * 10, values / 10, counts, np.log2(counts + 1)):
        with pytest.raises(InputError, match="another scale"):
            prepared.preprocessor.transform(Cohort({"a": other[:5]}))


def test_standardize_logs_proportions(counts):
    prepared = prepare(counts)
    found = prepared.preprocessor.transform(Cohort({"a": closed(1)(counts)}), standardize=True)
    assert (found.omics["a"] - prepared.omics["a"]).abs().mean() < 0.1


def test_a_saved_model_keeps_its_unit(counts, tmp_path):
    cohort = Cohort({"a": closed(1)(counts)})
    model = stratify.ConcatenatedKMeans(3).fit(cohort)
    model.save(tmp_path / "model")
    assert (
        stratify.load(tmp_path / "model").prepare(cohort).omics["a"].equal(model.prepare(cohort).omics["a"])
    )


def test_a_dominant_feature_is_no_other_unit(counts):
    per_million = closed(1e6)(counts)
    patient = per_million[:1] / 20
    patient[0, 0] += 950_000
    notes = prepare(per_million).preprocessor.transform(Cohort({"a": patient})).notes
    assert [note for note in notes if "capped" not in note] == []
