"""What every estimator promises."""

import logging
import random
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import stratify
from stratify.data.synthetic import make_cohort

SUBTYPERS = {
    "auto": stratify.Stratifier(3),
    "icluf": stratify.ICluF(3),
    "icluf_original": stratify.ICluF(3, setting="original"),
    "scfa": stratify.SCFA(3),
    "learned": stratify.LearnedFusion(3, max_epochs=1),
    "snf": stratify.SNF(3),
    "nemo": stratify.NEMO(3),
    "kmeans": stratify.ConcatenatedKMeans(3),
    "consensus": stratify.ConsensusClustering(3),
}
ESTIMATORS = SUBTYPERS | {"scfa_risk": stratify.SCFARisk(), "cox": stratify.CoxRisk(covariates=["age"])}
subtypers = pytest.mark.parametrize("name", SUBTYPERS)
estimators = pytest.mark.parametrize("name", ESTIMATORS)


@pytest.fixture(scope="module")
def cohorts():
    cohort = make_cohort(110, 3, n_features=(120, 40, 80), separation=1.5, missing=0.15)
    return cohort.select(cohort.patients[:90]), cohort.select(cohort.patients[90:])


@pytest.fixture(scope="module")
def models(cohorts):
    return {name: clone(estimator).fit(cohorts[0]) for name, estimator in ESTIMATORS.items()}


@subtypers
def test_subtypes_are_numbered_by_size(name, models, cohorts):
    model = models[name]
    assert model.labels_.index.equals(cohorts[0].patients)
    sizes = model.labels_.value_counts().sort_index()
    assert list(sizes.index) == [1, 2, 3] and sizes.is_monotonic_decreasing
    assert model.confidence_.between(0, 1).all()
    assert (model.predict(cohorts[0]) == model.labels_).mean() >= (0.85 if "original" in name else 0.95)


@pytest.mark.parametrize("name", [name for name in SUBTYPERS if name != "icluf_original"])
def test_planted_subtypes_are_found_and_predicted(name, models, cohorts):
    labels = pd.concat([models[name].labels_, models[name].predict(cohorts[1])])
    assert adjusted_rand_score(pd.concat([cohort.clinical["label"] for cohort in cohorts]), labels) > 0.9


@estimators
def test_a_patient_gets_the_same_result_alone_as_in_a_batch(name, models, cohorts):
    new = cohorts[1]
    alone = pd.concat(models[name].predict_table(new.select([patient])) for patient in new.patients[:6])
    pd.testing.assert_frame_equal(alone, models[name].predict_table(new)[:6], atol=1e-4)


@estimators
def test_one_omic_is_enough_to_predict(name, models, cohorts):
    table = cohorts[1].omics["mirna"]
    result = models[name].predict(stratify.Cohort({"mirna": table}, cohorts[1].clinical[["age"]]))
    assert result.index.equals(table.index) and result.notna().all()


@estimators
def test_a_scrambled_patient_is_flagged(name, models, cohorts):
    table = cohorts[1].omics["methylation"].copy()
    table.iloc[0] = np.random.default_rng(0).permutation(table.iloc[0].to_numpy())
    flags = models[name].predict_table(stratify.Cohort({"methylation": table}, cohorts[1].clinical))[
        "unusual"
    ]
    assert flags.iloc[0] and flags.iloc[1:].mean() < 0.2


@estimators
def test_a_seed_fixes_the_result_and_global_state_is_kept(name, models, cohorts):
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            random.getstate(),
            torch.get_num_threads(),
            torch.get_default_dtype(),
            list(warnings.filters),
            logging.root.level,
        )

    before = state()
    again = clone(models[name]).fit(cohorts[0])
    assert state() == before
    pd.testing.assert_series_equal(again.predict(cohorts[1]), models[name].predict(cohorts[1]))


@estimators
def test_an_unfitted_estimator_says_so(name, cohorts):
    with pytest.raises(NotFittedError):
        ESTIMATORS[name].predict(cohorts[1])


def test_saved_models_predict_the_same_in_a_new_process(models, cohorts, tmp_path):
    new = tmp_path / "new"
    new.mkdir()
    for name, table in {**cohorts[1].omics, "clinical": cohorts[1].clinical}.items():
        table.to_csv(new / f"{name}.csv")
    for name, model in models.items():
        model.save(tmp_path / name)
    script = (
        "import sys, torch, stratify; torch.set_num_threads(1)\n"
        "for name in sys.argv[1:]:\n"
        "    stratify.load(name).predict_table(stratify.read_cohort('new')).to_csv(name + '.csv')"
    )
    subprocess.run([sys.executable, "-c", script, *models], cwd=tmp_path, check=True)
    for name, model in models.items():
        assert (tmp_path / f"{name}.csv").read_text() == model.predict_table(
            stratify.read_cohort(new)
        ).to_csv()


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "learned"])
def test_no_tensor_is_made_on_the_default_device(name, models, cohorts):
    with torch.device("meta"):
        found = clone(models[name]).fit(cohorts[0]).predict(cohorts[1])
    pd.testing.assert_series_equal(found, models[name].predict(cohorts[1]))
