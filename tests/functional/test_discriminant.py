import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression

from stratify.functional import low_rank
from stratify.functional.blocks import Columns
from stratify.functional.calibration import calibrated_weights
from stratify.functional.discriminant import Gaussians, fit_gaussians, positions_in
from stratify.functional.scores import indicators


def test_leaving_features_out_gives_the_marginal_likelihoods(generator):
    means, factors, x = (
        torch.randn(shape, generator=generator).double() for shape in [(3, 9), (9, 2), (5, 9)]
    )
    noise, kept = torch.rand(9, generator=generator).double() + 0.1, torch.arange(9) % 3 > 0
    slopes, intercepts = Gaussians(means, factors, noise, torch.where(kept, 0, torch.inf)).linear()
    covariance = (factors @ factors.T + noise.diag())[kept][:, kept]
    expected = np.stack([multivariate_normal(mean[kept], covariance).logpdf(x[:, kept]) for mean in means], 1)
    torch.testing.assert_close(
        (x @ slopes + intercepts).log_softmax(1), torch.tensor(expected).log_softmax(1)
    )


def test_factors_are_the_leading_components_and_too_few_to_span_the_patients(generator):
    x = torch.randn(40, 3, generator=generator) @ torch.randn(3, 50, generator=generator)
    x += 0.1 * torch.randn(40, 50, generator=generator)
    x = 10 * torch.nn.functional.normalize(x)
    _, values, vectors = torch.linalg.svd(x)
    factors = low_rank.leading_factors(Columns(x), 3)
    torch.testing.assert_close(
        factors @ factors.T, vectors[:3].T * values[:3] ** 2 @ vectors[:3], atol=0.02, rtol=0
    )
    assert low_rank.leading_factors(Columns(x[:9]), 16).any(0).tolist() == [True] * 2 + [False] * 14


def test_class_means_and_variances_are_those_of_the_patients_who_count(generator):
    x, labels = torch.randn(60, 7, generator=generator), torch.arange(60) % 4 - 1
    (model,) = fit_gaussians([Columns(x)], indicators(labels, 3)[None], [torch.ones(7)])
    torch.testing.assert_close(model.means, torch.stack([x[labels == k].mean(0) for k in range(3)]))
    pooled = torch.stack([x[labels == k].var(0) for k in range(3)]).mean(0)
    torch.testing.assert_close(model.residuals + model.factors.square().sum(1), pooled)


def test_an_embedding_counts_only_if_its_centroids_give_the_labels(generator):
    points = torch.randn(200, 5, generator=generator)
    points[:, 0] *= 5
    members = indicators((points[:, 0] > 0).long())
    assert torch.linalg.matrix_rank(positions_in(points, members).patients) == 1
    assert positions_in(points, members.roll(1, 0)) is None


def test_calibration_is_a_logistic_regression(generator):
    scores = torch.randn(2, 4000, generator=generator).double()
    labels = (torch.rand(4000, generator=generator) < (2 * scores[0] + 0.5 * scores[1]).sigmoid()).long()
    found = calibrated_weights(torch.stack([0 * scores, scores], -1), indicators(labels), 1e-6)
    expected = LogisticRegression(C=1e9, fit_intercept=False, tol=1e-8).fit(scores.T, labels).coef_[0]
    assert found.tolist() == pytest.approx(expected, rel=1e-3)
