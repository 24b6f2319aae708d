import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn import metrics

from stratify.functional import graphs
from stratify.functional.distances import gram, row_products, squared_distances
from stratify.functional.scores import adjusted_rand_index, silhouette_samples


def test_distances_match_scipy_far_from_the_origin(generator):
    x = torch.randn(420, 30, generator=generator) + 1000
    x[7] = x[400]
    expected = cdist(x.double(), x.double(), "sqeuclidean")
    for found, rows in ((squared_distances(x), 420), (squared_distances(x[:9], x), 9)):
        np.testing.assert_allclose(found, expected[:rows], rtol=1e-4)
        assert found[7, 400] == 0


@pytest.mark.parametrize("shape", [(5, 3), (450, 120), (2, 200, 150)])
def test_products_of_rows_match_numpy_however_they_lie_in_memory(shape, generator):
    x, y = torch.randn(2, *shape, generator=generator)
    for left, right in ((x, y), (x.mT.contiguous().mT, y), (x, y.mT.contiguous().mT), (x[..., 3:, :], y)):
        np.testing.assert_allclose(row_products(left, right), left.numpy() @ right.mT.numpy(), atol=1e-4)
    np.testing.assert_allclose(gram(x), x.double().numpy() @ x.double().mT.numpy(), atol=2e-4)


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


@pytest.mark.parametrize(("n", "n_twins"), [(12, 0), (410, 0), (410, 150)])
def test_propagation_along_edges_equals_the_dense_product_and_so_does_its_gradient(n, n_twins, generator):
    transitions = graphs.keep_largest(torch.rand(1, 2, n, n, generator=generator), 3)
    twins = torch.randperm(n, generator=generator)[:n_twins]
    transitions[0, 1, twins[:, None], twins] = torch.rand(n_twins, n_twins, generator=generator) / 50
    transitions[0, 1, 4] = 0
    messages = torch.rand(1, 2, n, n, generator=generator)
    messages, edges = messages + messages.mT, graphs.Edges(transitions)
    assert (edges.parts[-1].crowd is not None) == (n_twins > 0)
    found = graphs.propagate(transitions, messages, edges)
    torch.testing.assert_close(found, transitions @ messages @ transitions.mT, rtol=1e-5, atol=1e-5)

    inputs, target = (
        (transitions.requires_grad_(), messages.requires_grad_()),
        torch.rand(found.shape, generator=generator),
    )
    sparse, dense = (
        torch.autograd.grad(graphs.propagate(*inputs, known), inputs, target + target.mT)
        for known in (edges, None)
    )
    torch.testing.assert_close(sparse[0], dense[0] * edges.linked, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close((sparse[1] + sparse[1].mT) / 2, dense[1], rtol=1e-4, atol=1e-4)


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
