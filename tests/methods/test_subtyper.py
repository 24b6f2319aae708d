import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import Pipeline

import stratify
from stratify import InputError
from stratify.data.synthetic import make_cohort

graph_methods = pytest.mark.parametrize("method", [stratify.ICluF, stratify.Stratifier])


def small(n=120, k=4, **options):
    return make_cohort(n, k, n_features=(200, 60, 150), **options)


@graph_methods
def test_auto_finds_the_number_of_unequal_subtypes(method):
    found = [
        method().fit(small(200, k, proportions=np.linspace(1, 3, k) / (2 * k), seed=k)).n_clusters_ == k
        for k in range(2, 9)
    ]
    assert np.mean(found) >= 0.8


def test_auto_says_when_it_hits_the_edge():
    assert "upper edge" in " ".join(stratify.ICluF().fit(small(300, 10, proportions=[0.1] * 10)).notes_)
    assert "upper edge" not in " ".join(stratify.ICluF().fit(small()).notes_)


@graph_methods
def test_the_order_of_patients_features_and_omics_does_not_matter(method):
    cohort, rng = small(separation=0.5), np.random.default_rng(0)
    rows = rng.permutation(120)
    shuffled = {
        name: table.to_numpy()[rows][:, rng.permutation(table.shape[1])]
        for name, table in reversed(cohort.omics.items())
    }
    assert adjusted_rand_score(method(4).fit_predict(cohort).iloc[rows], method(4).fit_predict(shuffled)) == 1


@graph_methods
def test_side_by_side_values_of_k_equal_fits_of_their_own(method):
    cohort = small(separation=0.6)
    table = method(compare=[2, 3, 5]).fit(cohort).labels_by_k_
    for k in (2, 3, 5):
        assert table[k].tolist() == method(k).fit_predict(cohort).tolist()


@graph_methods
def test_identical_patients_share_a_subtype(method):
    rng = np.random.default_rng(0)
    calls = pd.DataFrame((rng.random((200, 12)) < 0.08).astype(float))
    labels = method(5).fit_predict({"mutations": calls})
    assert labels.groupby([calls[column].to_numpy() for column in calls]).nunique().max() == 1


@graph_methods
def test_a_large_cohort_is_clustered_on_landmarks(method, monkeypatch):
    monkeypatch.setattr(method, "max_landmarks", 150)
    cohort = small(700)
    model = method(4, compare=[2, 3]).fit(cohort)
    assert model.n_landmarks_ == len(model.similarity_) == 150 and "landmark" in " ".join(model.notes_)
    assert adjusted_rand_score(cohort.clinical["label"], model.labels_) > 0.98
    assert model.labels_by_k_.nunique().tolist() == [2, 3, 4]
    assert (model.predict(cohort) == model.labels_).all()


def test_a_rare_subtype_is_not_outvoted():
    cohort = make_cohort(1500, 3, n_features=(600,) * 3, proportions=[0.5, 0.47, 0.03], separation=0.5)
    model = stratify.ICluF(3).fit(cohort.select(cohort.patients[:700]))
    rare = cohort.select(cohort.patients[700:]).where({"label": "type 3"})
    assert (model.predict(rare) == 3).mean() > 0.9


def test_confidence_is_low_between_subtypes():
    cohort = small(k=2)
    model = stratify.ICluF(2).fit(cohort)
    between = {
        name: table.groupby(model.labels_).median().mean().to_frame("x").T
        for name, table in cohort.omics.items()
    }
    confidence = model.predict_table({"methylation": between["methylation"]})["confidence"]
    assert confidence.item() < model.confidence_.quantile(0.1)


def test_stratifier_gives_little_weight_to_noise_and_to_private_structure():
    cohort, rng = small(), np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(120, 300)), cohort.patients)
    private = noise + rng.normal(size=(120, 3)) @ rng.normal(size=(3, 300))
    model = stratify.Stratifier(4).fit({**cohort.omics, "noise": noise, "private": private})
    assert model.omic_weights_[["noise", "private"]].sum() < 0.1
    assert adjusted_rand_score(cohort.clinical["label"], model.labels_) == 1


