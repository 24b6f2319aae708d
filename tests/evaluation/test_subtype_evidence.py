import json

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from scipy import stats
from sklearn import metrics

from stratify import Cohort, ICluF, InputError
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.evaluation.drivers import top_feature_overlap
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes
from stratify.evaluation.summary import score_labels
from stratify.methods.subtyping import space

QUICK = {"permutations": 199, "resamples": 0, "trees": 0}


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(120, 3, n_features=(80, 40, 60))


@pytest.fixture(scope="module")
def model(cohort):
    return ICluF(n_clusters=3, compare=(2, 5)).fit(cohort)


@pytest.fixture(scope="module")
def evidence(cohort, model):
    return evaluate_subtypes(cohort, model.labels_, model=model, options=EvidenceOptions(omic_subsets=True))


def quick(cohort, labels, model=None, **options):
    return evaluate_subtypes(cohort, labels, model=model, options=EvidenceOptions(**QUICK | options))


def test_scores_match_scikit_learn(cohort):
    labels = cohort.clinical["label"].where(np.arange(120) % 7 > 0, "other")
    blocks = [values.double().numpy() for values in Preprocessor().fit_transform(cohort).omics.values()]
    features = np.hstack([block / np.sqrt(block.var(0).sum()) for block in blocks])
    scores = score_labels(cohort, labels.sample(frac=1, random_state=0))
    assert scores["silhouette"] == pytest.approx(metrics.silhouette_score(features, labels), abs=1e-5)
    assert scores["ari"] == pytest.approx(metrics.adjusted_rand_score(cohort.clinical["label"], labels))


def test_the_silhouette_does_not_depend_on_the_method(cohort):
    zeroed = cohort.omics["mrna"].copy()
    zeroed.iloc[:50, :20] = 0
    cohort = Cohort(cohort.omics | {"mrna": zeroed})
    original = ICluF(n_clusters=3, setting="original").fit(cohort)
    expected = score_labels(cohort, original.labels_)["silhouette"]
    assert quick(cohort, original.labels_, original, resamples=1).metrics()["silhouette"] == expected


def test_metrics_are_json_and_agree_with_the_cheap_scores(cohort, model, evidence):
    written = json.loads(json.dumps(evidence.metrics(), allow_nan=False))
    assert score_labels(cohort, model.labels_).items() <= written.items()
    assert (written["n_patients"], written["k"]) == (120, 3) and written["ari"] > 0.9
    assert written["structure_found"] and written["logrank_p"] < 0.01


def test_the_true_k_is_the_stable_one(cohort, evidence):
    finer = ICluF(5).fit(cohort)
    assert (
        evidence.metrics()["stability"]
        > 0.95
        > quick(cohort, finer.labels_, finer, resamples=3).metrics()["stability"]
    )
    assert evidence.tables()["patients"]["stability"].mean() > 0.98


def test_every_subset_of_the_omics_is_refitted(evidence):
    assert len(evidence.tables()["omic_subsets"]) == 7
    assert evidence.tables()["omic_subsets"].loc["mrna + mirna + methylation", "ari_with_subtypes"] == 1


def test_results_repeat_and_leave_global_seeds_alone(cohort, model, evidence):
    before = torch.get_rng_state()
    again = evaluate_subtypes(cohort, model.labels_, model=model, options=evidence.options)
    assert torch.equal(before, torch.get_rng_state())
    for name, table in evidence.tables().items():
        pd.testing.assert_frame_equal(table, again.tables()[name])


def test_markers_match_a_t_test_on_the_patients_who_have_the_omic():
    cohort = make_cohort(90, 3, n_features=(30, 20), missing=0.3)
    labels = cohort.clinical["label"]
    for marker in quick(cohort, labels, markers=2).tables()["markers"].query("omic == 'mirna'").itertuples():
        values = cohort.omics["mirna"][marker.feature].astype(float)
        inside = labels[values.index] == marker.subtype
        test = stats.ttest_ind(values[inside], values[~inside])
        assert marker.p == pytest.approx(test.pvalue, rel=1e-6)
        assert marker.effect_size == pytest.approx(
            test.statistic * (1 / inside.sum() + 1 / (~inside).sum()) ** 0.5
        )


