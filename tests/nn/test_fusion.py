import icluf_loops as loops
import numpy as np
import pytest
import torch
from torch.func import functional_call

import stratify
from stratify import nn
from stratify.functional.distances import squared_distances
from stratify.nn.view import fit_views
from stratify.nn.vote import NeighbourVote


def omics(n=36, count=3, shift=2.0, seed=0):
    rng = np.random.default_rng(seed)
    groups = np.arange(n) % 3
    return [shift * np.eye(3, 8)[groups] * 2 + rng.normal(size=(n, 8)) for _ in range(count)]


def start_graphs(values, original=False, present=None):
    values = torch.as_tensor(np.stack(values))
    present = torch.ones(values.shape[:2], dtype=torch.bool) if present is None else present
    if original:
        return nn.DenseAffinity()(squared_distances(values), present)
    return nn.NeighbourGraph()(squared_distances(values - values.mean(-1, keepdim=True)), present)


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("original", [False, True])
def test_each_equation_matches_the_loops(original):
    (values,) = omics(count=1)
    graph = start_graphs([values], original)[0]
    np.testing.assert_allclose(graph, loops.start_graph(values, original), rtol=1e-8)

    points = nn.SpectralEmbedding(multiply_by_degree=original)(graph, 3)
    expected = loops.embed(graph.numpy(), 3, original)
    np.testing.assert_allclose(points @ points.T, expected @ expected.T, atol=1e-6)

    clusters = nn.KMeans()(points, 3, generator=seeded())
    stage = nn.Neighbourhood(1.5, 0.05, original=True) if original else nn.Neighbourhood()
    expected = loops.neighbourhood(graph.numpy(), points.numpy(), clusters.labels.numpy(), original)
    np.testing.assert_allclose(stage(graph, points, clusters), expected, rtol=1e-8)


@pytest.mark.parametrize("along_edges", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_seven_iterations_match_the_loops(count, along_edges):
    values = omics(count=count)
    expected = loops.fuse(values, 3, along_edges=along_edges)
    fused = nn.MessagePassingFusion(along_edges=along_edges)(start_graphs(values), 3, generator=seeded())
    np.testing.assert_allclose(fused, expected, atol=1e-10)
    model = stratify.ICluF(3, along_edges=along_edges).fit({f"omic{i}": x for i, x in enumerate(values)})
    np.testing.assert_allclose(model.similarity_, expected, atol=1e-5)


def test_the_original_setting_matches_the_loops():
    # Clusters this tight and even keep the dense kernel's eigenvectors well defined through the iterations.
    rng = np.random.default_rng(0)
    values = [np.eye(3, 8)[np.arange(36) % 3] + 0.01 * rng.normal(size=(36, 8)) for _ in range(3)]
    stage = nn.Neighbourhood(1.5, 0.05, original=True)
    fusion = nn.MessagePassingFusion(neighbourhood=stage, original=True)
    fused = fusion(start_graphs(values, original=True), 3, generator=seeded())
    np.testing.assert_allclose(fused, loops.fuse(values, 3, original=True), atol=1e-7)


def test_a_batch_of_values_of_k_equals_each_alone():
    graphs, fusion = start_graphs(omics(shift=1)), nn.MessagePassingFusion()
    together = fusion(graphs, torch.tensor([2, 4]), generator=seeded())
    for fused, k in zip(together, (2, 4), strict=True):
        torch.testing.assert_close(fused, fusion(graphs, k, generator=seeded()))


def test_values_of_an_absent_omic_have_no_effect():
    present = torch.ones(3, 36, dtype=torch.bool)
    present[0, :8] = present[1, 6:12] = False
    values, changed = omics(), omics()
    changed[0][:8] += np.arange(8)
    first, second = (
        nn.MessagePassingFusion()(start_graphs(x, present=present), 3, generator=seeded(), present=present)
        for x in (values, changed)
    )
    torch.testing.assert_close(first, second)
    assert (first.sum(1) > 0.5).all()


class Chain(torch.nn.Module):
    def __init__(self, temperature=0.0, **options):
        super().__init__()
        self.graph = nn.NeighbourGraph(nn.GaussianKernel(learnable=True))
        self.fusion = nn.MessagePassingFusion(
            2,
            neighbourhood=nn.Neighbourhood(learnable=True),
            clustering=nn.KMeans(temperature=temperature),
            **options,
        )

    def forward(self, values):
        present = torch.ones(values.shape[:2], dtype=torch.bool, device=values.device)
        return self.fusion(self.graph(squared_distances(values), present), 3, generator=seeded())


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.5}, {"along_edges": False}, {"checkpointing": True}]
)
def test_gradcheck_from_the_fused_matrix_to_inputs_alpha_beta_and_mu(options):
    chain = Chain(**options)
    names, parameters = zip(*chain.named_parameters(), strict=True)
    values = torch.tensor(np.stack(omics(15, 2, shift=1)), requires_grad=True)
    assert len(names) == 3

    def fused(values, *parameters):
        return functional_call(chain, dict(zip(names, parameters, strict=True)), (values,))

    assert torch.autograd.gradcheck(fused, (values, *parameters), fast_mode=True)
    fused(values, *parameters).square().sum().backward()
    assert all(parameter.grad.abs() > 0 for parameter in parameters)


@pytest.mark.parametrize("case", ["duplicates", "disconnected"])
def test_gradients_are_finite(case):
    values = torch.tensor(np.stack(omics(shift=1000 if case == "disconnected" else 1))).float()
    if case == "duplicates":
        values[:, :12] = values[:, :1]
    chain = Chain(temperature=0.1)
    chain(values.requires_grad_()).square().sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (values, *chain.parameters()))


def test_hard_memberships_are_the_limit_of_soft_ones():
    points = torch.tensor(omics()[0])
    hard, cold, warm = (
        nn.KMeans(temperature=t)(points, 3, generator=seeded()).memberships for t in (0, 1e-3, 20)
    )
    torch.testing.assert_close(cold, hard)
    assert warm.max() < 0.99


@pytest.mark.parametrize("n", [30, 150], ids=["direct", "iterative"])
def test_no_stage_creates_a_tensor_on_the_default_device(n):
    values = list(torch.tensor(np.stack(omics(n))).float())
    present = torch.ones(n, 3, dtype=torch.bool)
    present[:3, 0] = False
    graph, dense, density = nn.NeighbourGraph(), nn.DenseAffinity(), nn.DensityAffinity()
    fusions = [
        nn.MessagePassingFusion(2, original=flag, clustering=nn.KMeans(temperature=0.1)) for flag in (0, 1)
    ]
    views, ks = fit_views(values, present, standardize=True), torch.tensor([2, 3])
    vote = NeighbourVote.of(views, torch.arange(n) % 3)
    with torch.device("meta"):
        graphs = graph(views.distances, views.present)
        results = [
            views.modules[0].fit(values[0], present[:, 0])(values[0]),
            dense(views.distances, views.present),
            *(fusion(graphs, ks, generator=seeded(), present=views.present) for fusion in fusions),
            nn.CrossDiffusion(5, 2)(density(views.distances, views.present), views.present),
            nn.NeighbourAverage(5)(graphs, views.present),
            nn.Separation()(graphs[1], ks),
            *vote(values, present),
            nn.Novelty().fit(values, present)(values, present),
        ]
    assert all(result.is_cpu and result.isfinite().all() for result in results)
