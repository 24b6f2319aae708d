import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn import metrics

from stratify.functional import graphs
from stratify.functional.distances import squared_distances
from stratify.functional.scores import adjusted_rand_index, silhouette_samples


def test_distances_match_scipy_far_from_the_origin(generator):
    x = torch.randn(420, 30, generator=generator) + 1000
    x[7] = x[400]
    expected = cdist(x.double(), x.double(), "sqeuclidean")
    for found, rows in ((squared_distances(x), 420), (squared_distances(x[:9], x), 9)):
        np.testing.assert_allclose(found, expected[:rows], rtol=1e-4)
        assert found[7, 400] == 0


@pytest.mark.parametrize("width", [5, 50, 203, 1001])
def test_largest_values_equal_a_sort(width, generator):
    matrix = torch.randint(40, (3, 9, width), generator=generator).float()
    assert torch.equal(graphs.largest_values(matrix, 7).sort().values, matrix.sort().values[..., -7:])


def test_neighbours_tied_for_the_last_place_share_it():
    kept = graphs.keep_largest(torch.tensor([[9.0, 4, 4, 1, 4, 4]]), 3)
    assert kept.tolist() == [[9, 2, 2, 0, 2, 2]]


def test_a_patient_with_many_twins_has_its_smallest_positive_distance_as_scale():
    points = torch.tensor([[0.0]] * 4 + [[3.0], [5.0]])
    pairs = graphs.comparable_pairs(torch.ones(6, dtype=torch.bool), points.dtype)
    scales = graphs.local_scales(squared_distances(points), 2, pairs)
    assert scales.tolist() == pytest.approx([3, 3, 3, 3, 2.5, 3.5])


def test_propagation_along_edges_equals_the_dense_product(generator):
    transitions = graphs.keep_largest(torch.rand(2, 3, 12, 12, generator=generator), 3)
    transitions[1, 2, 4] = 0
    messages = torch.rand(2, 3, 12, 12, generator=generator)
    messages = messages + messages.mT
    found = graphs.propagate(transitions, messages, graphs.Edges.of(transitions))
    torch.testing.assert_close(found, transitions @ messages @ transitions.mT)


def test_a_pair_is_averaged_over_the_omics_that_both_patients_have():
    present = torch.tensor([[True, True, True], [True, True, False]])
    stack = torch.tensor([2.0, 4.0])[:, None, None] * (present.unsqueeze(-1) & present.unsqueeze(-2))
    assert graphs.mix_omics(stack, torch.ones(1, 2), present)[0, 0].tolist() == [3, 3, 2]


def test_scores_match_scikit_learn(generator):
    labels = torch.randint(4, (6, 60), generator=generator)
    labels[0, 0] = 4  # alone in its cluster
    points = torch.randn(60, 3, generator=generator).double()
    silhouettes = silhouette_samples(torch.cdist(points, points), labels)
    agreement = adjusted_rand_index(labels, labels[1])
    for row, silhouette, ari in zip(labels, silhouettes, agreement, strict=True):
        np.testing.assert_allclose(silhouette, metrics.silhouette_samples(points, row), atol=1e-6)
        assert ari.item() == pytest.approx(metrics.adjusted_rand_score(row, labels[1]))
