import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from stratify.functional.kmeans import kmeans


def blobs(seed, centers=4):
    return torch.from_numpy(make_blobs(150, 5, centers=centers, cluster_std=2.5, random_state=seed)[0])


@pytest.mark.parametrize("seed", range(4))
def test_matches_scikit_learn(seed, generator):
    points = blobs(seed)
    expected = KMeans(4, n_init=20, random_state=0, tol=0).fit(points.numpy())
    found = kmeans(points, 4, generator=generator, n_starts=20)
    assert found.inertia.item() == pytest.approx(expected.inertia_, rel=1e-9)
    assert adjusted_rand_score(found.labels, expected.labels_) == 1


def test_a_batch_of_problems_and_values_of_k_equals_each_alone():
    points, ks = torch.stack([blobs(0), blobs(1)]), torch.tensor([[2], [5], [7]])
    together = kmeans(points, ks, generator=torch.Generator().manual_seed(1))
    for i, k in enumerate(ks.flatten().tolist()):
        for j in range(2):
            alone = kmeans(points[j], k, generator=torch.Generator().manual_seed(1))
            assert torch.equal(together.labels[i, j], alone.labels)
            assert not together.centroids[i, j, k:].any()


def test_an_empty_cluster_is_refilled(generator):
    points = blobs(0)
    start = torch.cat([points[:2], torch.full((2, 5), 1e3, dtype=points.dtype)])
    assert len(kmeans(points, 4, generator=generator, start=start).labels.unique()) == 4


def test_points_of_weight_zero_move_no_centroid(generator):
    points = torch.cat([blobs(0), torch.full((10, 5), 500.0, dtype=torch.float64)])
    found = kmeans(points, 4, generator=generator, weights=torch.arange(160) < 150)
    assert found.inertia.item() == pytest.approx(kmeans(points[:150], 4, generator=generator).inertia.item())


def test_points_far_from_the_origin_cluster_alike(generator):
    points = blobs(2).float()
    near, far = (kmeans(points + shift, 4, generator=generator).labels for shift in (0, 1e4))
    assert adjusted_rand_score(near, far) == 1


def test_resamples_of_shared_points_equal_each_alone(generator):
    points, sampled = blobs(3), torch.rand(4, 150, generator=generator) < 0.7
    together = kmeans(points, 6, generator=torch.Generator().manual_seed(1), weights=sampled)
    for labels, inertia, weights in zip(together.labels, together.inertia, sampled, strict=True):
        assert torch.equal(
            labels, kmeans(points, 6, generator=torch.Generator().manual_seed(1), weights=weights).labels
        )
        groups = (points[weights & (labels == label)] for label in range(6))
        assert inertia.item() == pytest.approx(sum((x - x.mean(0)).square().sum().item() for x in groups))
