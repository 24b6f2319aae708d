import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from sklearn.linear_model import Ridge

from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.private_factors import make_private_factor_cohort
from stratify.nn.encoders import OutcomeIndex
from stratify.nn.relevance import agreement_relevance, outcome_relevance


def omics_of(**options):
    prepared = Preprocessor().fit_transform(make_private_factor_cohort(**options))
    return list(prepared.omics.values()), prepared.present.clone()


@pytest.mark.parametrize("strength", [1, 30])
@pytest.mark.parametrize("missing", [False, True])
def test_the_shared_features_get_the_variance(strength, missing):
    omics, present = omics_of(strength=strength)
    if missing:
        present[:50, 0] = present[50:100, 1] = False
    relevance = agreement_relevance(
        [x * has[:, None] for x, has in zip(omics, present.T, strict=True)], present
    )
    for x, weights in zip(omics, relevance.features, strict=True):
        variances = (x * weights).var(0)
        assert variances[: x.shape[1] // 10].sum() > 0.9 * variances.sum()


def test_omics_that_agree_throughout_keep_equal_weights(generator):
    shared = torch.randn(100, 3, generator=generator)
    omics = [shared @ torch.randn(3, 50, generator=generator) + torch.randn(100, 50, generator=generator)]
    omics.append(shared @ torch.randn(3, 80, generator=generator) + torch.randn(100, 80, generator=generator))
    relevance = agreement_relevance(omics, torch.ones(100, 2, dtype=torch.bool))
    assert (torch.cat([*relevance.features, relevance.omics]) == 1).all()


def test_independent_omics_seldom_seem_to_agree():
    found = [agreement_relevance(*omics_of(n_patients=100, separation=0, seed=seed)) for seed in range(20)]
    assert sum(relevance is not None for relevance in found) <= 4


def test_outcome_relevance_follows_the_correlation(generator):
    x, residuals = torch.randn(30, 5, generator=generator), torch.randn(30, generator=generator)
    x[:, 4] = 0.1
    residuals -= residuals.mean()
    correlations = np.append(pearsonr(x[:, :4].numpy(), residuals[:, None].numpy()).statistic, 0)
    np.testing.assert_allclose(
        outcome_relevance(x, residuals[:, None]), (1 + 30 * correlations**2) ** 0.75, atol=1e-5
    )
    assert outcome_relevance(x[:0], residuals[:0, None]).tolist() == [1] * 5


def test_the_stretch_follows_ridge_regression_and_adds_the_variance_asked_for(generator):
    x, residuals = torch.randn(30, 50, generator=generator), torch.randn(30, 1, generator=generator)
    x -= x.mean(0)
    stretch, total = OutcomeIndex(), x.var(0, correction=0).sum().item()
    assert torch.equal(stretch(x), x)
    stretch.fit(x, residuals, 2.0)
    expected = Ridge(4 * total).fit(x, residuals[:, 0]).predict(x)[:, None]
    np.testing.assert_allclose(stretch.index(x), (expected - expected.mean()) / expected.std(), atol=1e-4)
    assert stretch(x).var(0, correction=0).sum().item() == pytest.approx(3 * total, rel=1e-4)

    for no_evidence in (x[:0], x[:1], 0 * x):
        stretch.fit(no_evidence, residuals[: len(no_evidence)], 2.0)
        assert torch.equal(stretch(x), x)
