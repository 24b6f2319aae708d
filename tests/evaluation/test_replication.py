"""A model in another cohort: the mix of subtypes that standardizing assumes, and whether subtypes replicate."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from stratify import Cohort, ConcatenatedKMeans
from stratify.data.synthetic import make_cohort
from stratify.errors import InputError
from stratify.evaluation.statistics.replication import replication_tests
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes, validate_subtypes
from stratify.report.subtypes import subtype_report


@pytest.fixture(scope="module")
def split():
    """A model, other patients of its cohort as a microarray might measure them, and their subtypes."""
    cohort = make_cohort(300, 3, n_features=(200,))
    model = ConcatenatedKMeans(3).fit(cohort.select(cohort.patients[:150]))
    counts = cohort.omics["mrna"][150:]
    array = 3 + np.log2(counts + 1) / 2 + np.random.default_rng(0).normal(0, 0.3, 200)
    return model, array, model.predict({"mrna": counts})


def test_standardizing_a_cohort_of_one_subtype_is_refused(split):
    model, array, subtypes = split
    assert (model.predict({"mrna": array}, standardize=True) == subtypes).mean() > 0.95
    alone = Cohort({"mrna": array[subtypes == 3]})
    with pytest.raises(InputError, match=r"resembles the subtype 3.*standardize=patient"):
        model.predict(alone, standardize=True)
    assert (model.predict(alone, standardize="patient") == 3).mean() > 0.9


QUICK = EvidenceOptions(trees=0, markers=0)


def validated(model, table, **options):
    return validate_subtypes(model, model.prepare({"mrna": table}, **options), options=QUICK)


def test_the_report_says_first_which_subtypes_replicate_and_describes_the_new_cohort(split):
    model, array, subtypes = split
    evidence = validated(model, array[subtypes != 2].iloc[:, 20:], standardize="patient")
    assert evidence.metrics()["replicates"] is True
    assert evidence.metrics()["replication"] == {"1": "replicates", "2": "empty", "3": "replicates"}
    report = subtype_report(evidence)
    assert report.answer[0].startswith("The subtypes replicate") and "Empty: subtype 2" in report.answer[0]
    assert report.methods.startswith(
        f"We analysed {(subtypes != 2).sum()} patients with mrna (180 of the model's"
    )


@pytest.mark.parametrize("standardize", ["patient", True])
def test_shuffled_names_and_other_subtypes_do_not_replicate(split, standardize):
    model, array, _ = split
    shuffled = array.set_axis(np.random.default_rng(0).permutation(array.columns), axis=1)
    other = make_cohort(150, 3, n_features=(200,), seed=1).omics["mrna"]
    for table in (shuffled, other):
        assert validated(model, table, standardize=standardize).metrics()["replicates"] is False


def test_every_analysis_takes_omics_and_features_under_other_names(split):
    model, array, _ = split
    names = {f"probe {name}": name for name in array}
    new = model.prepare({"expression": array.add_prefix("probe ")}, feature_map=names, standardize="patient")
    evidence = validate_subtypes(model, new, options=EvidenceOptions(trees=5))
    assert evidence.metrics()["replicates"] and set(evidence.tables()["markers"]["feature"]) <= set(array)


def test_a_split_that_dominates_the_cohort_replicates():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 60)) + np.outer(np.arange(120) % 2, rng.normal(0, 8, 60))
    cohort = Cohort({"mrna": pd.DataFrame(values).add_prefix("feature ").add_prefix("id", axis=0)})
    model = ConcatenatedKMeans(2).fit(cohort.select(cohort.patients[:62]))
    evidence = validated(model, cohort.omics["mrna"][60:])
    assert evidence.metrics()["replicates"] and evidence.tables()["replication"]["in_group_p"].min() > 0.05
    assert "2 patients trained the model" in subtype_report(evidence).answer[0]


def test_a_models_own_cohort_is_not_described_as_new():
    cohort = make_cohort(40, 2, n_features=(20,))
    model = ConcatenatedKMeans(2).fit(cohort)
    evidence = evaluate_subtypes(
        cohort, model.labels_, model=model, options=EvidenceOptions(trees=0, resamples=0)
    )
    assert evidence.preprocessing.equals(model.preprocessor_.summary())
    assert "replicates" not in evidence.metrics() and "the model's" not in subtype_report(evidence).methods


def test_a_few_patients_give_no_verdict(split):
    model, array, _ = split
    assert validated(model, array[:8], standardize="patient").metrics()["replicates"] is None


def picked(z, centroids):
    return torch.cdist(z, centroids).argmin(1)


def test_the_statistics_are_those_of_numpy_and_scikit_learn():
    generator = torch.Generator().manual_seed(0)
    z, centroids = torch.randn(60, 30, generator=generator), torch.randn(2, 30, generator=generator) / 3
    codes = picked(z := z - z.mean(0), centroids)
    table = replication_tests(z, codes, centroids, torch.zeros(30), 19, generator)
    nearest = NearestNeighbors(n_neighbors=1, metric="correlation").fit(z).kneighbors()[1][:, 0]
    contrasts = z[codes == 0].mean(0) - z[codes == 1].mean(0), centroids[0] - centroids[1]
    assert table.loc[0, "correlation"] == pytest.approx(np.corrcoef(*contrasts)[0, 1], abs=1e-5)
    assert table.loc[0, "in_group"] == pytest.approx((codes[nearest] == 0)[codes == 0].float().mean())


def test_the_null_holds_its_level_among_correlated_features():
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    p_values = []
    for _ in range(100):
        z, centroids = normal(60, 3) @ normal(3, 40) + normal(60, 40), normal(2, 40) / 3
        z -= z.mean(0)
        table = replication_tests(z, picked(z, centroids), centroids, torch.zeros(40), 99, generator)
        p_values.append(table.loc[0, ["correlation_p", "in_group_p"]])
    assert ((np.array(p_values) <= 0.1).mean(0) < 0.17).all() and np.mean(p_values) < 0.7
