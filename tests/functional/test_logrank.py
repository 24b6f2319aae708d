import numpy as np
import pytest
import torch
from lifelines.statistics import multivariate_logrank_test

from stratify.functional.logrank import RiskSets, chi_squared, logrank_test


def outcomes(n, seed=0, event_rate=0.6):
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.integers(1, 25, n)).double(), torch.tensor(rng.random(n) < event_rate)


def test_a_batch_of_statistics_matches_lifelines(generator):
    time, event = outcomes(70)
    groups = torch.randint(4, (2, 3, 70), generator=generator)
    expected = [multivariate_logrank_test(time, row, event).test_statistic for row in groups.flatten(0, 1)]
    assert chi_squared([RiskSets(time, event)], groups, 4).flatten().tolist() == pytest.approx(
        expected, rel=1e-8
    )


def test_a_group_that_leaves_before_any_event_takes_no_degree_of_freedom(generator):
    time, event = outcomes(40)
    groups = torch.arange(40) % 2
    without = logrank_test(time, event, groups, generator=generator)
    time, event = torch.cat([time, torch.tensor([0.5])]), torch.cat([event, torch.tensor([False])])
    test = logrank_test(time, event, torch.cat([groups, torch.tensor([7])]), generator=generator)
    assert (test.df, test.statistic) == (1, pytest.approx(without.statistic))


@pytest.mark.parametrize("sizes", [(30, 30), (40, 17, 3)])
def test_the_permutation_p_is_uniform_under_shuffled_survival(sizes, generator):
    time, event = outcomes(60, event_rate=0.25)
    groups = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    orders = [torch.randperm(60, generator=generator) for _ in range(1000)]
    tests = [logrank_test(time[o], event[o], groups, generator=generator) for o in orders]
    p = np.array([test.p_permutation for test in tests])
    assert (p < 0.05).mean() == pytest.approx(0.05, abs=0.02)
    assert (p < 0.5).mean() == pytest.approx(0.5, abs=0.05)


def test_a_small_p_gets_more_permutations_and_is_never_zero(generator):
    time, event = outcomes(60)
    null = logrank_test(time, event, torch.arange(60) % 2, generator=generator)
    strong = logrank_test(time, event, (time > 12).long(), generator=generator, max_permutations=5000)
    assert (null.n_permutations, strong.n_permutations) == (1000, 5000)
    assert strong.p_permutation == 1 / 5001


def test_a_difference_between_blocks_is_no_evidence(generator):
    time, event = outcomes(60)
    groups = (time > 12).long()
    assert logrank_test(time, event, groups, generator=generator, blocks=groups).p_permutation == 1


def test_tensors_stay_on_the_input_device(generator):
    time, event = outcomes(30)
    groups = torch.arange(30) % 3
    expected = logrank_test(time, event, groups, generator=generator)
    with torch.device("meta"):
        assert logrank_test(time, event, groups, generator=generator).statistic == expected.statistic
