import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from sklearn.metrics import adjusted_rand_score, balanced_accuracy_score, r2_score
from torch import nn

import stratify
from stratify import Cohort, InputError, LearnedFusion, SubtypeClassifier
from stratify.data.interactions import make_interaction_cohort
from stratify.data.synthetic import make_cohort
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.subtypes import evaluate_subtypes, validate_subtypes
from stratify.evaluation.summary import score_labels
from stratify.nn import AgreementLoss, CoxHead, SurvivalLoss

QUICK = {"max_epochs": 2, "n_iterations": 1}
LITTLE = EvidenceOptions(resamples=2, permutations=99)


def mlp(n_outputs=16):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, n_outputs))


def split(cohort, n):
    return cohort.select(cohort.patients[:n]), cohort.select(cohort.patients[n:])


def with_columns(cohort, **columns):
    return cohort.with_clinical(cohort.clinical.assign(**columns))


@pytest.fixture(scope="module")
def interactions():
    return split(make_interaction_cohort(900), 500)


@pytest.fixture(scope="module")
def cohort():
    cohort = make_cohort(120, 3, n_features=(60, 40), missing=0.1, separation=1.2)
    table = list(cohort.omics.values())[1]
    purity = 50 + 10 * table.iloc[:, :20].mean(axis=1)
    return with_columns(cohort, purity=purity)


def test_an_encoder_learns_labels_that_no_linear_model_finds(interactions):
    train, test = interactions
    options = {"objective": "labels", "encoder": mlp(), "n_iterations": 1, "batch_size": 100}

    def ari(model):
        return adjusted_rand_score(test.clinical["label"], model.fit(train).predict(Cohort(test.omics)))

    assert ari(LearnedFusion(max_epochs=10, **options)) > 0.9
    assert ari(LearnedFusion(learning_rate=0, max_epochs=2, **options)) < 0.2
    assert ari(SubtypeClassifier()) < 0.2


def test_an_encoder_learns_a_risk_that_no_linear_model_finds(interactions):
    train, test = interactions
    options = {"objective": "survival", "encoder": mlp(), "n_iterations": 1, "batch_size": 100}

    def c_index(model):
        return concordance_index(test.clinical["time"], -model.predict_risk(test), test.clinical["event"])

    model = LearnedFusion(2, max_epochs=10, **options).fit(train)
    assert c_index(model) > 0.75
    assert c_index(LearnedFusion(2, learning_rate=0, max_epochs=2, **options).fit(train)) < 0.55

    with torch.random.fork_rng():  # the risk comes through the encoder
        torch.manual_seed(0)
        for stages in model.network_.encoders:
            stages[-1][0].reset_parameters()
    assert c_index(model) < 0.6


def test_half_the_labels_name_the_subtypes_of_all(cohort, tmp_path):
    labels = cohort.clinical["label"]
    half = with_columns(cohort, label=None, PAM50=labels[::2].str.upper())
    model = LearnedFusion(objective="labels", column="pam50", **QUICK).fit(half)
    assert model.subtypes_.tolist() == ["TYPE 1", "TYPE 2", "TYPE 3"]
    assert (model.labels_[::2] == labels[::2].str.upper()).all()
    assert (model.labels_[1::2] == labels[1::2].str.upper()).mean() > 0.9
    pd.testing.assert_series_equal(model.predict(cohort)[1::2], model.labels_[1::2])
    np.testing.assert_allclose(model.predict_proba(cohort).max(axis=1)[1::2], model.confidence_[1::2], 1e-5)

    model.rename(["a", "b", "c"]).save(tmp_path / "model")
    loaded = stratify.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict_proba(cohort), model.predict_proba(cohort))
    assert cohort.patients[0] not in (tmp_path / "model/model.json").read_text()
    assert (model.cross_fit(half)["subtype"] == model.labels_).mean() > 0.9


