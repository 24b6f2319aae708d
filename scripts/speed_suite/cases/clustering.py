"""The stages of the graph methods, on a batch of three omics."""

from collections.abc import Iterator
from functools import partial

import torch
from sklearn.cluster import KMeans
from sklearn.manifold import spectral_embedding
from sklearn.metrics.pairwise import euclidean_distances
from torch import Tensor

from speed_suite.case import Case, faster
from speed_suite.inputs import SIZES, K, generated, omics_of, seeded
from speed_suite.sides import Job, call, external
from stratify.functional.distances import squared_distances
from stratify.functional.kmeans import kmeans
from stratify.nn.affinity import NeighbourGraph
from stratify.nn.fusion import MessagePassingFusion

N_STARTS = 10
TOLERANCE = 5e-3  # that of the fusion's embedding


def _omics(n: int) -> dict[str, Tensor]:
    return omics_of(generated(n))


def _graphs(n: int) -> Tensor:
    distances = torch.stack([squared_distances(x) for x in _omics(n).values()])
    return NeighbourGraph()(distances, torch.ones(distances.shape[:2], dtype=torch.bool))


def _points(n: int) -> Tensor:
    return MessagePassingFusion().embedding(_graphs(n), K)


def _distances(device: str, n: int) -> Job:
    omics = [x.to(device) for x in _omics(n).values()]
    return Job(lambda: [squared_distances(x) for x in omics])


def _sklearn_distances(_: str, n: int) -> Job:
    omics = [x.numpy() for x in _omics(n).values()]
    return Job(lambda: [euclidean_distances(x, squared=True) for x in omics])


def _embedding(device: str, n: int) -> Job:
    return Job(partial(MessagePassingFusion().embedding, _graphs(n).to(device), K))


def _sklearn_embedding(_: str, n: int, solver: str) -> Job:
    graphs = _graphs(n).numpy()
    embed = partial(
        spectral_embedding,
        n_components=K,
        eigen_solver=solver,
        eigen_tol=TOLERANCE,
        drop_first=False,
        random_state=0,
    )
    return Job(lambda: [embed(graph) for graph in graphs])


def _fusion(device: str, n: int) -> Job:
    fusion, graphs = MessagePassingFusion().to(device), _graphs(n).to(device)
    return Job(lambda: fusion(graphs, K, generator=seeded()))


def kmeans_job(points: Tensor, n_starts: int) -> Job:
    return Job(lambda: kmeans(points, K, generator=seeded(), n_starts=n_starts))


def sklearn_kmeans_job(points: Tensor, n_starts: int) -> Job:
    return Job(lambda: [KMeans(K, n_init=n_starts, random_state=0).fit(x) for x in points.numpy()])


def cases() -> Iterator[Case]:
    for size, n in SIZES.items():
        yield Case(
            f"stage/distances/{size}",
            call("stratify", _distances, n),
            [call("scikit-learn", _sklearn_distances, n)],
            [faster(1)],
        )
        yield Case(
            f"stage/kmeans/{size}",
            call("stratify", lambda device, n: kmeans_job(_points(n).to(device), N_STARTS), n),
            [call("scikit-learn", lambda _, n: sklearn_kmeans_job(_points(n), N_STARTS), n)],
            [faster(2)],
        )
        yield Case(
            f"stage/spectral/{size}",
            call("stratify", _embedding, n),
            [
                call(f"scikit-learn, {solver}", _sklearn_embedding, n, solver)
                for solver in ("arpack", "lobpcg")
            ],
            [faster(2)],
        )
        ours = call("stratify", _fusion, n)
        if size == "large":  # snfpy would take a minute
            yield Case(f"stage/fusion/{size}", ours)
        else:
            peer = external("snfpy", "snfpy", "snf_fusion", partial(_omics, n))
            yield Case(f"stage/fusion/{size}", ours, [peer], [faster(2)])
