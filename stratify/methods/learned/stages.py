"""The learned fusion's network and heads, from iCluF's stages and the user's own."""

from collections.abc import Callable, Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.methods.learned.objective import Objective, Term
from stratify.methods.subtyping.icluf import ICluF
from stratify.nn.cox import CoxHead
from stratify.nn.encoders import FeatureWeights, OutcomeIndex, has_encoder
from stratify.nn.heads import ClassStart, Head, IndexStart, LinearHead, joined
from stratify.nn.kmeans import KMeans
from stratify.nn.losses import SurvivalLoss
from stratify.nn.network import FusionNetwork
from stratify.nn.spectral import DIFFUSION_TIME, SpectralEmbedding
from stratify.nn.trainable import TrainableFusion

Encoders = nn.Module | Mapping[str, nn.Module] | None
_START_SLOPE = 0.5  # the log hazard per standard deviation of the indices
_PROBED_PATIENTS = 16


def trainable_network(
    prepared: Prepared, fixed: ICluF, encoder: Encoders, *, supervised: bool, temperature: float
) -> FusionNetwork:
    """Copies of the stages of `fixed`, made trainable, behind feature weights and each omic's `encoder`."""
    graph, fusion = fixed.stages()
    fusion.neighbourhood.requires_grad_()
    if fixed.kernel is None:
        graph.requires_grad_()
    head = KMeans(temperature=temperature) if fixed.clustering is None else fusion.clustering

    own, encoders = encoder if isinstance(encoder, Mapping) else dict.fromkeys(prepared.omics, encoder), []
    if unknown := own.keys() - prepared.omics.keys():
        raise InputError(
            f"There is an encoder for {min(unknown)!r}, but the omics are {', '.join(prepared.omics)}."
        )
    for (name, values), present in zip(prepared.omics.items(), prepared.present.T, strict=True):
        stages = nn.Sequential(FeatureWeights().fit(values, present))
        if (stage := own.get(name)) is not None:
            stages.append(_sized(f"encoder of {name}", stage, values[:2]))
        elif supervised:
            stages.append(OutcomeIndex())
        encoders.append(stages)
    graphs = [deepcopy(graph) for _ in encoders]
    network = FusionNetwork(encoders, graphs, fusion, SpectralEmbedding(diffusion_time=DIFFUSION_TIME), head)
    return network.to(prepared.present.device).eval()


@torch.no_grad()
def add_heads(model: TrainableFusion, objective: Objective, prepared: Prepared, *, screen: bool) -> None:
    """Give the model each head of the objective that it lacks. Their closed-form starts are not yet estimated."""
    omics, present = model.aligned([values[:2] for values in prepared.omics.values()], prepared.present[:2])
    points, heads = model.network.encode(omics), model.named_heads
    encoded = [has_encoder(stages) for stages in model.network.encoders]
    for term in objective.terms:
        if (name := term.outcome.name_) in heads:
            continue
        if term.module is None:
            module: nn.Module = LinearHead(
                [rows.shape[1] for rows in points], encoded, term.outcome.n_outputs
            )
        else:
            module = _own_head(term, joined(points, present))
        screened = [screen and term.module is None and not flag for flag in encoded]
        heads[name] = Head(
            name, term.outcome.kind_, module, _start(term, screened, model.loss), share=term.share
        )
    model.heads = nn.ModuleList(heads[outcome.name_] for outcome in objective.outcomes)
    model.to(present.device).eval()


@torch.no_grad()
def refuse_mixing(model: TrainableFusion, prepared: Prepared) -> None:
    """A patient's points and outputs must be the same in any company, or its call would depend on the batch."""
    count = min(len(prepared.patients), _PROBED_PATIENTS)
    rows = torch.linspace(0, len(prepared.patients) - 1, count, device=prepared.present.device).long()
    omics, present = model.aligned(
        [values[rows] for values in prepared.omics.values()], prepared.present[rows]
    )
    for stages, values in zip(model.eval().network.encoders, omics, strict=True):
        if has_encoder(stages):
            _refuse_mixing(list(stages.children())[-1], stages, values + torch.randn_like(values))
    points = joined(model.network.encode(omics), present)
    for head in model.named_heads.values():
        if head.module is not None:
            _refuse_mixing(head.module, head.module, points)


