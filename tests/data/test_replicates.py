"""Replicates are found, and stay on one side of every split."""

import numpy as np
import pandas as pd
import pytest
import torch

from stratify import Cohort, CoxRisk, InputError, LearnedFusion, SCFARisk
from stratify.data import replicates
from stratify.data.replicates import replicate_groups
from stratify.evaluation.benchmark.scores import half_splits, score_risk_model
from stratify.evaluation.risk import evaluate_risk, validate_risk
from stratify.functional.cox_path import event_folds
from stratify.methods.risk import cox_risk, scfa_risk
from stratify.training.data import CohortData


def cohort_of(values, patient=None, seed=0):
    """Rows with ids that tell nothing. Those of one `patient` share their follow-up."""
    random, ids = np.random.default_rng(seed), [f"S{row:04}" for row in range(len(values))]
    patient = np.arange(len(ids)) if patient is None else patient
    time, event = np.ceil(random.exponential(900, len(ids))), random.random(len(ids)) < 0.6
    clinical = pd.DataFrame({"time": time[patient], "event": event[patient].astype(int)}, ids)
    return Cohort({"mrna": pd.DataFrame(values, ids)}, clinical)


def replicated(copies=2, noise=0.3, n=60, p=200, seed=0):
    """Noise profiles, and each row's patient."""
    random = np.random.default_rng(seed)
    patient = random.permutation(np.repeat(np.arange(n), copies))
    return random.normal(size=(n, p))[patient] + noise * random.normal(size=(len(patient), p)), patient


def finds(cohort, patient):
    return replicate_groups(cohort).tolist() == pd.factorize(patient)[0].tolist()


def stay_together(folds, patient):
    return (pd.Series(np.asarray(folds)).groupby(patient).nunique() == 1).all()


VALUES, PATIENT = replicated()
COHORT = cohort_of(VALUES, PATIENT)


@pytest.mark.parametrize("copies", [2, 3])
@pytest.mark.parametrize("noise", [0, 0.3, 0.5])
def test_replicates_are_found_with_the_same_follow_up_another_or_none(copies, noise):
    values, patient = replicated(copies, noise)
    assert finds(cohort_of(values, patient), patient)
    assert finds(cohort_of(values), patient)
    assert finds({"mrna": values}, patient)


def test_one_pair_among_counts_of_uneven_depth():
    random, patient = np.random.default_rng(0), np.r_[np.arange(60), 7]
    rates = np.exp(5 + random.normal(size=(60, 300)))[patient] * random.uniform(0.2, 5, (61, 1))
    assert finds(cohort_of(random.poisson(rates)), patient)


def test_equal_mutations_are_replicates_only_with_the_same_follow_up():
    values, patient = replicated(noise=0)
    assert finds(cohort_of(values > 1), np.arange(120))
    assert finds(cohort_of(values > 1, patient), patient)


def test_a_profile_filed_twice_does_not_join_patients_whom_another_omic_tells_apart():
    protein, mrna = np.random.default_rng(0).normal(size=(2, 100, 100))
    protein[1], mrna[1] = protein[0], -mrna[0]
    assert replicate_groups({"protein": protein, "mrna": mrna}).is_unique


@pytest.mark.parametrize("seed", range(3))
def test_patients_who_are_merely_alike_are_not_replicates(seed):
    random = np.random.default_rng(seed)
    normal = random.normal(size=(300, 100))
    centres = 20 * random.normal(size=(50, 100))
    amplified = normal.copy()
    amplified[:2, 0] = 500
    for values in (
        normal + centres[np.arange(300) % 3],
        normal + centres[np.arange(300) % 50],
        normal + centres[np.where(np.arange(300) < 5, 0, 1)],
        normal[:, :3],
        normal[:, :12],
        normal[:10],
        normal[:, :2] @ centres[:2],
        normal[:, :15] > 1.3,
        amplified,
    ):
        assert replicate_groups(cohort_of(values, seed=seed)).is_unique


