import pytest
import torch
from torch import nn
from torch.func import functional_call

from stratify.nn.affinity import NeighbourGraph
from stratify.nn.cox import CoxHead
from stratify.nn.encoders import FeatureWeights, OutcomeIndex, ResidualEncoder
from stratify.nn.fusion import MessagePassingFusion, Neighbourhood
from stratify.nn.kernel import GaussianKernel
from stratify.nn.kmeans import KMeans
from stratify.nn.losses import AgreementLoss, MixedLoss, SurvivalLoss, Targets
from stratify.nn.network import FusionNetwork
from stratify.nn.relevance import agreement_relevance, outcome_relevance
from stratify.nn.spectral import SpectralEmbedding


class Chain(nn.Module):
    """From features to a loss, through every stage."""

    def __init__(self, omics, targets, loss, k=3, checkpointing=False):
        super().__init__()
        fusion = MessagePassingFusion(
            2, neighbourhood=Neighbourhood(learnable=True), checkpointing=checkpointing
        )
        encoders = [FeatureWeights().fit(x, there) for x, there in zip(omics, targets.present.T, strict=True)]
        graphs = [NeighbourGraph(GaussianKernel(learnable=True)) for _ in omics]
        self.network = FusionNetwork(
            encoders, graphs, fusion, SpectralEmbedding(diffusion_time=1.5), KMeans(temperature=0.5)
        )
        self.loss, self.targets, self.k = loss, targets, k
        self.to(omics[0].dtype)

    def forward(self, *omics):
        generator = torch.Generator().manual_seed(0)
        return self.loss(self.network(omics, self.targets.present, self.k, generator=generator), self.targets)


def problem(generator, n=15, widths=(3, 3, 3), dtype=torch.float64, separation=1.0):
    def draw(*shape):
        return torch.randn(*shape, generator=generator, dtype=dtype)

    present = torch.ones(n, len(widths), dtype=torch.bool)
    present[:2, 1] = False
    omics = [(draw(n, p) + separation * draw(3, p)[torch.arange(n) % 3]) for p in widths]
    time = torch.randint(1, 9, (n,), generator=generator).double()
    time[3] = torch.nan
    scored = torch.ones(n, dtype=torch.bool)
    return omics, Targets(
        present, scored, draw(n, len(widths), 2), draw(n, len(widths)), time, draw(n) > -0.5
    )


def survival_loss():
    head = CoxHead(3)
    nn.init.constant_(head.weight, 0.7)
    return SurvivalLoss(head)


def mixed_loss():
    return MixedLoss([AgreementLoss(), survival_loss()], [0.4, 0.6])


@pytest.mark.parametrize("loss", [survival_loss, AgreementLoss])
def test_gradcheck_from_features_and_parameters_to_the_loss(generator, loss):
    omics, targets = problem(generator)
    chain = Chain(omics, targets, loss())
    names = [name for name, _ in chain.named_parameters()]

    def function(*tensors):
        return functional_call(chain, dict(zip(names, tensors[3:], strict=True)), tensors[:3])

    inputs = [values.detach().clone().requires_grad_() for values in (*omics, *chain.parameters())]
    assert all(gradient.abs().max() > 1e-7 for gradient in torch.autograd.grad(function(*inputs), inputs))
    assert torch.autograd.gradcheck(function, inputs, atol=1e-7, rtol=1e-4)


def test_gradcheck_of_the_encoders(generator):
    (x, *_), targets = problem(generator)
    weights, residual = FeatureWeights().fit(x, targets.present[:, 0]), ResidualEncoder(2).double()
    weights.set_relevance(torch.tensor([1, 0.5, 0.1]).double(), torch.tensor(0.5), x)
    assert torch.equal(residual(x), x)
    nn.init.ones_(residual.gain)
    stretch = OutcomeIndex().double()
    stretch.fit(x, targets.prognosis[:, :2], 1.0)
    assert torch.autograd.gradcheck(nn.Sequential(weights, stretch, residual), x.requires_grad_())


def test_checkpointing_leaves_the_gradients_unchanged(generator):
    omics, targets = problem(generator)
    chains = [Chain(omics, targets, mixed_loss(), checkpointing=flag) for flag in (False, True)]
    plain, recomputed = (torch.autograd.grad(chain(*omics), list(chain.parameters())) for chain in chains)
    torch.testing.assert_close(plain, recomputed)


@pytest.mark.parametrize("case", ["duplicates", "disconnected", "no events", "empty omic", "binary"])
@pytest.mark.parametrize("k", [2, 3, 5])
def test_gradients_are_finite(generator, case, k):
    separation = 1e3 if case == "disconnected" else 1
    omics, targets = problem(generator, 48, dtype=torch.float32, separation=separation)
    if case == "duplicates":
        omics = [x[:4].repeat(12, 1) for x in omics]
    if case == "binary":
        omics = [(x > 1).float() for x in omics]
    if case == "no events":
        targets.event.zero_()
    if case == "empty omic":
        targets.present[:, 1] = False
    chain = Chain(omics, targets, mixed_loss(), k)
    inputs = [*(x.requires_grad_() for x in omics), *chain.parameters()]
    loss = chain(*omics)
    assert loss.isfinite()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, inputs))


def test_only_scored_patients_outcomes_enter_the_loss(generator):
    omics, targets = problem(generator)
    targets.scored[9:] = False
    chain = Chain(omics, targets, survival_loss())
    before = chain(*omics)
    targets.time[9:] += 5
    assert chain(*omics) == before
    targets.time[:2] += 5
    assert chain(*omics) != before


def test_every_tensor_is_made_on_the_device_of_the_input(generator):
    omics, targets = problem(generator, 90, (20, 30, 20), torch.float32, separation=3)
    chain, residual = Chain(omics, targets, mixed_loss()), ResidualEncoder()
    residual(omics[0])
    residuals = torch.randn(90, 1, generator=generator)

    def run():
        relevance = agreement_relevance(omics, targets.present)
        stage, stretch = FeatureWeights().fit(omics[0], targets.present[:, 0]), OutcomeIndex()
        stage.set_relevance(relevance.features[0], relevance.selectivity[0], omics[0])
        stretch.fit(stage(omics[0]) * outcome_relevance(omics[0], residuals), residuals, 1.0)
        return residual(stretch(stage(omics[0]))), torch.autograd.grad(
            chain(*omics), list(chain.parameters())
        )

    expected = run()
    with torch.device("meta"):
        found = run()
    torch.testing.assert_close(found, expected)


def test_half_precision_stops_at_the_encoders(generator):
    omics, targets = problem(generator, 60, dtype=torch.float32)
    network = Chain(omics, targets, None).network
    expected = network(omics, targets.present, 3, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        found = network(omics, targets.present, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(found, expected)
