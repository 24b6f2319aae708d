import pytest
import torch

from stratify.nn.factor_analysis import FactorAnalysis


@pytest.fixture
def profiles(generator):
    def draw(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    return draw(16, 3) @ draw(3, 40) + draw(16, 40)


def test_projection_is_least_squares_on_correlations(profiles):
    analysis = FactorAnalysis()
    loadings = analysis(profiles[:12], torch.tensor([2, 3]))
    projected = analysis.project(profiles[12:], analysis.projection(profiles[:12], loadings))
    for fitted, found, k in zip(loadings, projected, (2, 3), strict=True):
        expected = torch.linalg.lstsq(fitted[:, :k], profiles.corrcoef()[:12, 12:]).solution.T
        torch.testing.assert_close(found[:, :k], expected)
        assert not found[:, k:].any()


def test_gradients_reach_training_and_new_patients(profiles):
    analysis = FactorAnalysis(tol=1e-12, max_iter=500)

    def both(x):
        loadings = analysis(x[:12], torch.tensor([2, 3]))
        return loadings, analysis.project(x[12:], analysis.projection(x[:12], loadings))

    assert torch.autograd.gradcheck(both, profiles.requires_grad_(), fast_mode=True)


def test_default_gradients_in_single_precision_are_close_to_exact(profiles):
    def gradient(analysis, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(analysis(x, 3).pow(3).sum(), x)[0].double()

    exact = gradient(FactorAnalysis(tol=1e-12, max_iter=500), profiles)
    assert (gradient(FactorAnalysis(), profiles.float()) - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("n_distinct", [2, 4, 8])
def test_gradients_are_finite_with_duplicate_and_constant_patients(profiles, n_distinct):
    x = torch.cat([profiles[:n_distinct].repeat(3, 1), torch.ones(2, 40)]).float().requires_grad_()
    loadings = FactorAnalysis()(x, torch.tensor([2, 3, 5]))
    loadings.pow(3).sum().backward()
    assert loadings.isfinite().all()
    assert not loadings[:, -2:].any()
    assert x.grad.isfinite().all()


def test_tensors_follow_the_input_device(profiles):
    analysis = FactorAnalysis()
    expected = analysis(profiles, 3)
    profiles.requires_grad_()
    with torch.device("meta"):
        loadings = analysis(profiles, 3)
        analysis.project(profiles, analysis.projection(profiles, loadings)).sum().backward()
    torch.testing.assert_close(loadings, expected)
