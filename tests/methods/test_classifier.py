import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics

from stratify import Cohort, ICluF, InputError, SubtypeClassifier
from stratify.data.synthetic import make_cohort
from stratify.evaluation.analyses.classification.accuracy import Accuracy
from stratify.evaluation.classification import evaluate_classifier
from stratify.evaluation.subtypes import EvidenceOptions, validate_subtypes


def planted(n, seed=0, shift=1.0, p=200):
    """Three unequal classes that differ in the first 30 features, under two strong factors."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(100)
    classes = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    values = rng.normal(size=(n, p)) + rng.normal(size=(n, 2)) @ fixed.normal(size=(2, p))
    values[:, :30] += shift * fixed.normal(size=(3, 30))[classes]
    ids = pd.Index([f"S{seed}x{i:04}" for i in range(n)])
    table = pd.DataFrame(values, ids).add_prefix("g")
    return Cohort({"protein": table}, pd.DataFrame({"label": np.array(["A", "B", "C"])[classes]}, ids))


def relabelled(cohort, labels):
    return Cohort(cohort.omics, cohort.clinical.assign(label=labels))


@pytest.fixture(scope="module")
def model():
    return SubtypeClassifier().fit(planted(200))


def test_probabilities_are_calibrated_where_classes_overlap():
    new = planted(3000, 1, shift=0.3)
    table = SubtypeClassifier().fit(planted(400, shift=0.3)).predict_table(new)
    is_right = table["subtype"] == new.clinical["label"]
    assert 0.6 < is_right.mean() < 0.9
    thirds = table.assign(right=is_right).groupby(pd.qcut(table["confidence"], 3), observed=True)
    assert (thirds["confidence"].mean() - thirds["right"].mean()).abs().max() < 0.06


@pytest.mark.parametrize("estimator", [SubtypeClassifier(), ICluF(3)])
def test_the_call_is_the_most_probable_subtype(estimator):
    cohort = make_cohort(60, 3, n_features=(30, 20, 20), separation=0.8, missing=0.2)
    table, chances = estimator.fit(cohort).predict_table(cohort), estimator.predict_proba(cohort)
    assert table["subtype"].tolist() == chances.idxmax(axis=1).tolist()
    assert (table["subtype"] == estimator.labels_).mean() > 0.9
    np.testing.assert_allclose(table["confidence"], chances.max(axis=1))
    np.testing.assert_allclose(softmax(estimator.transform(cohort), axis=1), chances, atol=1e-9)


def test_scores_are_out_of_fold_and_those_of_scikit_learn():
    cohort = planted(150, shift=0.5)
    labels = cohort.clinical["label"].copy()
    labels.iloc[:20], labels.iloc[20:22] = None, "rare"
    evidence = evaluate_classifier(SubtypeClassifier(), relabelled(cohort, labels), n_folds=3)
    scored, found = evidence.patients.dropna(subset="fold"), evidence.metrics()
    assert len(scored) == found["n_labelled"] == 128 and evidence.patients["subtype"].notna().sum() == 150
    assert "20 patients without a label" in " ".join(evidence.notes) and "'rare'" in " ".join(evidence.notes)
    pair = scored["label"].astype(str), scored["subtype"]
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(*pair))
    assert found["kappa"] == pytest.approx(metrics.cohen_kappa_score(*pair)) and found["beats_chance"]
    assert (evidence.tables()["confusion"].to_numpy() == metrics.confusion_matrix(*pair)).all()
    held_out = scored.index[scored["fold"] == 2]
    refit = SubtypeClassifier().fit(cohort.select(scored.index.drop(held_out)))
    pd.testing.assert_frame_equal(
        evidence.probabilities.loc[held_out], refit.predict_proba(cohort.select(held_out))
    )


def test_shuffled_labels_score_at_chance_despite_a_panel_and_replicates():
    cohort, rng = planted(90, p=600), np.random.default_rng(0)
    table, labels = cohort.omics["protein"], rng.permutation(cohort.clinical["label"])
    twice = pd.concat(
        [table, (table + rng.normal(0, 0.05, table.shape)).rename(lambda name: f"T{name[::-1]}")]
    )
    cohort = Cohort({"protein": twice}, pd.DataFrame({"label": [*labels, *labels]}, twice.index))
    evidence = evaluate_classifier(SubtypeClassifier(panel=20), cohort, n_folds=2)
    folds = evidence.patients["fold"][twice.index].tolist()
    assert folds[:90] == folds[90:] and not evidence.metrics()["beats_chance"]
    sizes = evidence.tables()["panel_sizes"]
    assert list(sizes.index) == [5, 10, 20, 50, 100, 200, "all"] and sizes["balanced_accuracy"].max() < 0.48
    assert evidence.patients["confidence"].mean() < 0.5


def test_a_panel_is_applied_by_hand_from_its_table():
    cohort = make_cohort(90, 3, n_features=(60, 40, 40), separation=0.8, missing=0.2)
    omics = {**cohort.omics, "mirna": 2 ** cohort.omics["mirna"].clip(0, 12)}
    cohort = Cohort(omics, cohort.clinical, kinds={"mirna": "linear", "mrna": "continuous"})
    model = SubtypeClassifier(panel=12).fit(cohort)
    totals, table = pd.DataFrame(0.0, cohort.patients, model.subtypes_), model.panel_table()
    for omic, rows in table.set_index("feature").groupby("omic"):
        weights, rows = rows.filter(like="weight_").set_axis(totals.columns, axis=1), rows.drop("(intercept)")
        values = cohort.omics[omic][rows.index]
        if (transform := rows["transform"].iloc[0]) != "none":
            assert transform == "log2(x + 1)"
            values = np.log2(values + 1)
        values = values.fillna(rows["if_missing"]).clip(rows["least"], rows["greatest"], axis=1)
        terms = np.tanh((values - rows["centre"]) / rows["width"]).assign(**{"(intercept)": 1})
        totals = totals.add(terms @ weights, fill_value=0)
    assert (table["feature"] != "(intercept)").sum() == 12 and table["omic"].nunique() > 1
    np.testing.assert_allclose(
        softmax(totals.loc[cohort.patients], axis=1), model.predict_proba(cohort), atol=1e-4
    )


def test_a_panel_needs_only_its_own_features():
    model, new = SubtypeClassifier(panel=8).fit(planted(200)), planted(50, 1)
    names = model.panel_table()["feature"][:-1]
    assert {int(name[1:]) for name in names} <= set(range(30))
    narrow = {"protein": new.omics["protein"][names]}
    pd.testing.assert_frame_equal(model.predict_proba(narrow), model.predict_proba(new), atol=1e-5)


def test_a_panel_refuses_a_cohort_without_its_omics():
    cohort = planted(60)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 5)), cohort.patients)
    model = SubtypeClassifier(panel=3).fit(Cohort({**cohort.omics, "noise": noise}, cohort.clinical))
    with pytest.raises(InputError, match="features are in protein"):
        model.predict({"noise": noise})
    assert (
        "guess for 10 patients"
        in model.prepare({"noise": noise, "protein": cohort.omics["protein"][10:]}).notes[-1]
    )


def test_absent_features_are_left_out_and_their_cost_is_stated(model):
    new = planted(600, 1)
    few = model.prepare(Cohort({"protein": new.omics["protein"].iloc[:, 24:44]}, new.clinical))
    stated = float(few.notes[-1].split("about ")[1].split("%")[0]) / 100
    assert stated == pytest.approx(model.score(few), abs=0.08) and model.score(few) < model.score(new) - 0.05
    before = model.predict_table(few)
    few.omics["protein"][:, ~few.measured["protein"]] = 50
    pd.testing.assert_frame_equal(model.predict_table(few), before)


def test_most_features_do_not_suffice_if_they_say_nothing(model):
    with pytest.raises(
        InputError, match=r"170 of the model's 200.*balanced accuracy of about [345]\d%.*too poor"
    ):
        model.predict({"protein": planted(20, 1).omics["protein"].iloc[:, 30:]})


def test_usual_values_in_unusual_combinations_are_flagged(model):
    table, rng = planted(400, 1).omics["protein"], np.random.default_rng(0)
    assert 0 < model.predict_table({"protein": table})["unusual"].mean() < 0.08
    uncorrelated = table.apply(rng.permutation)
    for features in (slice(None), slice(60)):
        assert model.predict_table({"protein": uncorrelated.iloc[:, features]})["unusual"].mean() > 0.8


def test_a_new_cohort_is_scored_by_its_own_spelling_of_the_labels(model):
    new = planted(60, 1)
    new = relabelled(new, new.clinical["label"].str.lower())
    found = validate_subtypes(model, new, options=EvidenceOptions(trees=0, markers=0)).metrics()
    assert found["balanced_accuracy"] == pytest.approx(model.score(new)) and model.score(new) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "histology"}, "no column 'histology'"),
        ({"column": "dose"}, "Name a column of classes"),
        ({"column": "lone"}, "two classes with at least 3"),
        ({"column": "g1"}, "as a feature"),
        ({"adjust": ["label"]}, "the column to learn"),
        ({"panel": 0}, "panel must be"),
    ],
)
def test_bad_input_is_named(options, message):
    cohort = planted(30, p=40)
    clinical = cohort.clinical.assign(dose=np.arange(30) / 7, lone=["a"] * 28 + ["b"] * 2, g1=["x", "y"] * 15)
    with pytest.raises(InputError, match=message):
        SubtypeClassifier(**options).fit(Cohort(cohort.omics, clinical))


def test_empty_columns_count_as_absent(model):
    table = planted(40, seed=1).omics["protein"].copy()
    table.iloc[:, :30] = np.nan
    with pytest.raises(InputError, match="too poor"):
        model.predict({"protein": table})


def test_a_new_cohort_is_judged_on_the_classes_that_it_has(model):
    def accuracy(*labels):
        cohort = relabelled(planted(30, seed=1), np.resize(labels, 30))
        return validate_subtypes(model, cohort, options=EvidenceOptions(resamples=0)).result(Accuracy)

    two = accuracy("A", "B", "new")
    assert two.chance == 0.5 and "leaves out 10 patients" in two.answer()[-1]
    assert accuracy("A").metrics()["beats_chance"] is None
