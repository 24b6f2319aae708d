"""The learned fusion's network and loss, from iCluF's stages and the user's own."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import nn

from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.methods.subtyping.icluf import ICluF
from stratify.nn.cox import CoxHead
from stratify.nn.encoders import FeatureWeights, PrognosticIndex
from stratify.nn.kmeans import KMeans
from stratify.nn.losses import AgreementLoss, MixedLoss, SurvivalLoss
from stratify.nn.network import FusionNetwork
from stratify.nn.spectral import DIFFUSION_TIME, SpectralEmbedding

Encoders = nn.Module | Mapping[str, nn.Module] | None
_START_LOG_HAZARD = 0.5  # per standard deviation of the prognostic index


def trainable_network(
    prepared: Prepared,
    fixed: ICluF,
    encoder: Encoders,
    *,
    survival: bool,
    temperature: float,
    checkpointing: bool,
    seed: int,
) -> FusionNetwork:
    """Copies of the stages of `fixed`, made trainable, behind feature weights and each omic's `encoder`."""
    graph, fusion = fixed.stages()
    fusion.checkpointing = checkpointing
    fusion.neighbourhood.requires_grad_()
    if fixed.kernel is None:
        graph.requires_grad_()
    head = KMeans(temperature=temperature) if fixed.clustering is None else fusion.clustering

    own, encoders = _sized_encoders(encoder, prepared, seed), []
    for (name, values), present in zip(prepared.omics.items(), prepared.present.T, strict=True):
        stages = nn.Sequential(FeatureWeights().fit(values, present))
        if survival:
            stages.append(PrognosticIndex(values.shape[1]))
        encoders.append(stages.append(own[name]) if name in own else stages)
    graphs = [deepcopy(graph) for _ in encoders]
    network = FusionNetwork(encoders, graphs, fusion, SpectralEmbedding(diffusion_time=DIFFUSION_TIME), head)
    return network.to(prepared.present.device).eval()


def of_omics(network: FusionNetwork, omics: list[int]) -> FusionNetwork:
    """The trained network for the omics at these positions. It shares the stages, and passes no gradient."""
    if omics == list(range(len(network.encoders))):
        return network
    assert isinstance(network.graph, nn.ModuleList)
    encoders, graphs = ([stages[omic] for omic in omics] for stages in (network.encoders, network.graph))
    part = FusionNetwork(encoders, graphs, network.fusion, network.embedding, network.head)
    part.relevance = network.weights.detach()[omics]
    return part.to(part.relevance.device)


def risk_head(n_omics: int) -> CoxHead:
    """A head that starts by trusting the omics' prognostic indices alike."""
    head = CoxHead(n_omics)
    nn.init.constant_(head.weight, _START_LOG_HAZARD / n_omics)
    return head


def build_loss(head: CoxHead | None, survival_share: float) -> nn.Module:
    if head is None:
        return AgreementLoss()
    if survival_share == 1:
        return SurvivalLoss(head)
    return MixedLoss([AgreementLoss(), SurvivalLoss(head)], [1 - survival_share, survival_share])


def require_module(name: str, stage: object) -> None:
    if not isinstance(stage, nn.Module | None):
        raise InputError(
            f"{name} must be an instance of torch.nn.Module, not {stage!r}. On the command line, write "
            f"method.{name}._target_=MODULE.CLASS."
        )


@torch.no_grad()
def _sized_encoders(encoder: Encoders, prepared: Prepared, seed: int) -> dict[str, nn.Module]:
    """A copy for each omic that has an encoder, called once, so that lazy layers have their size."""
    given = encoder if isinstance(encoder, Mapping) else dict.fromkeys(prepared.omics, encoder)
    sized = {}
    for name, stage in given.items():
        require_module("encoder", stage)
        if name not in prepared.omics:
            raise InputError(
                f"There is an encoder for {name!r}, but the omics are {', '.join(prepared.omics)}."
            )
        if stage is None:
            continue
        sized[name] = deepcopy(stage).cpu().eval()
        with torch.random.fork_rng(devices=[]):  # weights are drawn on the CPU, so that devices agree
            torch.default_generator.manual_seed(seed + len(sized))
            sized[name](prepared.omics[name][:2].to("cpu", copy=True))
    return sized
