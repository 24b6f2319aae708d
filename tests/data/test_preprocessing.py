import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score

from stratify import Cohort, InputError
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort


def frame(values):
    return pd.DataFrame(values).rename(index="p{}".format, columns="f{}".format)


def fitted(cohort, **options):
    preprocessor = Preprocessor(**options)
    return preprocessor, preprocessor.fit_transform(cohort)


def as_frame(prepared, name):
    return pd.DataFrame(prepared.omics[name].numpy(), prepared.patients, prepared.features[name])


def agreement(prepared, name, labels):
    found = KMeans(labels.nunique(), n_init=5, random_state=0).fit_predict(prepared.omics[name])
    return adjusted_rand_score(labels, found)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def demo():
    return make_cohort(150, missing=0.2)


def test_steps_match_a_plain_version(rng):
    table = frame(rng.lognormal(4, 1.5, (130, 30)))
    table = table.mask(rng.random(table.shape) < 0.05)
    table.iloc[0, :20] = np.nan
    table.iloc[:40, 1] = np.nan
    table.iloc[5, 2] = -3
    table.iloc[6:, 3] = 0
    table = table.assign(flat=7, __no_feature=rng.random(130) * 1e6)
    preprocessor, prepared = fitted(Cohort({"mrna": table}))

    expected = np.log2(table.iloc[1:].drop(columns=["f1", "f3", "flat", "__no_feature"]).clip(lower=0) + 1)
    expected = expected.fillna(expected.median()).reindex(table.index, fill_value=0)
    assert list(prepared.features["mrna"]) == list(expected)
    np.testing.assert_allclose(prepared.omics["mrna"], expected, atol=1e-5)
    assert prepared.present[:, 0].tolist() == [False] + [True] * 129
    assert "No usable omic is left for 'p0'" in prepared.notes[-1]
    assert preprocessor.summary().loc["mrna", "dropped"].count("1 ") == 4


def test_counts_are_scaled_to_the_median_library(rng):
    counts = rng.poisson(rng.lognormal(4, 1.5, 40), (21, 40)) + 1
    totals = counts.sum(axis=1, keepdims=True)
    _, prepared = fitted(Cohort({"mrna": counts}))
    np.testing.assert_allclose(
        prepared.omics["mrna"], np.log2(counts / totals * np.median(totals) + 1), atol=1e-5
    )


@pytest.mark.parametrize(
    ("kind", "draw"),
    [
        ("binary", lambda rng, shape: rng.random(shape) < 0.1),
        ("continuous", lambda rng, shape: rng.beta(1, 5, shape)),
        ("continuous", lambda rng, shape: rng.integers(-2, 3, shape)),
        ("continuous", lambda rng, shape: rng.normal(size=shape) + 500 * (rng.random(shape) < 0.002)),
        ("log", lambda rng, shape: rng.gamma(4, 2, shape)),
    ],
)
def test_other_values_are_left_alone(rng, kind, draw):
    values = draw(rng, (80, 30))
    _, prepared = fitted(Cohort({"a": values}))
    assert prepared.kinds == {"a": kind}
    np.testing.assert_allclose(prepared.omics["a"].numpy()[values < 100], values[values < 100], rtol=1e-6)


def test_an_unclear_kind_must_be_stated(rng):
    values = rng.lognormal(4, 1.5, (40, 30)) - 30
    with pytest.raises(InputError, match=r"data\.kinds\.a="):
        fitted(Cohort({"a": values}))
    _, prepared = fitted(Cohort({"a": values}, kinds={"a": "linear"}))
    np.testing.assert_allclose(prepared.omics["a"], np.log2(values.clip(0) + 1), atol=1e-5)


@pytest.mark.parametrize(("mean", "spread", "width"), [(0, 100, 30), (500, 50, 30), (0, 1, 5)])
def test_gaussian_values_are_left_alone_in_any_unit(rng, mean, spread, width):
    values = rng.normal(mean, spread, (60, width))
    _, prepared = fitted(Cohort({"a": values}))
    assert prepared.kinds == {"a": "continuous"}
    np.testing.assert_allclose(prepared.omics["a"], values, rtol=1e-6)


@pytest.mark.parametrize(("mean", "rounding"), [(6, np.rint), (200, np.asarray)])
def test_depth_is_removed_from_shallow_and_from_flat_counts(rng, mean, rounding):
    depth = rng.uniform(0.2, 5, (80, 1))
    _, prepared = fitted(Cohort({"a": rounding(rng.poisson(mean, (80, 60)) * depth)}))
    totals = (prepared.omics["a"].exp2() - 1).sum(1)
    np.testing.assert_allclose(totals, totals[0], rtol=1e-4)


