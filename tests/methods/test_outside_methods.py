"""Users' own methods, and scikit-learn's tools."""

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split

import stratify
from stratify import InputError
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.nn import CoxHead


class Ward(stratify.Subtyper):
    """The least that a method can be: NumPy labels, and none of the common parameters but K."""

    def __init__(self, n_clusters="auto", linkage="ward"):
        self.n_clusters, self.linkage = n_clusters, linkage

    def cluster(self, prepared, ks, generator):
        points = torch.cat(list(prepared.omics.values()), 1).numpy()
        self.n_seen_ = len(points)
        return stratify.Clustering(
            {k: AgglomerativeClustering(k, linkage=self.linkage).fit_predict(points) for k in ks}
        )


class Sharp(stratify.ICluF):
    def __init__(self, n_clusters="auto", *, remark="none", **options):
        super().__init__(n_clusters, **options)
        self.remark = remark


class FirstFeatures(stratify.RiskModel):
    def fit_risk(self, prepared, survival, generator):
        assert survival.usable.all() and survival.patients.equals(prepared.patients)
        x = prepared.omics["mirna"]
        self.centre, self.head = x.mean(0), CoxHead(x.shape[1])  # without underscores
        optimizer = torch.optim.SGD(self.head.parameters(), 0.01)
        for _ in range(20):
            optimizer.zero_grad()
            self.head.loss(self.head(x - self.centre), survival.time, survival.event).backward()
            optimizer.step()

    def log_risk(self, prepared):
        return self.head(prepared.omics["mirna"] - self.centre)


@pytest.fixture(scope="module")
def cohort():
    cohort = make_cohort(120, 3, n_features=(60, 40), separation=2)
    time = cohort.clinical["time"].mask(cohort.patients == "P007")
    return cohort.with_clinical(cohort.clinical.assign(time=time))


def test_a_bare_method_chooses_k_and_assigns_new_patients(cohort):
    train, new = train_test_split(cohort, random_state=0)
    model = Ward().fit(train)
    assert model.n_clusters_ == model.k_scores_.idxmax() == 3 and list(model.labels_by_k_) == [3]
    assert adjusted_rand_score(new.clinical["label"], model.predict(new)) == 1
    model.recluster(model.prepare(new), [2, 3], seed=0)
    assert model.n_seen_ == len(train)


def test_a_bare_method_gets_landmarks(cohort, monkeypatch):
    monkeypatch.setattr(Ward, "max_landmarks", 70)
    model = Ward(3).fit(cohort)
    assert model.n_seen_ == model.n_landmarks_ == 70
    assert adjusted_rand_score(cohort.clinical["label"], model.labels_) == 1


@pytest.mark.parametrize(
    "model",
    [Ward(3, "average"), Sharp(3, remark="mine", alpha=3.0), FirstFeatures()],
    ids=lambda m: type(m).__name__,
)
def test_an_outside_method_is_saved_whole_and_loads_with_its_class(model, cohort, tmp_path):
    fitted = clone(model).fit(cohort)
    fitted.save(tmp_path / "model")
    with pytest.raises(InputError, match=f"custom class {type(model).__name__}"):
        stratify.load(tmp_path / "model")
    loaded = stratify.load(tmp_path / "model", classes=[type(model)])
    assert type(loaded) is type(model) and loaded.get_params() == model.get_params()
    pd.testing.assert_frame_equal(loaded.predict_table(cohort), fitted.predict_table(cohort))
    assert loaded.score(cohort) > 0.1


def test_arguments_that_pass_through_kwargs_take_effect(cohort):
    expected = stratify.ICluF(4, alpha=6.0).fit(cohort).similarity_
    assert Sharp(4, alpha=6.0).fit(cohort).similarity_.equals(expected)
    assert not Sharp(4).fit(cohort).similarity_.equals(expected)


@pytest.mark.parametrize("labels", [{}, {2: [0, 1]}, {2: [1, 2] * 60}], ids=["no K", "too few", "from 1"])
def test_wrong_labels_are_named(labels, cohort, monkeypatch):
    monkeypatch.setattr(Ward, "cluster", lambda *_: stratify.Clustering(labels))
    with pytest.raises(InputError, match=r"Ward\.cluster must return, for K = 2"):
        Ward(2).fit(cohort)


def test_cross_val_score_gives_the_held_out_c_index(cohort):
    expected = []
    for train, test in KFold(3).split(cohort.patients):
        risk = (
            stratify.CoxRisk()
            .fit(cohort.select(cohort.patients[train]))
            .predict(cohort.select(cohort.patients[test]))
        )
        table = cohort.clinical.join(risk, how="inner").dropna()
        expected.append(concordance_index(table["time"], -table["risk"], table["event"]))
    np.testing.assert_allclose(
        cross_val_score(stratify.CoxRisk(), cohort, cv=3, error_score="raise"), expected
    )


def test_a_grid_search_finds_k(cohort):
    search = GridSearchCV(stratify.ICluF(), {"n_clusters": [2, 3, 6]}, cv=3, error_score="raise").fit(cohort)
    assert search.best_params_ == {"n_clusters": 3}
    assert adjusted_rand_score(cohort.clinical["label"], search.predict(cohort)) == 1


@pytest.mark.parametrize("call", ["fit", "fit_predict", "score"])
def test_a_y_that_would_be_ignored_is_refused(call, cohort):
    with pytest.raises(InputError, match="y would be ignored"):
        getattr(stratify.SNF(2).fit(cohort), call)(cohort, cohort.clinical["label"])


def test_prepared_patients_are_not_prepared_again(cohort, monkeypatch):
    model, other = stratify.CoxRisk(covariates=["age"]), stratify.CoxRisk(adjust=["sex"])
    expected, prepared = clone(model).fit(cohort).predict(cohort), model.prepare_training(cohort)
    other.fit(cohort)
    for name in ("fit_transform", "transform"):
        monkeypatch.setattr(Preprocessor, name, None)
    pd.testing.assert_series_equal(model.fit(prepared).predict(prepared), expected)
    for call in (other.fit, other.predict):
        with pytest.raises(InputError, match="prepared for another model"):
            call(prepared)


def test_dropout_leaves_a_risk_alone(cohort):
    class Noisy(FirstFeatures):
        def fit_risk(self, prepared, survival, generator):
            super().fit_risk(prepared, survival, generator)
            self.head = torch.nn.Sequential(torch.nn.Dropout(), self.head)

    assert Noisy().fit(cohort).predict(cohort).equals(FirstFeatures().fit(cohort).predict(cohort))


def test_a_constructor_that_cannot_be_repeated_is_named(cohort):
    class Fixed(stratify.ICluF):
        def __init__(self, **options):
            super().__init__(alpha=3.0, **options)

    with pytest.raises(InputError, match=r"Fixed cannot be built again.*alpha"):
        Fixed().fit(cohort)
