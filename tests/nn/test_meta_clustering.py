from itertools import product

import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from stratify.functional.scores import indicators
from stratify.nn.cluster_count import ClusterCount, consensus_cluster_count
from stratify.nn.meta_clustering import MetaClustering, cluster_similarity

TRUTH = torch.arange(60) % 3


def noisy_clusterings(generator, n_clusterings=12, error=0.25):
    wrong = torch.rand(n_clusterings, len(TRUTH), generator=generator) < error
    labels = torch.where(wrong, torch.randint(3, wrong.shape, generator=generator), TRUTH)
    return torch.stack([torch.randperm(3, generator=generator)[row] for row in labels])


def jaccard_by_loops(labels):
    n = labels.shape[1]
    together = np.mean([np.equal.outer(row, row) for row in labels], axis=0)
    weights = (4 / n * (together * (1 - together)).sum(1) + 0.01) / 1.01
    clusters = [row == c for row, c in product(labels, range(3))]
    return np.array([[weights[a & b].sum() / weights[a | b].sum() for a in clusters] for b in clusters])


def test_similarity_is_the_weighted_jaccard_index(generator):
    labels = noisy_clusterings(generator)
    found = cluster_similarity(indicators(labels, dtype=torch.float64))
    np.testing.assert_allclose(found, jaccard_by_loops(labels.numpy()))


def test_shares_are_votes_of_scipys_ward_groups(generator):
    labels = noisy_clusterings(generator, error=0.7)
    distances = np.sqrt(1 - jaccard_by_loops(np.unique(labels, axis=1)))
    groups = cut_tree(linkage(squareform(distances), "ward"), 3).reshape(-1, 3)
    votes = np.take_along_axis(groups, labels.numpy(), 1)
    expected = np.stack([(votes == group).mean(0) for group in range(3)], 1)
    vote = MetaClustering()(labels, 3)
    np.testing.assert_allclose(vote.shares.sort().values, np.sort(expected), atol=1e-6)


def test_absent_patients_do_not_form_a_cluster(generator):
    labels = noisy_clusterings(generator, 24, error=0.1)
    labels[:12, :25] = labels[12:, 35:] = -1
    vote = MetaClustering()(labels, 3)
    assert adjusted_rand_score(TRUTH, vote.labels) == 1
    torch.testing.assert_close(vote.shares.sum(1), torch.ones(len(TRUTH)))


@pytest.mark.parametrize("k", [2, 4, 5, 7])
def test_exactly_k_clusters_survive_the_vote(generator, k):
    assert len(MetaClustering()(noisy_clusterings(generator), k).labels.unique()) == k


def test_tied_votes_do_not_depend_on_order(generator):
    labels = noisy_clusterings(generator, 4, error=0.4)
    vote = MetaClustering()(labels, 3)
    top = vote.shares.topk(2).values
    assert (top[:, 0] == top[:, 1]).any()
    rows = torch.randperm(len(TRUTH), generator=generator)
    assert (
        adjusted_rand_score(vote.labels[rows], MetaClustering()(2 - labels.flip(0)[:, rows], 3).labels) == 1
    )


def test_the_consensus_count_follows_the_clusterings_that_agree(generator):
    labels = torch.cat(
        [noisy_clusterings(generator, 6, 0.02), torch.randint(5, (10, 60), generator=generator)]
    )
    assert consensus_cluster_count(labels, torch.tensor([3] * 6 + [5] * 10), generator=generator) == 4


@pytest.mark.parametrize("n", [120, 600])
def test_cluster_count_finds_separate_groups_among_the_present(generator, n):
    planted = torch.tensor([3, 4])
    centres = torch.eye(6)[torch.arange(n) % planted.unsqueeze(1)]
    present = (torch.arange(n) < 0.8 * n).expand(2, n)
    loadings = (centres + 0.05 * torch.randn(centres.shape, generator=generator)) * present.unsqueeze(-1)
    n_factors = torch.tensor([6, 6])
    with torch.device("meta"):
        found = ClusterCount(max_k=10)(loadings, present, n_factors, generator=generator)
    assert ((found - planted).abs() <= 1).all()


def test_tensors_follow_the_input_device(generator):
    labels, counts = noisy_clusterings(generator), torch.full((12,), 3)
    with torch.device("meta"):
        vote = MetaClustering()(labels, consensus_cluster_count(labels, counts, generator=generator) - 1)
    assert adjusted_rand_score(TRUTH, vote.labels) == 1
