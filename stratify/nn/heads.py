"""Supervised heads of the learned fusion. Each maps a patient alone to outputs, and has a loss."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from stratify.functional.cox import cox_loss
from stratify.nn.cox import CoxHead
from stratify.nn.discriminant import Discriminant
from stratify.nn.encoders import FeatureWeights, OutcomeIndex
from stratify.nn.losses import neighbour_means
from stratify.nn.network import Fused
from stratify.nn.stage import Stage
from stratify.storable import storable

_LOSSES: dict[str, Callable[..., Tensor]] = {
    "classes": functional.cross_entropy,
    "number": functional.mse_loss,
    "survival": cox_loss,
}
_LEAST_LOG_PROBABILITY = -20.0  # of a class that the start has not learned


@storable
class Head(Stage):
    """The sum of a closed-form `start` on the omics and a `module` on their joined points. Either may be None.

    `kind` is "classes", "number" or "survival", and `share` is the weight of its loss in the objective.
    """

    def __init__(
        self,
        name: str,
        kind: str,
        module: nn.Module | None = None,
        start: nn.Module | None = None,
        *,
        share: float = 1.0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.name, self.kind, self.share, self.pretrained = name, kind, share, pretrained
        self.module = module
        self.start = start

    def forward(self, omics: Sequence[Tensor], points: Sequence[Tensor], present: Tensor) -> Tensor:
        """(n, d) outputs from each omic's (n, p) values and encoded points, and their (n, V) presence."""
        terms = [] if self.start is None else [self.start(omics, present)]
        if self.module is not None:
            outputs = self.module(joined(points, present))
            terms.append(outputs.unsqueeze(1) if outputs.ndim == 1 else outputs)
        return sum(terms[1:], terms[0])

    def objective(self, outputs: Tensor, fused: Fused, truth: Tensor, scored: Tensor) -> Tensor:
        """The mean loss of the patients' own outputs and of their neighbours', which trains the fusion too."""
        counted = scored & truth.isfinite().all(1)
        if not counted.any():
            return outputs.new_zeros(())
        heard = neighbour_means(fused, outputs[None], torch.ones_like(scored)[None])[0]
        losses = [self.loss(*self.arguments(values[counted], truth[counted])) for values in (outputs, heard)]
        return torch.stack(losses).mean()

    def arguments(self, outputs: Tensor, truth: Tensor) -> tuple[Tensor, ...]:
        """Those of a loss or a metric: outputs, then (n,) classes, (n,) numbers, or times and events."""
        outputs = outputs.squeeze(1)
        if self.kind == "survival":
            return outputs, truth[:, 0], truth[:, 1].bool()
        return outputs, truth[:, 0].to(torch.long if self.kind == "classes" else outputs.dtype)

    def loss(self, *arguments: Tensor) -> Tensor:
        """The module's own `loss`, if it has one."""
        return getattr(self.module, "loss", _LOSSES[self.kind])(*arguments)


def joined(points: Sequence[Tensor], present: Tensor) -> Tensor:
    """The omics' points side by side, with zeros for an absent one."""
    return torch.cat([rows * has[:, None] for rows, has in zip(points, present.T, strict=True)], 1)


@storable
class LinearHead(Stage):
    """A linear layer on points of these widths.

    It starts at random on those that are `encoded`, whose encoders need a gradient. On an omic's own features
    it starts at 0 and moves more slowly the more there are, since it only corrects a closed-form start.
    """

    scales: Tensor  # (D,)

    def __init__(self, widths: Sequence[int], encoded: Sequence[bool], n_outputs: int) -> None:
        super().__init__()
        self.widths, self.encoded, self.n_outputs = list(widths), list(encoded), n_outputs
        width = torch.tensor(self.widths).repeat_interleave(torch.tensor(self.widths))
        is_encoded = torch.tensor(self.encoded).repeat_interleave(torch.tensor(self.widths))
        self.scales = torch.where(is_encoded, 1, width.rsqrt())
        self.weight = nn.Parameter((2 * torch.rand(n_outputs, len(width)) - 1) * width.rsqrt() * is_encoded)
        self.bias = nn.Parameter(torch.zeros(n_outputs))

    def forward(self, points: Tensor) -> Tensor:
        return functional.linear(points, self.weight * self.scales, self.bias)


@storable
class ClassStart(Stage):
    """The classifier's log-probabilities from the omics at these positions, for the training mix of classes."""

    log_shares: Tensor  # (K,)

    def __init__(self, omics: Sequence[int]) -> None:
        super().__init__()
        self.omics = list(omics)
        self.discriminant = Discriminant()

    def fit(self, omics: Sequence[Tensor], present: Tensor, labels: Tensor, k: int, folds: Tensor) -> None:
        self.discriminant.fit_predict(
            [omics[at] for at in self.omics], present[:, self.omics], labels, k, folds
        )
        self.log_shares = ((labels.bincount(minlength=k) + 1) / (len(labels) + k)).log()

    @torch.no_grad()
    def forward(self, omics: Sequence[Tensor], present: Tensor) -> Tensor:
        with torch.autocast(present.device.type, enabled=False):
            scores = self.discriminant([omics[at] for at in self.omics], present[:, self.omics])
        return (scores + self.log_shares).log_softmax(1).clamp_min(_LEAST_LOG_PROBABILITY)


@storable
class IndexStart(Stage):
    """A trained sum of the omics' indices: ridge regressions on features weighted by their association."""

    def __init__(
        self,
        weights: Sequence[FeatureWeights] | nn.ModuleList,
        indices: Sequence[OutcomeIndex] | nn.ModuleList,
        combination: CoxHead,
        omics: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.omics = list(omics)  # the positions of those whose index is to be estimated
        self.weights, self.indices = nn.ModuleList(weights), nn.ModuleList(indices)
        self.combination = combination

    def by_omic(self, omics: Sequence[Tensor], present: Tensor) -> Tensor:
        """The (n, V) indices; 0 for an omic that is absent or has none."""
        stages: Iterable[Any] = zip(self.weights, self.indices, omics, strict=True)
        columns = [
            index.index(weights(values))[:, 0] if len(index.directions) else values.new_zeros(len(values))
            for weights, index, values in stages
        ]
        return torch.stack(columns, 1) * present

    def forward(self, omics: Sequence[Tensor], present: Tensor) -> Tensor:
        return self.combination(self.by_omic(omics, present)).unsqueeze(1)