def of_omics(model: TrainableFusion, omics: list[int]) -> FusionNetwork:
    """The trained network for the omics at these positions. It shares the stages, and passes no gradient."""
    network, inputs = model.network, model.inputs
    if inputs is None and omics == list(range(len(network.encoders))):
        return network
    assert isinstance(network.graph, nn.ModuleList)
    places = omics if inputs is None else [inputs.sources.index(omic) for omic in omics]
    encoders, graphs = ([stages[place] for place in places] for stages in (network.encoders, network.graph))
    if inputs is not None:
        encoders = [nn.Sequential(inputs.features[place], network.encoders[place]) for place in places]
    part = FusionNetwork(encoders, graphs, network.fusion, network.embedding, network.head)
    part.relevance = network.weights.detach()[places]
    return part.to(part.relevance.device)


def require_module(name: str, stage: object) -> None:
    if not isinstance(stage, nn.Module | None):
        raise InputError(
            f"The {name} must be an instance of torch.nn.Module, not {stage!r}. On the command line, write "
            f"method.{name.split()[0]}._target_=MODULE.CLASS."
        )


def _start(term: Term, screened: list[bool], loss: nn.Module | None) -> nn.Module | None:
    """The closed-form start on the `screened` omics."""
    omics = [omic for omic, flag in enumerate(screened) if flag]
    if term.outcome.kind_ == "classes":
        return ClassStart(omics) if omics else None
    parts = () if loss is None or term.outcome.kind_ != "survival" else loss.modules()
    combination = next((part.head for part in parts if isinstance(part, SurvivalLoss)), None)
    if combination is None:
        if not omics:
            return None
        combination = CoxHead(len(screened))
        nn.init.constant_(combination.weight, _START_SLOPE / len(omics))
    weights, indices = (
        [kind().requires_grad_(False) for _ in screened] for kind in (FeatureWeights, OutcomeIndex)
    )
    return IndexStart(nn.ModuleList(weights), nn.ModuleList(indices), combination, omics)


def _own_head(term: Term, points: Tensor) -> nn.Module:
    assert term.module is not None
    name, needed = f"heads.{term.outcome.column}", term.outcome.n_outputs
    module = _sized(name, term.module, points)
    # Subtypes and risks are read from the outputs, so those heads have no choice.
    is_free = hasattr(module, "loss") and term.outcome.kind is None and term.outcome.kind_ != "survival"
    if (width := module(points.cpu()).reshape(2, -1).shape[1]) != needed and not is_free:
        raise InputError(f"The {name} gives {width} outputs for a patient. Give it {needed}.")
    return module


@torch.no_grad()
def _sized(name: str, stage: nn.Module, rows: Tensor) -> nn.Module:
    """A copy, called once, so that lazy layers have their size. They draw on the CPU, so that devices agree."""
    require_module(name, stage)
    stage = deepcopy(stage).cpu().eval()
    try:
        stage(rows.to("cpu", copy=True))
    except RuntimeError as error:
        raise InputError(
            f"The {name} fails on its {rows.shape[1]:,} inputs ({error}). Preparation may drop features: "
            "begin with a lazy layer, such as nn.LazyLinear."
        ) from error
    return stage


def _refuse_mixing(stage: nn.Module, apply: Callable[[Tensor], Tensor], values: Tensor) -> None:
    whole, part = apply(values), apply(values[len(values) // 2 :].flip(0)).flip(0)
    if whole[len(values) // 2 :].shape != part.shape or (
        (whole[len(values) // 2 :] - part).abs().max() > 1e-3 * whole.abs().max()
    ):
        raise InputError(
            f"In evaluation mode, {type(stage).__name__} gives a patient another result among other patients, so "
            "calls would depend on the batch. Make it treat each row alone, with no attention, statistics or "
            "random draws across rows. Patients may meet in the stage `messages`."
        )
