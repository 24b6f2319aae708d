"""All that the learned fusion trains, as one module."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from stratify.nn.encoders import has_encoder
from stratify.nn.heads import Head, IndexStart
from stratify.nn.losses import Targets
from stratify.nn.network import FusionNetwork
from stratify.nn.realignment import Realignment
from stratify.nn.stage import Stage
from stratify.storable import storable

# Adam moves every entry by about the learning rate, however small its gradient. That suits a bandwidth, but
# would overwrite a layer's matrix or the estimated weights of features and omics, so those get a lower rate.
_SLOW_RATE = 0.1
# The feature weights before a supervised encoder must find its features before it memorises the patients.
_SELECTING_RATE = 2.5


class Encoded(NamedTuple):
    """What is computed for each of n patients alone, before the fusion."""

    points: list[Tensor]  # (n, d) for each omic
    present: Tensor  # (n, V)
    outputs: dict[str, Tensor]  # (n, d) for each head
    profiles: Tensor | None = None  # see `Targets`
    prognosis: Tensor | None = None


@storable
class TrainableFusion(Stage):
    """A `FusionNetwork` with its supervised `heads`, and a `loss` of the fusion alone that has `loss_share`.

    `profiles` map each omic to the targets of that loss, and are needed only in training. A pretrained network
    takes new omics through `inputs`, and its encoders may be `frozen`.
    """

    def __init__(
        self,
        network: FusionNetwork,
        heads: Sequence[Head] | nn.ModuleList = (),
        loss: nn.Module | None = None,
        *,
        loss_share: float = 1.0,
        profiles: nn.ModuleList | None = None,
        inputs: Realignment | None = None,
        frozen: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        self.heads = nn.ModuleList(heads)
        self.loss = loss
        self.loss_share = loss_share
        self.profiles = profiles
        self.inputs = inputs
        self.frozen = frozen

    @property
    def named_heads(self) -> dict[str, Head]:
        return {head.name: head for head in self.heads if isinstance(head, Head)}

    def aligned(self, omics: Sequence[Tensor], present: Tensor) -> tuple[list[Tensor], Tensor]:
        """The omics as the network takes them."""
        return (list(omics), present) if self.inputs is None else self.inputs(omics, present)

    def forward(self, omics: Sequence[Tensor], present: Tensor) -> Encoded:
        """Encode (n, p) omics with (n, V) presence. No patient's result depends on another's."""
        omics, present = self.aligned(omics, present)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.frozen):
            points = self.network.encode(omics)
        dtype, heads = points[0].dtype, self.named_heads
        outputs = {name: head(omics, points, present).to(dtype) for name, head in heads.items()}
        if self.profiles is None:
            return Encoded(points, present, outputs)
        with torch.autocast(present.device.type, enabled=False):
            profiles = torch.stack(
                [stage(values) for stage, values in zip(self.profiles, omics, strict=True)], 1
            )
            start = heads["survival"].start if "survival" in heads else None
            prognosis = start.by_omic(omics, present) if isinstance(start, IndexStart) else None
        return Encoded(points, present, outputs, profiles * present.unsqueeze(-1), prognosis)

    def objective(
        self,
        encoded: Encoded,
        outcomes: Mapping[str, Tensor],
        scored: Tensor,
        n_clusters: int,
        generator: torch.Generator,
    ) -> Tensor:
        """Fuse the patients, and add up the losses of the (n,) `scored` ones."""
        points, present, outputs, profiles, prognosis = encoded
        connected = self.network.connect(points, present)
        fused = self.network(points, present, n_clusters, generator=generator, connected=connected)
        with torch.autocast(present.device.type, enabled=False):
            terms = [
                head.share * head.objective(outputs[name], fused, outcomes[name], scored)
                for name, head in self.named_heads.items()
            ]
            if self.loss is not None and profiles is not None:
                targets = Targets(present, scored, profiles, prognosis)
                if "survival" in self.named_heads:
                    time, event = outcomes["survival"].T
                    targets = targets._replace(time=time, event=event == 1)
                terms.append(self.loss_share * self.loss(fused, targets))
        return sum(terms[1:], terms[0])

    def parameters_by_rate(self) -> dict[float, list[nn.Parameter]]:
        """The parameters to train, by their multiple of the learning rate."""
        encoders, groups = self.network.encoders, defaultdict(list)
        frozen = set(encoders.parameters()) if self.frozen else set()
        selecting = {next(stages.parameters()) for stages in encoders if self.heads and has_encoder(stages)}
        for name, values in self.named_parameters():
            if values.requires_grad and values not in frozen:
                is_slow = values.ndim > 1 or name.endswith(".log_weights")
                groups[_SELECTING_RATE if values in selecting else _SLOW_RATE if is_slow else 1.0].append(
                    values
                )
        return dict(sorted(groups.items(), key=lambda group: group[0] != 1))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.encoders.train(mode and not self.frozen)  # or batch normalisation would still drift
        return self


@storable
class FusionPredictor(Stage):
    """Log-probabilities of the subtypes: the outputs of the `head` of that name, or a `classifier` of the points."""

    def __init__(
        self, model: TrainableFusion, head: str | None = None, classifier: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.head = head
        self.classifier = classifier

    def forward(self, omics: Sequence[Tensor], present: Tensor) -> Tensor:
        encoded = self.model(omics, present)
        if self.classifier is None:
            return encoded.outputs[str(self.head)]
        return self.classifier(encoded.points, encoded.present)
