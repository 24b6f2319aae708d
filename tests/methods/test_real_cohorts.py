"""Accuracy on real cohorts, and agreement with the R programs."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

import stratify
from stratify import nn
from stratify.functional.distances import squared_distances

LABELLED = ["acc", "esca", "sarc", "thym", "uvm", "brca_jive", "kidney"]


@pytest.fixture(scope="module")
def labelled(shared):
    return [stratify.read_cohort(shared / "cohorts" / name) for name in LABELLED]


def reference(shared, name):
    return pd.read_csv(shared / "reference" / f"{name}.tsv", sep="\t", index_col=0)


def mean_ari(method, cohorts, *, auto=False):
    scores = []
    for cohort in cohorts:
        known = cohort.clinical["label"].dropna()
        labels = method("auto" if auto else min(known.nunique(), 5)).fit_predict(cohort)
        scores.append(adjusted_rand_score(known, labels[known.index]))
    return np.mean(scores)


def test_icluf_and_stratifier_find_the_known_subtypes(labelled):
    assert mean_ari(stratify.ICluF, labelled) >= 0.52
    assert mean_ari(stratify.Stratifier, labelled) >= 0.56
    assert mean_ari(stratify.Stratifier, labelled, auto=True) >= 0.44


@pytest.mark.parametrize(("method", "in_r"), [(stratify.SNF, 0.46), (stratify.NEMO, 0.45)])
def test_baselines_score_like_the_r_programs(method, in_r, labelled):
    assert mean_ari(method, labelled) == pytest.approx(in_r, abs=0.03)


def test_the_original_setting_agrees_with_the_authors_program(shared):
    scores = []
    for name in ("acc", "meso", "uvm", "laml", "thym"):
        cohort = stratify.read_cohort(shared / "cohorts" / name)
        ours = stratify.ICluF(2, setting="original", compare=[3, 4, 5]).fit(cohort).labels_by_k_
        theirs = reference(shared, f"{name}_labels").loc[ours.index]
        scores += [
            adjusted_rand_score(ours[k], theirs[f"icluf_k{k}_seed{seed}"]) for k in ours for seed in range(3)
        ]
    assert np.mean(scores) >= 0.75


def test_snf_and_nemo_matrices_match_r(shared):
    distances = {}
    for name in ("mrna", "mirna", "methylation"):
        table = pd.read_csv(shared / "cohorts" / "acc" / f"{name}.tsv.gz", sep="\t", index_col=0).T
        table = table.loc[:, table.std() > 1e-12]
        table = table if name == "methylation" else np.log2(table + 1)
        distances[name] = squared_distances(torch.tensor(((table - table.mean()) / table.std()).to_numpy()))
    stack, present = torch.stack(list(distances.values())), torch.ones(3, 79, dtype=torch.bool)
    affinities = nn.DensityAffinity()(stack, present)
    found = {
        "snf_mirna_affinity": affinities[1],
        "snf_fused": nn.CrossDiffusion()(affinities, present),
        "nemo_fused": nn.NeighbourAverage(13)(nn.DensityAffinity(13, squared=True)(stack, present), present),
    }
    for name, matrix in found.items():
        np.testing.assert_allclose(matrix, reference(shared, f"acc_{name}"), atol=1e-8, err_msg=name)


# In float32, two of one patient's SNF neighbours, 2.5e-6 apart, count as tied and share the last place.
@pytest.mark.parametrize(("method", "tolerance"), [(stratify.SNF, 1e-3), (stratify.NEMO, 1e-5)])
def test_the_estimators_give_those_matrices(method, tolerance, shared, labelled):
    expected = reference(shared, f"acc_{method.__name__.lower()}_fused")
    found = method(3).fit(labelled[0]).similarity_.loc[expected.index, expected.index]
    np.testing.assert_allclose(found, expected, atol=tolerance)