def test_one_logged_patient_among_counts_is_refused(rng):
    counts = rng.poisson(rng.lognormal(6, 1, 40), (30, 40)).astype(float)
    preprocessor, _ = fitted(Cohort({"a": counts}))
    counts[7] = np.log2(counts[7] + 1)
    with pytest.raises(InputError, match="'7' are on another scale"):
        preprocessor.transform(Cohort({"a": counts}))


def test_a_marker_of_a_small_subtype_is_kept_unless_asked(rng):
    table = frame(rng.gamma(4, 2, (100, 5)))
    table.iloc[10:, 0] = 0
    assert "f0" in fitted(Cohort({"mrna": table}))[1].features["mrna"]
    assert "f0" not in fitted(Cohort({"mrna": table}), max_zero_share=0.2)[1].features["mrna"]


def test_order_does_not_matter_and_the_cohort_is_not_written_to(demo):
    before = {name: table.copy() for name, table in demo.omics.items()}
    shuffled = {n: t.sample(frac=1, random_state=0).iloc[:, ::-1] for n, t in reversed(demo.omics.items())}
    one, first = fitted(demo, adjust=["sex"])
    other, second = fitted(Cohort(shuffled, demo.clinical), adjust=["sex"])
    partial = Cohort({name: table.iloc[:, 20:] for name, table in demo.omics.items()}, demo.clinical)
    for a, b in ((first, second), (one.transform(partial), other.transform(partial))):
        for name in demo.omics:
            expected = as_frame(a, name)
            np.testing.assert_allclose(as_frame(b, name).reindex_like(expected), expected, atol=1e-5)
    assert all(table.equals(before[name]) for name, table in demo.omics.items())


def test_a_patient_is_prepared_alone_as_in_a_batch_and_as_in_training(demo):
    preprocessor, prepared = fitted(demo, adjust=["age", "stage"])
    for row in range(0, 150, 10):
        alone = preprocessor.transform(demo.select(demo.patients[[row]]))
        expected = prepared.select(torch.tensor([row]))
        assert alone.present.equal(expected.present)
        assert all(values.equal(expected.omics[name]) for name, values in alone.omics.items())


@pytest.mark.parametrize("rounded", [False, True])
def test_sequencing_depth_is_removed(rng, rounded):
    cohort = make_cohort(120)
    scaled = cohort.omics["mrna"].mul(rng.uniform(0.2, 5, 120), axis=0)
    _, prepared = fitted(Cohort({"mrna": scaled.round() if rounded else scaled}))
    assert prepared.kinds["mrna"] == "counts"
    assert agreement(prepared, "mrna", cohort.clinical["label"]) > 0.95


def test_adjusting_recovers_subtypes_under_a_batch_shift(rng):
    source = make_cohort(160)
    batch = rng.integers(1, 4, 160)  # codes, not amounts
    shifted = source.omics["mirna"] + rng.normal(0, 2, (4, 120))[batch]
    cohort = Cohort({"mirna": shifted}, source.clinical.assign(group=batch))
    labels = cohort.clinical["label"]
    assert agreement(fitted(cohort)[1], "mirna", labels) < 0.3
    assert agreement(fitted(cohort, adjust=["group"])[1], "mirna", labels) > 0.95

    preprocessor, _ = fitted(cohort.select(cohort.patients[:100]), adjust=["group", "age"])
    design = pd.get_dummies(batch).assign(age=cohort.clinical["age"].to_numpy()).to_numpy(float)
    model = LinearRegression().fit(design[:100], shifted[:100])
    expected = shifted[100:] - model.predict(design[100:]) + shifted[:100].mean()
    found = preprocessor.transform(cohort.select(cohort.patients[100:])).omics["mirna"]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    with pytest.raises(InputError, match="'group' is needed"):
        preprocessor.transform(Cohort({"mirna": shifted}))
    with pytest.raises(InputError, match="outcome"):
        fitted(cohort, adjust=["event"])


def test_features_match_across_spellings_and_by_a_map(rng, tmp_path):
    table = frame(rng.normal(size=(20, 6))).set_axis(
        ["ENSG01.5", "HLA-A", "1-Mar", "TP53", "MYC", "lost"], axis=1
    )
    preprocessor, prepared = fitted(Cohort({"mrna": table}))
    new = table.set_axis(["ENSG01.9", "HLA.A", "X1.Mar", "tp53", "probe", "other"], axis=1)
    new = pd.concat([new.assign(tp53=new["tp53"] + 1), new["tp53"] - 1], axis=1).iloc[:, ::-1]
    (tmp_path / "map.tsv").write_text("probe\tMYC\n1\tA1BG\n")
    replayed = preprocessor.transform(Cohort({"MRNA": new}), feature_map=tmp_path / "map.tsv")
    expected = as_frame(prepared, "mrna").assign(lost=table["lost"].median())
    np.testing.assert_allclose(replayed.omics["mrna"], expected, atol=1e-6)
    assert replayed.measured["mrna"].tolist() == [True] * 5 + [False]
    with pytest.raises(InputError, match=r"0 of the model's 6 mrna features.*feature_map"):
        preprocessor.transform(Cohort({"mrna": table.add_prefix("other ")}))