def test_markers_go_both_ways_and_the_differential_table_ranks_every_feature():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    values = rng.normal(size=(60, 12)) + labels[:, None] * np.repeat([-5, 2], [9, 3])
    genes = pd.DataFrame(values).rename(columns={0: "ESR1|2099"})
    tables = quick(Cohort({"mrna": genes}), labels, markers=3).tables()
    assert tables["markers"].groupby(["subtype", "direction"], observed=True).size().tolist() == [3] * 4
    ranked = tables["differential"].query("subtype == 1")
    expected = stats.ttest_ind(values[labels == 1], values[labels == 0]).statistic
    np.testing.assert_allclose(ranked["t"], np.sort(expected)[::-1], rtol=1e-4)
    assert ranked.set_index("feature").loc["ESR1|2099", "gene"] == "ESR1"


def test_the_forest_credits_the_omic_and_features_that_carry_the_labels():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    signal = rng.normal(size=(90, 30))
    signal[:, :3] += 4 * np.eye(3)[labels]
    evidence = quick(Cohort({"noise": rng.normal(size=(90, 30)), "signal": signal}), labels, trees=100)
    top = evidence.importance.head(3)
    assert set(top["omic"]) == {"signal"} and sorted(map(int, top["feature"])) == [0, 1, 2]
    assert evidence.contributions.loc["signal", "top_quarter_share"] > 0.8


def test_overlap_of_top_features():
    def ranking(order):
        return pd.DataFrame({"omic": "mrna", "feature": list(order), "importance": [4, 3, 2, 1]})

    table = top_feature_overlap({"x": ranking("abcd"), "y": ranking("bacd"), "z": ranking("dbca")}, top=2)
    assert table[["first", "second", "shared", "by_chance"]].to_numpy().tolist() == [
        ["x", "y", 2, 1],
        ["x", "z", 1, 1],
        ["y", "z", 1, 1],
    ]


def test_mutation_frequencies_count_only_tested_patients(cohort):
    labels = cohort.clinical["label"]
    calls = pd.DataFrame(np.random.default_rng(0).random((120, 6)) < 0.2, cohort.patients).astype(float)
    calls["TP53"] = (labels == "type 3").astype(float).mask(np.arange(120) < 10)
    evidence = quick(Cohort(cohort.omics | {"mutation": calls.iloc[:100]}, cohort.clinical), labels)
    top, pooled = evidence.tables()["mutations"].iloc[0], evidence.mutations_by_prognosis.iloc[0]
    assert top[["feature", "share in type 1", "share in type 3"]].tolist() == ["TP53", 0, 1]
    assert top["carriers"] == (labels.iloc[10:100] == "type 3").sum()
    assert pooled["feature"] == "TP53" and pooled["share in poor"] > pooled["share in good"] == 0


def test_another_tools_labels_are_reassigned_and_random_ones_fare_badly(cohort):
    true = quick(cohort, cohort.clinical["label"].iloc[10:], resamples=None)
    random = quick(cohort, np.arange(120) % 3, resamples=None)
    assert true.metrics()["reassignment_ari"] > 0.95 and random.metrics()["reassignment_ari"] < 0.1
    assert true.metrics()["n_patients"] == 110 and "10 patients without a label" in " ".join(true.notes)


def test_a_large_cohort_is_sampled_and_says_so(cohort, model, evidence, monkeypatch):
    monkeypatch.setattr(space, "MAX_PATIENTS", 70)
    sampled = quick(cohort, model.labels_, model, resamples=5, trees=5)
    assert sampled.metrics()["n_sampled"] == sampled.tables()["patients"]["silhouette"].count() == 70
    assert sampled.metrics()["silhouette"] == pytest.approx(evidence.metrics()["silhouette"], abs=0.02)
    pd.testing.assert_frame_equal(sampled.tables()["markers"], evidence.tables()["markers"])


@pytest.fixture
def supervised(cohort):
    """A model whose own labels give survival away, while its held-out ones know nothing."""
    model, clinical = ICluF(n_clusters=2, compare=(3,)).fit(cohort), cohort.clinical
    model.labels_ = model.labels_by_k_[2] = 1 + (clinical["time"] < clinical["time"].median())
    rng = np.random.default_rng(0)
    held_out = {"subtype": rng.integers(1, 3, 120), "risk": rng.normal(size=120), "fold": 0}
    model.saw_survival_, model.cross_fit = True, lambda _: pd.DataFrame(held_out, cohort.patients)
    return model