def test_another_k_gives_clusters_that_the_labels_have_shaped(cohort):
    model = LearnedFusion(2, objective="labels", **QUICK).fit(cohort)
    assert model.subtypes_.tolist() == [1, 2] and model.learned_column_ is None
    assert (pd.crosstab(cohort.clinical["label"], model.labels_, normalize="index").max(axis=1) > 0.9).all()
    assert (model.predict_heads(cohort)["predicted_label"] == cohort.clinical["label"]).mean() > 0.95


class MeanAndSpread(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LazyLinear(2)

    def forward(self, points):
        return self.layer(points)

    def loss(self, outputs, truth):
        return nn.functional.gaussian_nll_loss(outputs[:, 0], truth, outputs[:, 1].exp())


def test_several_heads_are_kept_saved_and_independent_of_the_batch(cohort, tmp_path):
    train, test = split(cohort, 90)
    heads = {"purity": None, "sex": nn.LazyLinear(2), "age": MeanAndSpread()}
    model = LearnedFusion(objective=["labels", "survival", "agreement"], heads=heads, **QUICK).fit(train)
    found = model.predict_heads(Cohort(test.omics)).loc[test.patients]
    names = ["predicted_label", "risk", "predicted_purity", "predicted_sex", "output_age_0", "output_age_1"]
    assert found.columns.tolist() == names
    known = test.clinical["purity"].dropna()
    assert r2_score(known, found["predicted_purity"][known.index]) > 0.2
    scores = {f"held_out_{name}" for name in ("balanced_accuracy", "c_index", "balanced_accuracy_sex")}
    assert scores < set(model.history_)
    assert heads["sex"].has_uninitialized_params() and model.heads_["sex"].weight.shape == (2, 100)

    model.save(tmp_path / "model")
    loaded = stratify.load(tmp_path / "model", classes=[MeanAndSpread])
    pd.testing.assert_frame_equal(loaded.predict_heads(test), found)
    alone = loaded.predict_heads(test.select(test.patients[3:4]))
    pd.testing.assert_frame_equal(alone, found[3:4], atol=1e-5)


def test_the_loss_of_a_head_reaches_every_stage_of_the_fusion(cohort):
    start, trained = (LearnedFusion(objective="labels", max_epochs=epochs).fit(cohort) for epochs in (0, 2))
    before = dict(start.network_.named_parameters())
    for name, values in trained.network_.named_parameters():
        assert not torch.equal(values, before[name]), name


class Tempered(AgreementLoss):
    def __init__(self):
        super().__init__()
        self.target = nn.Parameter(torch.zeros(()))

    def forward(self, fused, targets):
        return super().forward(fused, targets) + (self.target - 1).square()


def test_a_custom_loss_keeps_what_it_learned_and_the_risk_is_still_trained(cohort, tmp_path):
    loss = Tempered()
    model = LearnedFusion(3, objective="survival", loss=loss, **QUICK).fit(cohort)
    model.save(tmp_path / "model")
    assert (
        stratify.load(tmp_path / "model", classes=[Tempered]).loss_.target == model.loss_.target > loss.target
    )
    assert model.heads_["survival"].weight.any()

    model = LearnedFusion(3, objective="survival", loss=SurvivalLoss(CoxHead(2)), **QUICK).fit(cohort)
    risks = model.predict_risk(cohort)
    assert model.loss_.head.weight.all()
    model.loss_.head.weight.data *= -1
    assert not np.allclose(model.predict_risk(cohort), risks)


class Centring(nn.Module):
    def __init__(self, share):
        super().__init__()
        self.share = nn.Parameter(torch.tensor(share))

    def forward(self, points):
        return points - self.share * points.mean(0) - self.share * points.roll(1, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": Centring(1.0)},
        {"encoder": Centring(0.0)},  # it mixes only once it is trained
        {"encoder": nn.LazyBatchNorm1d(track_running_stats=False)},
        {"heads": {"purity": nn.Sequential(Centring(1.0), nn.LazyLinear(1))}},
    ],
)
def test_a_stage_that_mixes_patients_is_refused(cohort, options):
    with pytest.raises(InputError, match="depend on the batch"):
        LearnedFusion(3, **options, **QUICK).fit(cohort)


