import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback
from sklearn.metrics import adjusted_rand_score
from torch import nn

import stratify
from stratify import Cohort, ICluF, InputError, LearnedFusion
from stratify.data.private_factors import make_private_factor_cohort
from stratify.data.synthetic import make_cohort
from stratify.evaluation.summary import score_labels
from stratify.nn.encoders import ResidualEncoder

QUICK = {"max_epochs": 2, "n_iterations": 2}


def ari(cohort, labels):
    return adjusted_rand_score(cohort.clinical["label"][labels.index], labels)


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(90, 3, n_features=(80, 40, 60), missing=0.15, separation=1.2)


@pytest.fixture(scope="module")
def hidden():
    return make_private_factor_cohort(240)


@pytest.fixture(scope="module")
def learned(hidden):
    return LearnedFusion(encoder={"omic2": ResidualEncoder()}).fit(hidden.select(hidden.patients[:160]))


def test_subtypes_behind_private_factors_are_found_and_predicted(hidden, learned):
    assert ari(hidden, ICluF(4).fit_predict(hidden)) < 0.05
    assert learned.n_clusters_ == 4
    assert ari(hidden, learned.labels_) > 0.95
    assert ari(hidden, learned.predict(hidden.select(hidden.patients[160:]))) > 0.95
    assert ari(hidden, learned.predict(hidden.select(hidden.patients[160:]).select_omics(["omic3"]))) > 0.95
    assert set(learned.feature_weights_["omic1"].nlargest(10).index) < {f"omic1_{i}" for i in range(30)}
    assert not learned.saw_survival_


@pytest.mark.parametrize(
    ("n", "k", "widths", "n_factors", "strength"),
    [
        (150, 5, (100, 100, 100), 20, 10),
        (150, 3, (2000, 100), 3, 2),
        (600, 5, (200, 500), 8, 5),
        (150, 3, (300, 300), 40, 3),
    ],
)
def test_private_factors_of_other_sizes(n, k, widths, n_factors, strength):
    cohort = make_private_factor_cohort(n, k, n_features=widths, n_factors=n_factors, strength=strength)
    assert ari(cohort, LearnedFusion(k, max_epochs=1).fit_predict(cohort)) >= 0.9


def test_held_out_loss_falls_and_every_parameter_moves(hidden, learned):
    losses = learned.history_["held_out_loss"]
    assert losses[learned.best_epoch_] < losses[1] < losses[0] / 2
    start = LearnedFusion(4, max_epochs=0, encoder=learned.encoder).fit(hidden).network_.state_dict()
    for name, values in learned.network_.named_parameters():
        assert values.requires_grad and not torch.equal(values, start[name]), name
    assert sum("log_alpha" in name for name in start) == 3


def test_gradients_alone_lower_the_weight_of_noise(cohort):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 50)), cohort.patients)
    model = LearnedFusion(3, screen=False, learning_rate=1.0, n_iterations=2)
    assert model.fit({**cohort.omics, "noise": noise}).omic_weights_["noise"] < 0.15  # from 0.25


@pytest.mark.parametrize("k", ["auto", 5])
def test_zero_epochs_gives_icluf(cohort, k):
    shuffled = cohort.select(cohort.patients[::-1])
    fixed = ICluF(k, compare=[2, 7], random_state=3).fit(shuffled)
    untrained = LearnedFusion(k, compare=[2, 7], max_epochs=0, random_state=3).fit(shuffled)
    pd.testing.assert_frame_equal(untrained.labels_by_k_, fixed.labels_by_k_)
    pd.testing.assert_frame_equal(untrained.similarity_, fixed.similarity_, check_exact=True)


def test_nuisance_omics_get_little_weight(shared):
    cohort, rng = stratify.read_cohort(shared / "cohorts/uvm"), np.random.default_rng(0)
    real = next(iter(cohort.omics.values()))
    nuisance = {
        "noise": pd.DataFrame(rng.normal(size=(len(real), 300)), real.index),
        "shuffled": real.set_axis(rng.permutation(real.index)),
    }
    weights = LearnedFusion(4).fit(cohort.omics | nuisance).omic_weights_
    assert weights.sum() == pytest.approx(1)
    assert weights[list(nuisance)].sum() < 0.1