def test_a_model_that_saw_survival_is_judged_by_cross_fitting_alone(cohort, supervised):
    evidence = quick(cohort, supervised.labels_, supervised, omic_subsets=True)
    held_out, clinical = supervised.cross_fit(cohort), cohort.clinical
    assert evidence.survival.outcome["group"].tolist() == held_out["subtype"].tolist()
    assert evidence.metrics()["logrank_p"] > 0.05 > score_labels(cohort, supervised.labels_)["logrank_p"]
    assert score_labels(cohort, supervised.labels_, model=supervised)["logrank_p"] > 0.05
    expected = concordance_index(clinical["time"], -held_out["risk"], clinical["event"])
    assert evidence.metrics()["c_index"] == pytest.approx(expected)
    assert evidence.by_k["logrank_p"].count() == 1 and "logrank_p" not in evidence.tables()["omic_subsets"]


def test_predictions_for_such_a_models_training_patients_get_no_survival_test(cohort, supervised):
    seen = cohort.select(cohort.patients[:60])
    evidence = quick(seen, supervised.labels_[:60], supervised)
    assert "logrank_p" not in evidence.metrics() and "60 patients with these ids" in " ".join(evidence.notes)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([1, 2], {}, "2 labels for 120 patients"),
        (pd.Series([1], ["S1"]), {}, "No patient of the cohort has a label"),
        (pd.Series([1, 2], ["P001", "P001"]), {}, "more than one label"),
        (range(120), {}, "at most 100 subtypes"),
        (None, {"crosstabs": ["receptor"]}, "no column 'receptor'"),
        (None, {"covariates": ["time"]}, "cannot hold the outcome"),
        (None, {"trees": -1}, "trees must be a whole number"),
    ],
)
def test_bad_input(cohort, labels, options, message):
    with pytest.raises(InputError, match=message):
        quick(cohort, cohort.clinical["label"] if labels is None else labels, **options)


def test_a_refit_that_fails_costs_only_its_own_analysis(cohort, model, monkeypatch):
    def refuse(*_, **__):
        raise InputError("Too small to factor.")

    monkeypatch.setattr(model, "recluster", refuse)
    evidence = quick(cohort, model.labels_, model, resamples=2, omic_subsets=True)
    assert (
        "stability" not in evidence.metrics()
        and len(evidence.tables()["omic_subsets"]) == 1
        and "logrank_p" in evidence.metrics()
    )
    assert sum("Too small to factor." in note for note in evidence.notes) == 7


def test_another_tools_labels_can_be_scored_after_adjustment(cohort):
    labels = cohort.clinical["label"]
    evidence = evaluate_subtypes(cohort, labels, adjust=["label"], options=EvidenceOptions(**QUICK))
    assert evidence.metrics()["silhouette"] < 0 < score_labels(cohort, labels)["silhouette"]
    assert evidence.metrics()["confounded_by"] == ["label"]


def test_labels_may_be_a_tensor_or_one_column_and_the_seed_a_numpy_integer(cohort, model):
    expected = quick(cohort, model.labels_, seed=3).metrics()
    for labels in (model.labels_.to_frame(), torch.tensor(model.labels_.to_numpy())):
        assert quick(cohort, labels, seed=np.int64(3)).metrics() == expected
    with pytest.raises(InputError, match="3 columns"):
        quick(cohort, model.labels_by_k_)


def test_follow_up_without_events_is_mentioned(cohort, model):
    found = quick(cohort.with_clinical(cohort.clinical.assign(event=False)), model.labels_)
    assert "logrank_p" not in found.metrics() and "Survival was not compared" in " ".join(found.notes)


def test_cross_fitting_that_finds_one_subtype_gives_p_of_one(cohort, supervised, monkeypatch):
    held_out = supervised.cross_fit(cohort).assign(subtype=1)
    monkeypatch.setattr(supervised, "cross_fit", lambda _: held_out)
    assert quick(cohort, supervised.labels_, supervised).metrics()["logrank_p"] == 1
    assert score_labels(cohort, supervised.labels_, model=supervised)["logrank_p"] == 1


def test_the_forest_sees_an_omic_in_tiny_units():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    omics = {
        "molar": 1e-9 * (rng.normal(size=(60, 20)) + 3 * labels[:, None]),
        "noise": rng.normal(size=(60, 20)),
    }
    assert quick(Cohort(omics), labels, trees=20).contributions["share"]["molar"] > 0.8