def test_batch_normalisation_and_dropout_are_accepted(cohort):
    encoder = nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Dropout())
    model = LearnedFusion(3, encoder=encoder, **QUICK).fit(cohort)
    few = cohort.patients[:2]
    np.testing.assert_allclose(
        model.predict_proba(cohort.select(few)), model.predict_proba(cohort).loc[few], atol=1e-4
    )


def test_what_was_trained_on_is_reported_from_held_out_patients_only():
    cohort, rng = make_cohort(80, 1, n_features=(300, 200)), np.random.default_rng(0)
    cohort = with_columns(cohort, label=rng.choice(["a", "b"], 80), purity=rng.normal(size=80))
    cohort = with_columns(cohort, PAM50=cohort.clinical["label"])
    model = LearnedFusion(
        objective="labels", column="PAM50", heads=["purity"], max_epochs=1, n_iterations=1
    ).fit(cohort)
    assert adjusted_rand_score(cohort.clinical["label"], model.labels_) == 1
    evidence = evaluate_subtypes(
        cohort, model.labels_, model=model, options=replace(LITTLE, crosstabs=["Label"])
    )
    metrics, held_out = evidence.metrics(), evidence.tables()["held_out_predictions"]
    assert (
        abs(metrics["ari"]) < 0.1
        and metrics["r_squared"] < 0.1
        and not {"stability", "reassignment_ari"} & set(metrics)
    )
    expected = balanced_accuracy_score(cohort.clinical["label"], held_out["predicted_PAM50"])
    assert metrics["balanced_accuracy"] == pytest.approx(expected)
    assert metrics["r_squared"] == pytest.approx(
        r2_score(cohort.clinical["purity"], held_out["predicted_purity"])
    )
    assert score_labels(cohort, model.labels_, model=model)["ari"] == metrics["ari"]
    for name, table in evidence.tables().items():
        if name not in ("head_scores", "held_out_predictions"):
            assert not re.search(r"purity|PAM50|label\b", table.to_csv()), name

    again = validate_subtypes(model, cohort.select(cohort.patients[:60]), options=LITTLE).metrics()
    assert "ari" not in again and "balanced_accuracy" not in again


def test_a_patients_own_label_does_not_reach_its_held_out_prediction(cohort):
    model = LearnedFusion(3, objective=None, heads=["purity"], max_epochs=1, n_iterations=1).fit(cohort)
    held_out = model.cross_fit(cohort)
    own, purity = held_out["fold"] == 1, cohort.clinical["purity"]
    changed = model.cross_fit(with_columns(cohort, purity=purity.mask(own, -purity)))
    pd.testing.assert_frame_equal(changed[own], held_out[own])
    assert (changed["predicted_purity"] != held_out["predicted_purity"])[~own].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "labels", "column": "pam50"}, "pam50"),
        ({"objective": "labels", "column": "purity"}, "different values"),
        ({"objective": "labels", "adjust": ["label"]}, "adjust cannot hold"),
        ({"objective": "purity"}, "Name any other clinical column in heads"),
        ({"objective": None}, "nothing to train for"),
        ({"objective": {"labels": 0}}, "weight of labels"),
        ({"heads": ["time"]}, "cannot hold the outcome|is follow-up"),
        ({"heads": ["age", "AGE"]}, "same column"),
        ({"heads": nn.Identity()}, "heads must be"),
        ({"heads": {"sex": nn.LazyLinear(5)}}, "Give it 2"),
        ({"heads": {"survival": MeanAndSpread()}}, "Give it 1"),
        ({"encoder": nn.Linear(7, 2)}, "LazyLinear"),
        ({"optimizer": "Adamant"}, "torch.optim"),
        ({"optimizer": {"name": "SGD", "lr": 1}}, "set learning_rate"),
        ({"scheduler": "StepLR"}, "step_size"),
        ({"learning_rate": -1}, "learning_rate"),
    ],
)
def test_bad_settings(cohort, options, message):
    with pytest.raises(InputError, match=message):
        LearnedFusion(3, **options, **QUICK).fit(cohort)