def test_stratifier_finds_classes_in_sparse_mutations():
    rng = np.random.default_rng(0)
    classes = rng.choice(4, 400, p=[0.4, 0.3, 0.2, 0.1])
    rates = np.full((4, 60), 0.03) + np.kron(np.eye(4, 20), np.full(3, 0.6))
    calls = (rng.random((400, 60)) < rates[classes]).astype(float)
    with_true_rates = (calls @ np.log(rates / (1 - rates)).T + np.log(1 - rates).sum(1)).argmax(1)
    found = stratify.Stratifier(4).fit_predict({"mutations": calls})
    assert adjusted_rand_score(classes, found) > 0.9 * adjusted_rand_score(classes, with_true_rates)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 31}, "above the number of patients"),
        ({"n_clusters": 1}, "at least 2"),
        ({"n_clusters": "three"}, "whole number"),
        ({"n_clusters": np.array([2, 3])}, "whole number"),
        ({"compare": 3}, "must be a list"),
        ({"setting": "paper"}, "Unknown setting"),
        ({"alpha": -1}, "alpha must be"),
        ({"device": "cuda:99"}, "GPU"),
        ({"random_state": 1.5}, "random_state"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        stratify.ICluF(**options).fit(small(30))


def test_more_subtypes_than_distinct_patients_are_refused():
    with pytest.raises(InputError, match="3 distinct profiles"):
        stratify.ICluF(4).fit({"mutations": np.tile(np.eye(3), (10, 1))})


def test_a_failed_refit_keeps_the_earlier_fit():
    cohort = small(40)
    model = stratify.ICluF(13).fit(cohort)
    with pytest.raises(InputError):
        model.fit(small(12, seed=1))
    assert model.predict_table(cohort).equals(stratify.ICluF(13).fit(cohort).predict_table(cohort))


def blobs(n, k, separation, seed=0):
    rng, classes = np.random.default_rng(seed), np.arange(n) % k
    omics = {
        name: separation * rng.normal(size=(k, p))[classes] + rng.normal(size=(n, p))
        for name, p in (("a", 40), ("b", 30))
    }
    return omics, classes


@pytest.mark.parametrize("method", [stratify.ICluF, stratify.Stratifier, stratify.NEMO])
@pytest.mark.parametrize(("n", "k"), [(60, 4), (90, 5), (120, 6)])
def test_a_coarse_k_keeps_disconnected_groups_whole(method, n, k):
    for seed in range(2):
        omics, classes = blobs(n, k, 3, seed)
        table = method(2, compare=[3]).fit(omics).labels_by_k_
        assert (table.groupby(classes).nunique() == 1).all(axis=None)


@pytest.mark.parametrize("method", [stratify.Stratifier, stratify.SCFA, stratify.ConcatenatedKMeans])
def test_the_order_of_z_scored_patients_does_not_matter(method):
    omics = {name: (x - x.mean(0)) / x.std(0) for name, x in blobs(150, 4, 0.3)[0].items()}
    backwards = method(5).fit_predict({name: x[::-1] for name, x in omics.items()})
    assert adjusted_rand_score(method(5).fit_predict(omics), backwards[::-1]) == 1


@pytest.mark.parametrize("method", [stratify.ICluF, stratify.Stratifier, stratify.SCFA])
@pytest.mark.parametrize("unit", [1e-12, 1e15])
def test_the_unit_of_measurement_does_not_matter(method, unit):
    omics, classes = blobs(60, 3, 2)
    cohort = stratify.Cohort({"a": omics["a"] * unit}, kinds={"a": "continuous"})
    assert adjusted_rand_score(classes, method(3).fit_predict(cohort)) == 1


def test_consensus_takes_the_finest_of_equally_clear_k():
    assert stratify.ConsensusClustering().fit(blobs(30, 3, 2)[0]).n_clusters_ == 3


def test_an_estimator_fits_inside_a_pipeline():
    omics, classes = blobs(30, 3, 2)
    pipeline = Pipeline([("subtypes", stratify.ICluF(3))]).fit(omics)
    assert adjusted_rand_score(classes, pipeline.predict(omics)) == 1


def test_a_model_given_a_torch_device_can_be_saved(tmp_path):
    omics, _ = blobs(30, 3, 2)
    model = stratify.ICluF(3, device=torch.device("cpu")).fit(omics)
    model.save(tmp_path)
    assert stratify.load(tmp_path).predict(omics).equals(model.labels_)
