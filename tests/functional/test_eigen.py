import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from stratify.functional import eigen
from stratify.functional.distances import squared_distances
from stratify.functional.eigen import principal_components, top_eigenvectors
from stratify.nn.affinity import NeighbourGraph


def graph(n, groups, spread, generator):
    points = (
        torch.randn(n, 20, generator=generator).double() + spread * torch.eye(20)[torch.arange(n) % groups]
    )
    return NeighbourGraph()(squared_distances(points), torch.ones(n, dtype=torch.bool))


@pytest.mark.parametrize("spread", [0, 3, 100], ids=["close eigenvalues", "clusters", "disconnected"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-3), (torch.float64, 1e-8)])
def test_the_iterative_solver_finds_numpys_subspace(spread, dtype, tolerance, generator, monkeypatch):
    matrix = graph(300, 5, spread, generator)
    expected_values, expected = np.linalg.eigh(matrix.numpy())
    sizes = []
    monkeypatch.setattr(eigen, "eigh", lambda m: sizes.append(m.shape[-1]) or torch.linalg.eigh(m))
    values, vectors = top_eigenvectors(matrix.to(dtype), 5)
    assert max(sizes) < 300
    np.testing.assert_allclose(values, expected_values[:-6:-1], atol=tolerance)
    np.testing.assert_allclose(vectors @ vectors.T, expected[:, -5:] @ expected[:, -5:].T, atol=tolerance)


def test_large_negative_eigenvalues_do_not_mislead_the_solver(generator):
    sides = torch.arange(300) % 2
    matrix = graph(300, 5, 3, generator) * (0.01 + (sides != sides.unsqueeze(1)))  # nearly bipartite
    expected = np.linalg.eigvalsh(matrix.numpy())
    assert expected[0] < -0.9 * expected[-1]
    np.testing.assert_allclose(top_eigenvectors(matrix, 6)[0], expected[:-7:-1], atol=1e-8)


@pytest.mark.parametrize(
    "spreads",
    [torch.ones(60), torch.ones(4), torch.tensor([12.0, *[1] * 59])],
    ids=["flat", "low rank", "one large"],
)
def test_a_gram_matrix_is_solved_without_a_full_decomposition(spreads, generator, monkeypatch):
    x = torch.randn(300, len(spreads), generator=generator) * spreads
    expected = np.linalg.eigvalsh((x @ x.T).double().numpy())[:-11:-1]
    sizes = []
    monkeypatch.setattr(eigen, "eigh", lambda m: sizes.append(m.shape[-1]) or torch.linalg.eigh(m))
    values, vectors = top_eigenvectors(x @ x.T, 10, semidefinite=True)
    assert max(sizes) < 300
    np.testing.assert_allclose(values, expected, atol=1e-5 * expected[0])
    np.testing.assert_allclose(x @ (x.T @ vectors), vectors * values, atol=1e-4 * expected[0])


def test_gradcheck(generator):
    half = torch.randn(2, 7, 7, generator=generator, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda m: top_eigenvectors(m + m.mT, 3), [half])


def test_the_subspace_has_the_right_gradient_at_repeated_eigenvalues():
    def projector(half):
        vectors = top_eigenvectors(half + half.T, 3)[1]
        return vectors @ vectors.T

    matrix = torch.diag(torch.tensor([2.0, 2, 2, 1, 1, 0], dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(projector, [matrix])


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_principal_components_match_scikit_learn(shape, generator):
    values = torch.randn(shape, generator=generator).double()
    found = principal_components(values - values.mean(0))[:, :5]
    np.testing.assert_allclose(found.abs(), np.abs(PCA(5).fit_transform(values)), atol=1e-8)


def test_sparse_graphs_have_the_eigenvalues_of_a_full_decomposition(generator):
    links = (torch.rand(2, 420, 420, generator=generator) < 0.01).float()
    graphs = links + links.mT
    values, vectors = top_eigenvectors(graphs, 3)
    torch.testing.assert_close(values, torch.linalg.eigvalsh(graphs)[:, -3:].flip(-1), rtol=1e-4, atol=0)
    torch.testing.assert_close(graphs @ vectors, vectors * values[:, None], rtol=0, atol=1e-3)
