"""iCluF as plain loops over NumPy arrays, to check the batched stages against."""

import numpy as np
from sklearn.cluster import KMeans


def squared_distances(x):
    return np.array([[((a - b) ** 2).sum() for b in x] for a in x])


def min_max(matrix):
    return (matrix - matrix.min()) / (matrix.max() - matrix.min())


def balance(matrix):
    for _ in range(5):
        sums = matrix.sum(1)
        matrix = matrix / np.sqrt(np.outer(sums, sums))
    return matrix


def start_graph(x, original):
    if original:
        return np.exp(-7.5 * 10 * min_max(squared_distances(x)))
    return neighbour_graph(x - x.mean(1, keepdims=True))


def neighbour_graph(x):
    n = len(x)
    m = min(max(round(n / 6), 5), 20)
    d2 = squared_distances(x)
    scale = [np.sqrt(np.sort(np.delete(d2[i], i))[:m]).mean() for i in range(n)]
    graph = np.zeros((n, n))
    for i in range(n):
        row = {j: np.exp(-1.5 * d2[i, j] / (scale[i] * scale[j])) for j in range(n) if j != i}
        for j in sorted(row, key=row.get)[-m:]:
            graph[i, j] = row[j]
        graph[i] /= graph[i].sum()
    return balance(graph + graph.T)


def embed(affinity, k, original):
    degree = np.diag(affinity.sum(1) ** (1 if original else -0.5))
    vectors = np.linalg.eigh(degree @ affinity @ degree)[1][:, -k:]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def neighbourhood(affinity, points, labels, original):
    beta, mu = (1.5, 0.05) if original else (1, 1)
    k, n = labels.max() + 1, len(labels)
    centroid = [points[labels == a].mean(0) for a in range(k)]
    radius = [np.linalg.norm(points[labels == a] - centroid[a], axis=1).mean() for a in range(k)]
    apart = np.sqrt(squared_distances(centroid))
    if original:
        apart = 10 * min_max(apart)
    separation = np.zeros((k, k))
    for a in range(k):
        for b in range(k):
            eta = (radius[a] + radius[b] + apart[a, b]) / 3
            separation[a, b] = np.exp(beta * apart[a, b] ** 2 / (eta + (0.001 if original else 1)))
        if original:
            separation[a] /= separation[a].sum()
    result = np.zeros((n, n))
    for i, a in enumerate(labels):
        for j, b in enumerate(labels):
            result[i, j] = 2 * affinity[i, j] ** 2 / (separation[a, b] * (mu + radius[a] + radius[b]))
    return result / result.sum(0 if original else 1, keepdims=True)


def fuse(omics, k, *, original=False, **options):
    return pass_messages([start_graph(x, original) for x in omics], k, original=original, **options)


def pass_messages(start, k, *, original=False, along_edges=False, iterations=7, weights=None):
    weights = np.ones(len(start)) if weights is None else weights
    current = start
    for _ in range(iterations):
        updated = []
        for o, affinity in enumerate(current):
            points = embed(affinity, k, original)
            labels = KMeans(k, n_init=10, random_state=0, tol=0).fit_predict(points)
            allowed = affinity * (start[o] > 0) if along_edges else affinity
            passing = neighbourhood(allowed, points, labels, original)
            others = [weights[p] * a for p, a in enumerate(current) if p != o] or [affinity]
            new = passing @ sum(others) @ passing.T
            updated.append(min_max(new) if original else 0.5 * start[o] + 0.5 * balance(new))
        current = updated
    return np.average(current, 0, weights)