def test_ids_with_a_replicate_ending():
    ids = ["A_rep1", "A_rep2", "B1", "B1.Replicate-2", "prep1", "prep2", "C_1", "C_2"]
    ids += [f"tumour_rep{number}" for number in range(12)]
    mrna = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 5)), ids)
    assert finds({"mrna": mrna}, np.r_[0, 0, 1, 1, 2:18])


def test_groups_of_one_change_no_fold():
    event, groups = torch.arange(50) % 3 == 0, torch.arange(50).flip(0) * 2
    plain = event_folds(event, 5, generator=torch.Generator().manual_seed(0))
    assert torch.equal(
        plain, event_folds(event, 5, generator=torch.Generator().manual_seed(0), groups=groups)
    )


def test_noise_scores_at_chance_after_one_search(monkeypatch):
    searches, search = [], replicates._profile_pairs
    monkeypatch.setattr(replicates, "_profile_pairs", lambda cohort: searches.append(1) or search(cohort))
    evidence = evaluate_risk(CoxRisk(), COHORT)
    assert stay_together(evidence.patients["fold"], PATIENT) and len(searches) == 1
    assert evidence.metrics()["c_index"] < 0.65
    assert (
        sum("120 samples look like replicates of 60 patients: 'S0000' = " in n for n in evidence.notes) == 1
    )


@pytest.mark.parametrize(
    ("module", "model"), [(cox_risk, CoxRisk()), (scfa_risk, SCFARisk(protocol="merged", n_repeats=1))]
)
def test_inner_folds(module, model, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        module, "event_folds", lambda *a, **k: drawn.append(event_folds(*a, **k)) or drawn[-1]
    )
    model.fit(COHORT).predict(COHORT[[0, 1]])
    assert drawn and all(stay_together(folds, PATIENT) for folds in drawn)


def test_learned_fusion():
    model = LearnedFusion(2, objective="survival", max_epochs=0).fit(COHORT)
    assert stay_together(model.cross_fit(COHORT)["fold"], PATIENT)
    held_out = CohortData(COHORT, ["survival"], validation_fraction=24.5 / len(COHORT)).held_out
    assert stay_together(held_out, PATIENT) and held_out.sum() == 24


def test_half_splits_and_a_given_split():
    splits = half_splits(COHORT, 3, seed=0)
    assert all(stay_together(splits[split], PATIENT) for split in splits)
    parted = splits[0].copy()
    parted[parted.idxmax()] = False
    scores = score_risk_model(CoxRisk(), COHORT, parted)
    assert scores["n_patients"] == 60 and splits[0].idxmax() in scores["caveat"]
    with pytest.raises(InputError, match="Every test patient is a replicate"):
        score_risk_model(CoxRisk(), COHORT, pd.Series(PATIENT, COHORT.patients).duplicated())


def test_events_of_replicates_count_once():
    clinical = COHORT.clinical.assign(event=(PATIENT < 4).astype(int))
    with pytest.raises(InputError, match="4 events, too few"):
        evaluate_risk(CoxRisk(), COHORT.with_clinical(clinical))


def test_a_very_large_cohort_is_searched_in_blocks(monkeypatch):
    monkeypatch.setattr(replicates, "MAX_FULL_SEARCH", 100)
    monkeypatch.setattr(replicates, "BLOCK", 60)
    assert finds(COHORT, PATIENT)
    assert finds(cohort_of(replicated(noise=0)[0]), PATIENT)
    assert replicate_groups(cohort_of(np.random.default_rng(1).normal(size=(300, 50)))).is_unique


def test_validation_does_not_score_a_named_replicate_of_a_training_patient():
    def named(ending, rows):
        omic, clinical = (
            table.iloc[rows].add_suffix(ending, axis=0) for table in (plain.omics["mrna"], plain.clinical)
        )
        return Cohort({"mrna": omic}, clinical)

    plain = cohort_of(np.random.default_rng(1).normal(size=(80, 20)))
    model = CoxRisk().fit(named("_rep1", slice(50)))
    for ending in ("_rep2", ""):
        notes = validate_risk(model, named(ending, slice(40, 80))).notes
        assert "Not scored: 10 patients that the model was fitted on." in notes
