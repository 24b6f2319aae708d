"""Whole methods against independent computations, on data that need no download."""

import json
from pathlib import Path

import icluf_loops as loops
import numpy as np
import pytest
from scipy.stats import zscore

import stratify

FROZEN = json.loads((Path(__file__).parents[1] / "oracles" / "network_fusion.json").read_text())


def cohort_of(omics):
    tables = {f"omic{number}": np.array(values) for number, values in enumerate(omics)}
    return stratify.Cohort(tables, kinds=dict.fromkeys(tables, "continuous"))


@pytest.mark.parametrize(("method", "name"), [(stratify.SNF, "snf"), (stratify.NEMO, "nemo")])
def test_the_baselines_give_the_matrices_of_r(method, name):
    found = method(3).fit(cohort_of(FROZEN["omics"])).similarity_
    np.testing.assert_allclose(found, FROZEN[name], atol=1e-5)


def test_stratifier_passes_messages_between_graphs_of_correlations():
    rng = np.random.default_rng(0)
    omics = [4 * np.eye(3, 12).repeat(2, 1)[np.arange(36) % 3] + rng.normal(size=(36, 24)) for _ in range(3)]
    weights = np.array([3, 2, 1]) / 6
    by_hand = {f"omic{number}": weight for number, weight in enumerate(weights)}
    model = stratify.Stratifier(3, omic_weights=by_hand).fit(cohort_of(omics))
    profiles = [zscore(x - x.mean(0), axis=1) for x in omics]
    start = [loops.neighbour_graph(x) for x in profiles]
    expected = loops.pass_messages(start, 3, along_edges=True, weights=weights)
    np.testing.assert_allclose(model.similarity_, expected, atol=1e-5)
    assert np.abs(expected - np.average(start, 0, weights)).max() > 1e-2
