import json
from pathlib import Path

import pytest
import torch

from stratify.functional.correlation import principal_axes, standardize_rows
from stratify.functional.minres import MIN_UNIQUENESS, minres, orient
from stratify.functional.varimax import varimax

CASES = json.loads((Path(__file__).parents[1] / "oracles" / "minres.json").read_text())["cases"]


def profiles(generator, n=20, k=3, p=60):
    def draw(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    return draw(n, k) @ draw(k, p) + draw(n, p)


def residual(correlation, loadings):
    return (correlation - loadings @ loadings.T).fill_diagonal_(0).square().sum()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['n_factors']} factors")
def test_agrees_with_psych(case, dtype):
    correlation, expected = (
        torch.tensor(case[key], dtype=torch.float64) for key in ("correlation", "loadings")
    )
    found = minres(correlation.to(dtype), case["n_factors"]).double()
    assert residual(correlation, found) <= residual(correlation, expected) * (1 + 1e-6)
    torch.testing.assert_close(found @ found.T, expected @ expected.T, atol=1e-3, rtol=0)

    # psych sorts the rotated factors by their sums of squares.
    rotated = orient(varimax(found))
    rotated = rotated[:, rotated.square().sum(0).argsort(descending=True)]
    torch.testing.assert_close(rotated, expected, atol=1e-3, rtol=0)


def test_a_batch_of_factor_counts_equals_single_fits(generator):
    correlation = profiles(generator, k=5).corrcoef()
    batch = varimax(minres(correlation, torch.tensor([2, 5, 3]), tol=1e-10))
    for loadings, k in zip(batch, (2, 5, 3), strict=True):
        torch.testing.assert_close(loadings[:, :k], varimax(minres(correlation, k, tol=1e-10)))
        assert not loadings[:, k:].any()


def test_a_root_gives_the_loadings_of_its_correlations(generator):
    x = profiles(generator)
    from_root = minres(standardize_rows(x), 3, is_root=True, tol=1e-10)
    torch.testing.assert_close(from_root, minres(x.corrcoef(), 3, tol=1e-10))


def test_a_heywood_case_is_a_fixed_point_of_principal_axes():
    correlation = torch.tensor([[1, 0.8, 0.8], [0.8, 1, 0.4], [0.8, 0.4, 1]], dtype=torch.float64)
    loadings = minres(correlation, 1, tol=1e-10)
    uniqueness = 1 - loadings.square().sum(1)
    assert uniqueness[0] < MIN_UNIQUENESS
    values, vectors = torch.linalg.eigh(correlation - uniqueness.clamp(min=MIN_UNIQUENESS).diag())
    torch.testing.assert_close(loadings[:, 0], vectors[:, -1].abs() * values[-1].sqrt())


@pytest.mark.parametrize("is_root", [False, True])
def test_gradients(generator, is_root):
    def fit(x):
        matrix = standardize_rows(x) if is_root else x.corrcoef()
        return minres(matrix, torch.tensor([1, 2]), is_root=is_root, tol=1e-12)

    assert torch.autograd.gradcheck(fit, profiles(generator, 9, 2, 14).requires_grad_(), fast_mode=True)


def test_varimax_gradients(generator):
    loadings = torch.randn(2, 12, 3, generator=generator, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(varimax, loadings, fast_mode=True)


def test_too_many_factors_are_refused():
    with pytest.raises(ValueError, match="4 factors"):
        minres(torch.eye(3), 4)


def test_a_constant_row_correlates_with_nothing():
    assert not standardize_rows(torch.full((1, 7), 0.1)).any()


@pytest.mark.parametrize("n_axes", [3, 50])
def test_principal_axes_are_singular_vectors(generator, n_axes):
    x = profiles(generator, n=50)
    overlap = principal_axes(x, n_axes, generator=generator).T @ torch.linalg.svd(x).Vh[:n_axes].T
    torch.testing.assert_close(overlap.abs(), torch.eye(n_axes, dtype=x.dtype), atol=1e-5, rtol=0)
