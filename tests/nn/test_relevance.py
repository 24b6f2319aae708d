import numpy as np
import pytest
import torch
from scipy.stats import pearsonr

from stratify.data.preprocessing import Preprocessor
from stratify.data.private_factors import make_private_factor_cohort
from stratify.nn.encoders import PrognosticIndex
from stratify.nn.relevance import agreement_relevance, survival_scores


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


def test_survival_scores_are_scaled_correlations(generator):
    x, residuals = torch.randn(40, 5, generator=generator), torch.randn(40, generator=generator)
    x[:, 4] = 0.1
    present = torch.arange(40) < 30
    residuals -= residuals[:30].mean()
    expected = pearsonr(x[:30, :4].numpy(), residuals[:30, None].numpy()).statistic * 30**0.5
    scores = survival_scores(x, present, residuals)
    np.testing.assert_allclose(scores, [*expected, 0], atol=1e-5)

    index = PrognosticIndex([x], present[:, None], [scores])([x], present[:, None])[:, 0]
    assert index[:30].std(correction=0) == pytest.approx(1, abs=1e-4)
    assert index @ residuals > 0
    assert not index[30:].any()
