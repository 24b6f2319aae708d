"""A model of subtypes is saved without its training patients."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import stratify
from stratify import InputError, nn
from stratify.data.synthetic import make_cohort

METHODS = [
    stratify.Stratifier(3),
    stratify.SCFA(3, factor_counts=(5,), n_repeats=2),
    stratify.LearnedFusion(3, max_epochs=0, objective="survival"),
    stratify.ConsensusClustering(3),
    stratify.SubtypeClassifier(),
]


def cohort_of(n):
    return make_cohort(n, 3, n_features=(40, 30, 20), separation=2, missing=0.1)


@pytest.mark.parametrize("model", METHODS, ids=lambda model: type(model).__name__)
def test_nothing_grows_with_the_patients(model, tmp_path):
    shapes = []
    for n in (37, 101):
        cohort, folder = cohort_of(n), tmp_path / str(n)
        model.fit(cohort).notes_.append(f"About {cohort.patients[0]}.")
        model.own_ = pd.Series(1.0, cohort.patients)
        model.save(folder)
        text = (folder / "model.json").read_text()
        assert not any(f'"{name}"' in text or f" {name}." in text for name in cohort.patients)
        shapes.append([values.shape for values in load_file(folder / "tensors.safetensors").values()])
    assert sorted(shapes[0]) == sorted(shapes[1])
    loaded = stratify.load(folder)
    pd.testing.assert_frame_equal(loaded.predict_proba(cohort), model.predict_proba(cohort))
    assert len(model.labels_) == 101 and loaded.was_fitted_on(cohort.patients[::-1]).all()
    assert loaded.was_fitted_on(cohort.patients[1:]) is None
    for name in ("labels_", "confidence_"):
        with pytest.raises(AttributeError, match="patients=True"):
            getattr(loaded, name)


def test_a_subtype_of_one_patient_leaves_no_profile():
    class Outlier(stratify.Subtyper):
        def cluster(self, prepared, ks, generator):
            labels = (prepared.omics["a"][:, 0] > 0).long()
            return stratify.Clustering({3: labels.masked_fill(torch.tensor(prepared.patients == "P0"), 2)})

    table = pd.DataFrame(torch.randn(30, 300, generator=torch.Generator().manual_seed(0)).numpy())
    table = table.rename(lambda row: f"P{row}").add_prefix("g")
    table.loc["P0"] *= 3
    model = Outlier(3).fit({"a": table})
    assert "fewer than 3" in model.notes_[-1] and (model.predict_proba({"a": table})[3] == 0).all()
    held = torch.cat(
        [model.predictor_.means, model.predictor_.factors.T.float(), model.novelty_.factors.T.float()]
    )
    rest = -torch.tensor(model.labels_.value_counts()[model.subtype_numbers_[:2].tolist()].to_numpy()).float()
    held = torch.cat([held, (rest @ held[:2])[None]])  # what the other subtypes leave of the overall mean
    profile = torch.tensor(table.loc["P0"].to_numpy())
    assert torch.cosine_similarity(held, profile[None]).abs().max() < 0.6


def test_a_model_that_predicts_from_profiles_is_not_saved_as_if_it_had_none(tmp_path):
    model = stratify.load(Path(__file__).parents[1] / "saved_models/version_1/models/icluf")
    with pytest.raises(InputError, match="patients=True"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


class NearestMean(nn.Stage):
    means: torch.Tensor

    def forward(self, omics, present):
        return -torch.cdist(omics[0], self.means)


class OwnPredictor(stratify.ICluF):
    fits = 0

    def fit_predictor(self, prepared, found):
        OwnPredictor.fits += 1
        predictor, values, labels = NearestMean(), prepared.omics["mrna"], found.labels[found.k]
        predictor.means = torch.stack([values[labels == k].mean(0) for k in range(found.k)])
        return predictor


def test_a_methods_own_predictor_is_fitted_once_when_it_is_needed(tmp_path):
    cohort = make_cohort(60, 3, n_features=(40, 30, 20), separation=2)
    model = OwnPredictor(3)
    prepared = model.prepare_training(cohort)
    model.fit(prepared).recluster(prepared, [2, 3], seed=1)
    assert OwnPredictor.fits == 0
    model.save(tmp_path / "model")
    assert (
        stratify.load(tmp_path / "model", classes=[OwnPredictor, NearestMean])
        .predict(cohort)
        .equals(model.labels_)
    )
    assert model.confidence_.min() > 1 / 3 and OwnPredictor.fits == 1


class Hoarder(stratify.ICluF):
    def cluster(self, prepared, ks, generator):
        ids, values = prepared.patients, prepared.omics["mrna"]
        self.by_patient_ = values
        self.ids_, self.index_, self.by_id_ = list(ids), ids, dict.fromkeys(ids, 1.0)
        self.columns_, self.by_feature_ = pd.DataFrame(values.T.numpy(), columns=ids), values.mean(0)
        return super().cluster(prepared, ks, generator)


@pytest.mark.parametrize("n", [37, 40])  # the second is also the number of features
def test_a_methods_own_results_are_dropped_if_they_go_by_patient(n, tmp_path):
    Hoarder(3).fit(cohort_of(n)).save(tmp_path / "model")
    kept = vars(stratify.load(tmp_path / "model", classes=[Hoarder]))
    assert "by_feature_" in kept and not {"ids_", "index_", "by_id_", "columns_"} & kept.keys()
    assert n == 40 or "by_patient_" not in kept


def test_a_batch_of_one_patient_leaves_no_profile():
    cohort = make_cohort(41, 3, n_features=(40, 30, 20), separation=2)
    clinical = cohort.clinical.assign(batch=["alone", *["a", "b"] * 20])
    changed = cohort.omics["mirna"].copy()
    changed.iloc[0] = changed.iloc[1]
    first, second = (
        stratify.ICluF(3, adjust=["batch"]).prepare_training(stratify.Cohort({"mirna": table}, clinical))
        for table in (cohort.omics["mirna"], changed)
    )
    torch.testing.assert_close(*(part.preprocessor.effects_["mirna"][1] for part in (first, second)))
    torch.testing.assert_close(second.omics["mirna"][0], torch.tensor(changed.iloc[0].to_numpy()))


def test_values_of_k_are_not_taken_for_numeric_ids(tmp_path):
    model = stratify.ICluF().fit({"mrna": cohort_of(37).omics["mrna"].reset_index(drop=True)})
    model.own_ = model.labels_.iloc[3:]
    model.save(tmp_path / "model")
    loaded = stratify.load(tmp_path / "model")
    assert loaded.k_scores_.equals(model.k_scores_) and not hasattr(loaded, "own_")