def test_an_omic_that_many_patients_lack(shared):
    cohort = stratify.read_cohort(shared / "cohorts/cll")
    assert LearnedFusion(2).fit(cohort).history_["held_out_loss"].notna().all()


def test_the_default_ignores_survival_and_the_order_of_rows(cohort):
    first = LearnedFusion(3, **QUICK).fit(cohort)
    second = LearnedFusion(3, **QUICK).fit(Cohort(cohort.omics).select(cohort.patients[::-1]))
    pd.testing.assert_series_equal(first.labels_, second.labels_[cohort.patients])
    np.testing.assert_allclose(first.history_, second.history_, rtol=1e-4)
    with pytest.raises(InputError, match="has not seen survival"):
        first.cross_fit(cohort)


def test_recluster_uses_the_trained_network_for_any_omics(hidden, learned, monkeypatch):
    monkeypatch.setattr("stratify.methods.learned.lightning.train", None)
    part = learned.prepare(hidden).select(torch.arange(100, 240)).select_omics(["omic3", "omic2"])
    labels = learned.recluster(part, [4, 2], seed=0)
    assert ari(hidden, pd.Series(labels[0], part.patients)) > 0.95
    assert labels[1].max() == 1


def test_a_large_cohort_makes_its_estimates_from_a_sample(hidden, monkeypatch):
    monkeypatch.setattr("stratify.methods.learned.start.MAX_SAMPLE", 120)
    monkeypatch.setattr(LearnedFusion, "max_landmarks", 150)
    assert ari(hidden, LearnedFusion(4, batch_size=60, **QUICK).fit_predict(hidden)) > 0.95


@pytest.mark.parametrize(("n", "epochs", "steps"), [(100, 3, 12), (500, 1, 10)])
def test_a_larger_cohort_takes_no_more_steps(n, epochs, steps):
    class Count(Callback):
        def on_train_end(self, trainer, module):
            self.found = trainer.current_epoch, trainer.global_step

    count = Count()
    LearnedFusion(2, batch_size=20, trainer={"callbacks": count}).fit(make_cohort(n, 2, n_features=(20, 20)))
    assert count.found == (epochs, steps)


def test_what_cannot_be_learned_is_noted(cohort):
    few = cohort.select(cohort.patients[:12])
    small = LearnedFusion(2).fit(few)
    assert small.labels_.equals(ICluF(2).fit_predict(few))
    assert any("Nothing was learned" in note for note in small.notes_)
    alone = LearnedFusion(3, **QUICK).fit({"mrna": cohort.omics["mrna"]})
    assert any("No omic predicts another" in note for note in alone.notes_)


def test_fitting_leaves_global_state_and_the_given_stages_alone(cohort):
    encoder, kernel = (
        nn.Sequential(nn.LazyLinear(8), nn.Dropout()),
        stratify.nn.kernel.GaussianKernel(learnable=True),
    )
    state, alpha = torch.get_rng_state(), kernel.log_alpha.item()
    first, second = (LearnedFusion(3, encoder=encoder, kernel=kernel, **QUICK).fit(cohort) for _ in range(2))
    assert torch.equal(state, torch.get_rng_state())
    assert kernel.log_alpha == alpha and encoder[0].has_uninitialized_params()
    pd.testing.assert_frame_equal(first.similarity_, second.similarity_)


@pytest.fixture(scope="module")
def prognostic():
    """A weak subtype decides survival, beside a strong one that does not."""
    rng = np.random.default_rng(0)
    weak, strong = rng.integers(2, size=(2, 200, 1))
    omics = {
        name: np.hstack([weak * rng.normal(0, 1.5, 15), strong * rng.normal(0, 1.5, 85)])
        + rng.normal(size=(200, 100))
        for name in ("first", "second")
    }
    patients = pd.Index([f"P{number:03d}" for number in range(200)])
    clinical = {
        "time": rng.exponential(np.exp(-2 * weak[:, 0])),
        "event": rng.random(200) < 0.8,
        "label": weak[:, 0],
    }
    return Cohort(
        {name: pd.DataFrame(x, patients) for name, x in omics.items()}, pd.DataFrame(clinical, patients)
    )


