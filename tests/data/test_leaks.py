"""The outcome among the features or covariates is refused, and chance agreement with it is not."""

import numpy as np
import pandas as pd
import pytest

from stratify import Cohort, CoxRisk, ICluF, InputError, LearnedFusion, SCFARisk
from stratify.data.leaks import refuse_outcome_values
from stratify.evaluation.risk import evaluate_risk, validate_risk
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes

COPIES = {
    "months": lambda time, event: time / 30.4,
    "whole years": lambda time, event: time // 365,
    "negated logarithm": lambda time, event: -np.log(time),
    "jittered": lambda time, event: time + np.arange(len(time)) % 7 * 5,
    "of the dead": lambda time, event: time.where(event == 1),
    "of the living": lambda time, event: time.where(event == 0),
    "0 for the living": lambda time, event: time * event,
    "0 for the dead": lambda time, event: time * (1 - event),
    "with gaps": lambda time, event: time.where(np.arange(len(time)) % 2 == 0),
    "event": lambda time, event: event,
    "event as 2 and 1": lambda time, event: 2 - event,
    "event with a slip": lambda time, event: event.where(np.arange(len(time)) != 3, 1 - event),
    "cause of death": lambda time, event: event * (1 + np.arange(len(time)) % 3),
}


def noise(n=80, p=40, seed=0):
    random, ids = np.random.default_rng(seed), [f"P{row:03}" for row in range(n)]
    follow_up = {"time": np.ceil(random.exponential(900, n)), "event": random.integers(2, size=n)}
    return pd.DataFrame(random.normal(size=(n, p)), ids).add_prefix("g"), pd.DataFrame(follow_up, ids)


def leaking(copy="months", seed=0):
    mrna, clinical = noise(seed=seed)
    mrna.insert(20, "x", COPIES[copy](clinical["time"], clinical["event"]))
    return Cohort({"mrna": mrna.iloc[::-1]}, clinical, sources={"mrna": "mrna.csv"})


def with_names(*names):
    return {
        "mrna": pd.DataFrame(np.ones((3, 600 + len(names))), columns=[*range(300), *names, *range(300, 600)])
    }


@pytest.mark.parametrize("name", ["OS_MONTHS", "days_to_death", "vital_status", "os.time", "futime", "Label"])
def test_one_unmistakable_name_anywhere_is_refused(name):
    with pytest.raises(InputError, match=f"has the clinical columns '{name}'"):
        Cohort(with_names(name))


def test_genes_named_like_endpoints_are_features():
    Cohort(with_names("DSS", "OS", "PFS", "STAT1", "TIMELESS", "DEAF1", "death"))


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_of_the_outcome_is_refused_by_its_values(copy):
    for seed in range(5):
        with pytest.raises(InputError, match=r"mrna\.csv .* values of 'x' repeat the .* Remove"):
            refuse_outcome_values(leaking(copy, seed))


@pytest.mark.parametrize("model", [CoxRisk(), SCFARisk(), ICluF(2), LearnedFusion(2, objective="survival")])
def test_every_fit_refuses(model):
    with pytest.raises(InputError, match="repeat the follow-up time"):
        model.fit(leaking())


def test_a_stray_table_is_refused():
    mrna, clinical = noise()
    stray = pd.DataFrame({"a": clinical["time"] / 7, "b": clinical["event"]}).iloc[10:]
    with pytest.raises(
        InputError, match=r"extra .* 'a' repeat the follow-up time and .* 'b' repeat the event"
    ):
        evaluate_risk(CoxRisk(), Cohort({"mrna": mrna, "extra": stray}, clinical))


def test_a_new_cohort_is_checked_when_it_is_scored():
    mrna, clinical = noise(seed=1)
    train = Cohort({"mrna": mrna.assign(x=mrna["g0"] ** 2)}, clinical)
    new, subtyper = leaking("event"), ICluF(2).fit(train)
    with pytest.raises(InputError, match="repeat the event"):
        validate_risk(CoxRisk().fit(train), new)
    with pytest.raises(InputError, match="repeat the event"):
        evaluate_subtypes(new, subtyper.predict(new), model=subtyper)


@pytest.mark.parametrize("column", ["seen", "state"])
def test_covariates_and_adjust_are_checked_by_value(column):
    mrna, clinical = noise()
    clinical = clinical.assign(seen=clinical["time"] / 7, state=clinical["event"].map({0: "well", 1: "gone"}))
    cohort = Cohort({"mrna": mrna}, clinical)
    for option in ("covariates", "adjust"):
        with pytest.raises(
            InputError, match=f"{option} cannot hold the outcome, but the values of '{column}'"
        ):
            CoxRisk(**{option: [column]}).fit(cohort)
    with pytest.raises(InputError, match="covariates cannot hold"):
        evaluate_subtypes(cohort, np.arange(80) % 2, options=EvidenceOptions(covariates=[column]))


def test_the_year_of_diagnosis_is_a_covariate_although_it_sets_the_censoring():
    mrna, clinical = noise()
    clinical["year"] = (2020 - clinical["time"] / 365).where(clinical["event"] == 0, 2015 + mrna["g0"])
    CoxRisk(covariates=["year"]).fit(Cohort({"mrna": mrna}, clinical))


@pytest.mark.parametrize("n", [2, 6, 9, 12, 16, 24, 40])
def test_chance_agreement_in_small_wide_cohorts_passes(n):
    mrna, clinical = noise(n, 20_000, seed=n)
    omics = {
        "mrna": mrna,
        "protein": mrna.iloc[:, :2000].where(mrna > 0),
        "mutations": (mrna > 1).astype(float),
    }
    refuse_outcome_values(Cohort(omics, clinical))


def test_a_rare_mutation_of_the_few_dead_and_a_strong_marker_pass():
    mrna, clinical = noise()
    clinical["event"] = (np.arange(80) < 2).astype(int)
    marker = mrna["g0"] * 0.6 + np.log(clinical["time"])
    refuse_outcome_values(Cohort({"mrna": mrna.assign(rare=clinical["event"], marker=marker)}, clinical))
