"""What every risk model promises, then what is particular to each."""

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from pandas.testing import assert_series_equal
from sklearn.base import clone

import stratify
from stratify.data.synthetic import make_cohort
from stratify.errors import InputError
from stratify.methods.risk.risk_model import NO_SIGNAL

MODELS = {
    "scfa": stratify.SCFARisk(n_repeats=1),
    "cox": stratify.CoxRisk(),
    "cox with covariates": stratify.CoxRisk(covariates=["age", "sex", "stage"]),
}
COHORT = make_cohort(400, n_features=(80, 40, 60), missing=0.3)
TRAIN, TEST = COHORT.select(COHORT.patients[:140]), COHORT.select(COHORT.patients[140:])
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def c_index(risk, cohort):
    clinical = cohort.clinical.loc[risk.index]
    return concordance_index(clinical["time"], -risk, clinical["event"])


def changed(cohort, **columns):
    return cohort.with_clinical(cohort.clinical.assign(**columns))


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    return clone(MODELS[request.param]).fit(TRAIN)


def test_new_patients_are_ranked_nearly_as_well_as_by_their_true_subtype(fitted):
    risk = fitted.predict(TEST)
    assert risk.index.equals(TEST.patients) and (risk > 0).all() and fitted.found_signal_
    assert c_index(risk, TEST) > c_index(TEST.clinical["label"].str[-1].astype(float), TEST) - 0.04


def test_a_patient_s_risk_is_the_same_alone_as_in_a_batch(fitted):
    together = fitted.predict(TEST)
    for patient in TEST.patients[:6]:
        assert fitted.predict(TEST.select([patient])).item() == pytest.approx(together[patient], rel=1e-9)


@pytest.mark.parametrize("omic", COHORT.omics)
def test_any_one_omic_predicts_on_the_scale_of_all(fitted, omic):
    alone = np.log(fitted.predict(TEST.select_omics([omic])))
    together = np.log(fitted.predict(TEST))[alone.index]
    assert alone.corr(together) > 0.7 and 0.6 < alone.std() / together.std() < 1.4


def test_prediction_needs_no_survival(fitted):
    blind = TEST.with_clinical(TEST.clinical.drop(columns=["time", "event"]))
    assert_series_equal(fitted.predict(blind), fitted.predict(TEST))


def test_survival_curves_fall_and_average_to_the_training_cohort_s(fitted):
    from lifelines import KaplanMeierFitter

    curves = fitted.predict_survival(TEST)
    assert (curves.diff(axis=1).iloc[:, 1:] <= 0).all(axis=None) and curves.stack().between(0, 1).all()
    start, later, unknown = fitted.predict_survival(TEST, [0, 1000, 1e6]).mean()
    observed = KaplanMeierFitter().fit(TRAIN.clinical["time"], TRAIN.clinical["event"]).predict(1000)
    assert start == 1 and later == pytest.approx(observed, abs=0.05) and np.isnan(unknown)