def test_the_survival_objective_finds_the_subtypes_that_decide_survival(prognostic):
    train, test = prognostic.select(prognostic.patients[:140]), prognostic.select(prognostic.patients[140:])
    model = LearnedFusion(2, objective="survival").fit(train)
    assert ari(test, ICluF(2).fit(train).predict(test)) < 0.1
    assert ari(test, model.predict(Cohort(test.omics))) > 0.9
    risks = model.predict_risk(Cohort(test.omics)).groupby(test.clinical["label"]).mean()
    assert risks.iloc[1] > 2 * risks.iloc[0]
    assert model.history_["held_out_loss"][model.best_epoch_] < model.history_["held_out_loss"][0]


def test_cross_fitting_numbers_folds_alike_and_hides_a_patients_own_outcome(prognostic):
    model = LearnedFusion(2, objective="survival", **QUICK).fit(prognostic).rename(["b", "a"])
    held_out = model.cross_fit(prognostic)
    assert held_out.index.equals(prognostic.patients)
    assert held_out["fold"].value_counts().tolist() == [40] * 5
    assert (held_out["subtype"] == model.labels_).mean() > 0.85  # one fold numbered wrongly gives 0.8

    own = held_out["fold"] == 1
    time = prognostic.clinical["time"]
    changed = model.cross_fit(
        prognostic.with_clinical(prognostic.clinical.assign(time=time.mask(own, 1 / time)))
    )
    pd.testing.assert_frame_equal(changed[own], held_out[own])
    assert (changed["risk"] != held_out["risk"])[~own].all()


def test_shuffled_survival_is_significant_only_without_cross_fitting():
    cohort = make_cohort(60, 1, n_features=(600, 400))
    reported, in_sample = [], []
    for seed in range(5):
        shuffled = cohort.with_clinical(
            cohort.clinical.sample(frac=1, random_state=seed).set_axis(cohort.patients)
        )
        model = LearnedFusion(2, objective="survival", max_epochs=1, n_iterations=1).fit(shuffled)
        reported.append(score_labels(shuffled, model.labels_, model=model).get("logrank_p", 1))
        in_sample.append(score_labels(shuffled, model.labels_)["logrank_p"])
    assert max(in_sample) < 0.01
    assert np.median(reported) > 0.2 and sum(p < 0.05 for p in reported) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "cox"}, "Unknown objective"),
        ({"survival_share": 1}, "survival_share"),
        ({"max_epochs": -1}, "max_epochs"),
        ({"batch_size": 4}, "batch_size"),
        ({"temperature": 0}, "temperature"),
        ({"kernel": "laplace"}, "method.kernel._target_"),
        ({"encoder": {"protein": nn.Identity()}}, "the omics are mrna"),
        ({"trainer": {"precision": "bf16-true"}}, "bf16-mixed"),
        ({"objective": "survival"}, "Survival is needed"),
    ],
)
def test_bad_settings(cohort, options, message):
    with pytest.raises(InputError, match=message):
        LearnedFusion(3, **options).fit(cohort.omics)


def test_the_documented_stages_train_save_and_load(cohort, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {"cohort": cohort}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        assert len(block.splitlines()) < 40
        exec(block, names)
    model = names["model"]
    assert ari(cohort, model.labels_) > 0.8
    pd.testing.assert_frame_equal(names["loaded"].predict_table(cohort), model.predict_table(cohort))
    assert names["loaded"].fit(cohort).history_.equals(model.history_)
    with pytest.raises(InputError, match="custom class"):
        stratify.load("model")


def test_a_refit_estimates_the_weights_from_its_own_patients():
    first = make_private_factor_cohort(150, 3)
    model = LearnedFusion(3, max_epochs=1).fit(first)
    before = model.network_.encoders[0][0].relevance.clone()
    # Here the last features carry the subtypes, so the fit's weights would hide them.
    mirrored = {
        name: table.iloc[:, ::-1].set_axis(table.columns, axis=1) for name, table in first.omics.items()
    }
    prepared = replace(model.prepare(first), omics=LearnedFusion().prepare_training(mirrored).omics)
    assert adjusted_rand_score(first.clinical["label"], model.recluster(prepared, [3], seed=0)[0]) > 0.9
    assert torch.equal(model.network_.encoders[0][0].relevance, before)
