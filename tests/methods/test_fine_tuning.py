import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from sklearn.metrics import adjusted_rand_score
from torch import nn

import stratify
from stratify import Cohort, InputError, LearnedFusion
from stratify.data.interactions import make_interaction_cohort
from stratify.evaluation.subtypes import EvidenceOptions, validate_subtypes

QUICK = {"max_epochs": 2, "n_iterations": 1}
WHOLE = make_interaction_cohort(660)
FIRST, SECOND, NEW = (
    WHOLE.select(WHOLE.patients[rows]) for rows in (slice(500), slice(500, 560), slice(560, None))
)


def ari(model, cohort):
    return adjusted_rand_score(cohort.clinical["label"], model.predict(Cohort(cohort.omics)))


def elsewhere(cohort, shift=0.0):
    """One omic only, whose features are in another order and spelling. Some are lost, and one is new."""
    table = cohort.omics["omic1"].iloc[:, ::-1].drop(columns="omic1_0").assign(omic1_59=1.0)
    table = table.assign(extra=np.arange(len(table)) % 7).rename(columns=str.upper)
    return Cohort({"omic1": table + shift * np.cos(np.arange(table.shape[1]))}, cohort.clinical)


@pytest.fixture(scope="module")
def pretrained():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        encoder = nn.Sequential(nn.LazyLinear(32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 8))
    options = {"max_epochs": 15, "n_iterations": 1, "batch_size": 100}
    return LearnedFusion(objective="labels", encoder=encoder, **options).fit(FIRST)


@pytest.mark.parametrize(("freeze", "shift"), [((), 3), ("preparation", 0), (["preparation", "encoders"], 0)])
def test_a_small_cohort_with_other_features_gains_from_the_start(pretrained, tmp_path, freeze, shift):
    pretrained.save(tmp_path / "start")
    second, new = elsewhere(SECOND, shift), elsewhere(NEW, shift)
    model = LearnedFusion(objective="labels", start_from=tmp_path / "start", freeze=freeze, **QUICK).fit(
        second
    )
    assert ari(model, new) > 0.8 > 0.2 > ari(LearnedFusion(objective="labels", **QUICK).fit(second), new)
    before, after = (one.network_.encoders[0].state_dict() for one in (pretrained, model))
    assert all(torch.equal(before[name], after[name]) for name in before) == ("encoders" in freeze)
    assert ("EXTRA" in model.preprocessor_.features["omic1"]) == (not freeze)

    model.save(tmp_path / "tuned")
    pd.testing.assert_frame_equal(
        stratify.load(tmp_path / "tuned").predict_table(new), model.predict_table(new)
    )
    again = LearnedFusion(objective="labels", start_from=tmp_path / "tuned", max_epochs=0).fit(new)
    assert ari(again, second) > 0.7


def test_without_steps_a_frozen_start_predicts_what_it_did(pretrained):
    model = LearnedFusion(objective="labels", start_from=pretrained, freeze="preparation", max_epochs=0).fit(
        SECOND
    )
    pd.testing.assert_frame_equal(model.predict_proba(NEW), pretrained.predict_proba(NEW), atol=1e-5)


def test_a_new_head_learns_on_pretrained_encoders_and_is_cross_fitted(pretrained):
    before = {name: values.clone() for name, values in pretrained.module_.state_dict().items()}
    model = LearnedFusion(
        2, objective="survival", start_from=pretrained, freeze="encoders", learning_rate=1, **QUICK
    ).fit(SECOND)
    assert list(model.heads_) == ["survival"] and not model.trained_on_
    assert concordance_index(NEW.clinical["time"], -model.predict_risk(NEW), NEW.clinical["event"]) > 0.65
    assert model.cross_fit(SECOND)["risk"].notna().all()
    torch.testing.assert_close(pretrained.module_.state_dict(), before, rtol=0, atol=0)


def test_bad_starts(pretrained):
    few = Cohort({"omic1": SECOND.omics["omic1"].iloc[:, :20]}, SECOND.clinical)
    cases = [
        ({"start_from": pretrained}, WHOLE.select(WHOLE.patients[450:]), "no score would be held out"),
        ({"start_from": pretrained}, few, "needs half"),
        ({"start_from": pretrained, "freeze": "preparation"}, few, "needs half"),
        ({"start_from": pretrained, "encoder": nn.Identity()}, SECOND, "its own encoder"),
        ({"start_from": pretrained, "freeze": "kernel"}, SECOND, "freeze may hold"),
        ({"start_from": LearnedFusion()}, SECOND, "fitted LearnedFusion"),
        ({"freeze": "encoders"}, SECOND, "start_from"),
    ]
    for options, cohort, message in cases:
        with pytest.raises(InputError, match=message):
            LearnedFusion(2, **options, **QUICK).fit(cohort)


@pytest.mark.parametrize("patients", [True, False])
def test_the_patients_of_pretraining_are_never_scored_later(tmp_path, patients):
    first = FIRST.select(FIRST.patients[:60])
    start = LearnedFusion(2, objective=["survival", "labels"], max_epochs=0).fit(first)
    LearnedFusion(2, start_from=start, max_epochs=0).fit(SECOND).save(tmp_path / "model", patients=patients)
    assert (first.patients[0] in (tmp_path / "model/model.json").read_text()) == patients
    model, options = stratify.load(tmp_path / "model"), EvidenceOptions(resamples=0, permutations=99)
    assert not {"ari", "logrank_p"} & set(validate_subtypes(model, first, options=options).metrics())
    assert {"ari", "logrank_p"} < set(validate_subtypes(model, NEW, options=options).metrics())
    with pytest.raises(InputError, match="no score would be held out"):
        LearnedFusion(2, objective="labels", start_from=model, max_epochs=0).fit(first)