def test_a_saved_model_predicts_the_same(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    pd.testing.assert_frame_equal(
        stratify.load(tmp_path / "model").predict_table(TEST), fitted.predict_table(TEST)
    )


def test_the_fit_ignores_row_order_the_default_device_and_the_global_seed(fitted):
    state, backwards = torch.get_rng_state(), TRAIN.select(TRAIN.patients[::-1])
    with torch.device("meta"):
        model = clone(fitted).fit(backwards)
        risk, curves = model.predict(TEST), model.predict_survival(TEST)
    assert_series_equal(risk, fitted.predict(TEST), rtol=1e-3)
    assert curves.notna().all(axis=None) and torch.equal(state, torch.get_rng_state())


@each_model
def test_patients_without_follow_up_are_counted_and_get_a_risk(model):
    time = TRAIN.clinical["time"].mask(TRAIN.patients < "P004", np.nan).mask(TRAIN.patients == "P010", -5)
    cohort = changed(TRAIN, time=time)
    model = clone(model).fit(cohort)
    assert model.n_without_follow_up_ == 4 and any("4 patients" in note for note in model.notes_)
    assert np.isfinite(model.predict(cohort)).sum() == len(cohort)


@each_model
def test_bad_survival_is_named(model):
    cases = {
        "clinical table": stratify.Cohort(TRAIN.omics),
        "no survival": TRAIN.with_clinical(TRAIN.clinical.drop(columns=["time", "event"])),
        "0 events": changed(TRAIN, event=0),
        "3 events": changed(TRAIN, event=(TRAIN.patients < "P004").astype(int)),
    }
    for message, cohort in cases.items():
        with pytest.raises(InputError, match=message):
            clone(model).fit(cohort)


@each_model
def test_no_signal_is_said(model):
    # When every event comes on one day, no patient outlives another.
    model = clone(model).fit(changed(TRAIN, time=100, event=1))
    assert not model.found_signal_ and NO_SIGNAL in model.notes_
    assert model.predict(TEST).std() < 0.05


@each_model
def test_an_omic_that_few_patients_have_gives_no_wild_risk(model):
    rare = TRAIN.omics["mirna"].loc[lambda frame: frame.index.isin(TRAIN.omics["mrna"].index)][:5]
    model = clone(model).fit(stratify.Cohort({"mrna": TRAIN.omics["mrna"], "mirna": rare}, TRAIN.clinical))
    assert (model.predict(TEST.select_omics(["mirna"])) == 1).all() or model.covariate_names
    assert np.log(model.predict(TEST.select_omics(["mrna", "mirna"]))).abs().max() < 4


def test_scfa_needs_more_patients_than_factors():
    with pytest.raises(InputError, match="15 factors"):
        stratify.SCFARisk().fit(changed(TRAIN, event=1).select(TRAIN.patients[:12]))


def test_the_paper_s_protocol_factors_new_patients_with_the_training_ones(tmp_path):
    stratify.SCFARisk(protocol="merged", n_repeats=1).fit(TRAIN).save(tmp_path / "model")
    model = stratify.load(tmp_path / "model")
    many, few = (model.predict(TEST.select(TEST.patients[:count])) for count in (100, 10))
    assert c_index(many, TEST) > 0.62 and not np.allclose(many[:10], few, rtol=1e-3)
    with pytest.raises(InputError, match="protocol"):
        stratify.SCFARisk(protocol="joint").fit(TRAIN)


def planted(n=500, seed=0):
    """Noise, but for two genes, a mutation, age and one treatment arm."""
    rng, ids = np.random.default_rng(seed), [f"S{number}" for number in range(n)]
    genes, noise = (
        pd.DataFrame(rng.normal(size=(n, 150)), ids).add_prefix(name) for name in ("gene", "noise")
    )
    mutations = pd.DataFrame(rng.random((n, 20)) < 0.15, ids).astype(float).add_prefix("mutation")
    clinical = pd.DataFrame({"age": rng.normal(60, 10, n), "arm": rng.choice(list("ABC"), n)}, ids)
    effect = 0.7 * (genes["gene3"] - genes["gene7"]) + 1.3 * mutations["mutation5"]
    effect += 0.05 * clinical["age"] + 0.9 * (clinical["arm"] == "B")
    clinical = clinical.assign(
        time=np.ceil(1e4 * rng.exponential(np.exp(-effect))), event=rng.random(n) < 0.8
    )
    return stratify.Cohort({"genes": genes, "noise": noise, "mutations": mutations}, clinical), effect


def test_cox_finds_planted_features_and_explains_each_risk_exactly():
    (train, _), (test, effect) = planted(), planted(seed=1)
    model = stratify.CoxRisk(covariates=["age", "arm"]).fit(train)
    strongest = model.coefficients_.set_index("feature")["log_hazard_ratio"][:3]
    assert np.sign(strongest).to_dict() == {"gene3": 1, "gene7": -1, "mutation5": 1}
    assert model.members_["penalty"].nunique() == 3
    log_risk = np.log(model.predict(test))
    assert log_risk.corr(effect) > 0.95
    explained = model.explain(test, top=3)
    assert np.allclose(explained.groupby("patient")["contribution"].sum()[test.patients], log_risk)
    assert explained.loc[test.omics["genes"]["gene3"].idxmax(), "feature"].iloc[0] == "gene3"


def test_covariates_are_not_shrunk():
    cohort = planted(150)[0].select_omics(["noise"])
    table = cohort.clinical.assign(B=cohort.clinical["arm"] == "B", old=cohort.clinical["age"] > 60)
    cohort = cohort.with_clinical(table)
    wanted = (
        CoxPHFitter()
        .fit(table[["time", "event", "B", "old"]], "time", "event")
        .predict_log_partial_hazard(table)
    )
    model = stratify.CoxRisk(covariates=["B", "old"]).fit(cohort)
    assert np.allclose(model.clinical_model_(table), wanted, atol=0.005)
    in_model = model.explain(cohort).query("omic == 'clinical'").groupby("patient")["contribution"].sum()
    assert np.allclose(in_model[table.index], wanted, atol=0.15)


def test_awkward_covariates_give_moderate_risks():
    clinical = TRAIN.clinical
    site = pd.Series("main", TRAIN.patients).mask(
        TRAIN.patients.isin(clinical.query("event == 0").index[:3]), "rare"
    )
    cohort = changed(TRAIN, age=clinical["age"][10:], twice=2 * clinical["age"], site=site, same="x", one=1)
    model = stratify.CoxRisk(covariates=["age", "twice", "site", "same", "one"]).fit(cohort)
    assert np.log(model.predict(cohort)).abs().max() < 8
    assert np.isfinite(model.predict(changed(cohort, site="new", age=np.nan))).all()


def test_an_outcome_or_an_absent_column_is_refused_as_a_covariate():
    for name, message in {"Time": "outcome", "event": "outcome", "height": "no column 'height'"}.items():
        with pytest.raises(InputError, match=message):
            stratify.CoxRisk(covariates=[name]).fit(TRAIN)


@pytest.mark.parametrize(
    ("model", "least"),
    [
        (stratify.SCFARisk(), 0.701),
        (stratify.CoxRisk(), 0.725),
        (stratify.CoxRisk(covariates=["age", "sex"]), 0.735),
    ],
)
def test_accuracy_on_the_reference_splits(shared, model, least):
    scores = []
    for name in ("acc", "meso", "uvm", "laml", "sarc"):
        cohort = stratify.read_cohort(shared / "cohorts" / name)
        splits = pd.read_csv(shared / "reference" / f"{name}_splits.tsv", sep="\t", index_col=0)
        fresh = clone(model)
        if fresh.covariate_names and "stage" in cohort.clinical:
            fresh.set_params(covariates=["age", "sex", "stage"])
        for _, half in splits.iloc[:, :5].items():
            train, test = (cohort.select(half.index[half == side]) for side in ("train", "test"))
            scores.append(c_index(fresh.fit(train).predict(test), cohort))
    assert np.mean(scores) >= least