def test_genes_absent_from_a_maf_are_not_mutated(rng):
    preprocessor, _ = fitted(Cohort({"mutations": frame(rng.random((30, 6)) < 0.7)}))
    new = pd.DataFrame({"f2": [1]}, ["new"])
    new.attrs["format"] = "MAF"
    assert preprocessor.transform(Cohort({"mutations": new})).omics["mutations"].tolist() == [
        [0, 0, 1, 0, 0, 0]
    ]


@pytest.mark.parametrize("n_patients", [1, 30])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("mirna", np.exp2),
        ("mirna", lambda logs: logs - 8),
        ("mrna", np.log1p),
        ("methylation", lambda beta: np.log2(beta / (1 - beta))),
    ],
)
def test_another_scale_is_refused(demo, name, change, n_patients):
    with pytest.raises(InputError, match=f"{name} is on another scale"):
        fitted(demo)[0].transform(Cohort({name: change(demo.omics[name][:n_patients])}))


def test_standardize_brings_another_platform_to_the_training_scale(demo, rng):
    preprocessor, prepared = fitted(demo)
    logs = demo.omics["mirna"]
    other = Cohort({"mirna": logs * rng.uniform(0.5, 2, 120) - 20})
    found = as_frame(preprocessor.transform(other, standardize=True), "mirna")
    np.testing.assert_allclose(found, as_frame(prepared, "mirna").loc[logs.index], atol=1e-3)
    with pytest.raises(InputError, match="at least 10"):
        preprocessor.transform(other.select(logs.index[:3]), standardize=True)


def as_array(logs, rng):
    """What a microarray would make of logged values: a narrow range, and an offset for each probe."""
    return 4 + 8 / (1 + np.exp(2 - logs / 4)) + rng.normal(0, 0.1, logs.shape[1])


@pytest.fixture
def expression(rng):
    cohort = make_cohort(120, n_features=(1, 300))
    return cohort.omics["mirna"] + rng.normal(0, 2, 300), cohort.clinical["label"]


def test_another_platform_is_refused_but_no_part_of_the_same_one(expression, rng):
    logs, labels = expression
    preprocessor, _ = fitted(Cohort({"mrna": logs[:60]}))
    for new in (logs[60:], logs[60:61], logs[labels == "type 4"], logs.set_axis(logs.columns[::-1], axis=1)):
        assert preprocessor.transform(Cohort({"mrna": new})).present.all()
    for size in (3, 60):
        with pytest.raises(InputError, match=r"another platform.*standardize=patient"):
            preprocessor.transform(Cohort({"mrna": as_array(logs[-size:], rng)}))


def test_ranks_move_each_patient_alone_onto_the_training_scale(expression, rng):
    logs, _ = expression
    preprocessor, prepared = fitted(Cohort({"mrna": logs}))

    def moved(table):
        return as_frame(preprocessor.transform(Cohort({"mrna": table}), standardize="patient"), "mrna")

    shared = logs.iloc[:, 100:]
    new = np.exp2(shared).mul(rng.uniform(0.1, 10, 120), axis=0).mask(rng.random(shared.shape) < 0.05)
    found = moved(new)
    errors = (found - as_frame(prepared, "mrna"))[shared.columns].where(new.notna())
    assert errors.stack().std() < 0.25 * logs.std().mean()
    assert found.iloc[[7]].equals(moved(new.iloc[[7]].dropna(axis=1)))
    assert moved(np.sqrt(new)).equals(found)


def test_offsets_of_a_platform_do_not_swamp_steady_features(rng):
    spreads = np.repeat([0.1, 1.0], 200)
    logs = frame(rng.normal(rng.normal(9, 2, 400), spreads, (50, 400)))
    preprocessor, _ = fitted(Cohort({"mrna": logs}))
    new = preprocessor.transform(Cohort({"mrna": logs + rng.normal(0, 1, 400)}), standardize="patient")
    squares = ((as_frame(new, "mrna") - logs.mean()) / spreads).pow(2).mean()
    assert 0.7 < squares[:200].mean() < 1.3 and 0.7 < squares[200:].mean() < 1.3


def test_ranks_are_refused_where_only_one_side_is_centred(expression):
    logs, _ = expression
    scores = (logs - logs.mean()) / logs.std()
    for trained, new in ((logs, scores), (logs, scores[:1]), (scores, logs)):
        with pytest.raises(InputError, match=r"centred.*standardize=True"):
            fitted(Cohort({"mrna": trained}))[0].transform(Cohort({"mrna": new}), standardize="patient")
    with pytest.raises(InputError, match="Choose from"):
        fitted(Cohort({"mrna": logs}))[0].transform(Cohort({"mrna": logs}), standardize="rank")
