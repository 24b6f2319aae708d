"""From a `LearnedFusion`'s settings and a cohort to the module that is trained."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.data.replicates import with_replicates
from stratify.errors import InputError, positive_number, whole_number
from stratify.functional.sampling import seeded_generator
from stratify.methods.learned import transfer
from stratify.methods.learned.objective import Objective
from stratify.methods.learned.stages import (
    add_heads,
    of_omics,
    refuse_mixing,
    require_module,
    trainable_network,
)
from stratify.methods.learned.start import Sample, profiles_of, set_relevance, shape_omics, start_heads
from stratify.methods.subtyping.fusion import FusionSubtyper, connect, final_head
from stratify.methods.subtyping.icluf import ICluF
from stratify.methods.subtyping.profiles import canonical_order, largest_auto_k
from stratify.nn.encoders import has_encoder
from stratify.nn.fusion import MessagePassingFusion
from stratify.nn.losses import AgreementLoss
from stratify.nn.trainable import TrainableFusion
from stratify.training.global_state import seeded

if TYPE_CHECKING:
    from stratify.methods.learned.learned_fusion import LearnedFusion

MIN_SAMPLE = 20
# The graphs are anchored to their start, so further iterations change them little, and would only slow each step.
_TRAINED_ITERATIONS = 1


@dataclass
class Assembly:
    """The steps around the training, for patients in an order that does not depend on the user's."""

    method: "LearnedFusion"
    prepared: Prepared
    objective: Objective
    start: "LearnedFusion | None"
    seed: int
    notes: list[str]

    @classmethod
    def of(
        cls, method: "LearnedFusion", prepared: Prepared, notes: list[str], *, is_ordered: bool = False
    ) -> "Assembly":
        """Check the settings against the cohort."""
        objective = Objective.of(method.objective, method.heads, method.column, method.survival_share)
        objective.fit(prepared, notes)
        ordered = prepared if is_ordered else prepared.select(canonical_order(prepared))
        ordered = replace(ordered, cohort=with_replicates(ordered.cohort))
        start = None if method.start_from is None else transfer.opened(method.start_from)
        # From a generator of its own, so that the clustering draws what iCluF would.
        seed = int(torch.randint(2**31, (), generator=seeded_generator(method.random_state), device="cpu"))
        return cls(method, ordered, objective, start, seed, notes)

    def __post_init__(self) -> None:
        method = self.method
        if method.learning_rate != 0:
            positive_number("learning_rate", method.learning_rate)
        positive_number("temperature", method.temperature)
        whole_number("n_iterations", method.n_iterations, 0)
        whole_number("batch_size", method.batch_size, MIN_SAMPLE)
        for name, value, least in (("max_epochs", self.max_epochs, 0), ("patience", method.patience, 1)):
            if value is not None:
                whole_number(name, value, least)
        for name in ("kernel", "messages", "clustering", "loss"):
            require_module(name, getattr(method, name))

    @property
    def max_epochs(self) -> int | None:
        return (self.method.trainer or {}).get("max_epochs", self.method.max_epochs)

    def untrained(self) -> TrainableFusion:
        """iCluF's stages, or those of the model to start from, with the loss and the heads."""
        method, objective = self.method, self.objective
        with seeded(self.seed):
            model = self._fresh() if self.start is None else self._pretrained(self.start)
            fusion = _fusion(model)
            fusion.checkpointing, fusion.n_iterations = (
                method.checkpointing,
                min(method.n_iterations, _TRAINED_ITERATIONS),
            )
            if method.loss is not None:
                model.loss, model.loss_share = deepcopy(method.loss), objective.agreement or 1.0
            else:
                model.loss, model.loss_share = (
                    AgreementLoss() if objective.agreement else None,
                    objective.agreement,
                )
            add_heads(model, objective, self.prepared, screen=method.screen)
        return model

    def estimate(self, model: TrainableFusion, held_out: Tensor | None = None, *, shape: bool = True) -> None:
        """Set what has a closed form: before training without the `held_out` patients, and after it from all.

        Without `shape` only the heads are set. A pretrained network is left to the gradients.
        """
        sample = self._sample(model, held_out)
        if shape and self.start is None:
            agreed = sample.agreement() if self._agrees else None
            if agreed is None and self._agrees and held_out is None:
                self.notes.append(
                    "No omic predicts another better than chance, so agreement could not select features or omics."
                )
            set_relevance(model.network, agreed, sample, trained=held_out is None)
        model.profiles = (
            None if model.loss is None or held_out is None else profiles_of(model.network, sample)
        )
        if shape and self.start is None and self.method.screen and sample.outcomes:
            shape_omics(model.network, sample, 1 - self.objective.agreement)
        start_heads(model, sample)
        with seeded(self.seed):
            refuse_mixing(model, self.prepared)

    def finish(self, model: TrainableFusion, *, is_trained: bool) -> None:
        """Once the best epoch is chosen, the estimates can use the held-out patients too."""
        self.estimate(model, shape=is_trained)
        _fusion(model).n_iterations = self.method.n_iterations
        model.network.head = final_head(model.network.head)

    def baseline(
        self, untrained: TrainableFusion, started: TrainableFusion, held_out: Tensor
    ) -> TrainableFusion:
        """The `untrained` model, without any estimate but with the targets of the `started` one."""
        if self.start is None:
            set_relevance(untrained.network, None, self._sample(untrained, held_out))
        for head in untrained.named_heads.values():
            head.start = head.start if head.pretrained or head.kind != "classes" else None
        untrained.profiles = started.profiles
        return untrained

    def choose_k(self, untrained: TrainableFusion) -> tuple[int, pd.Series | None]:
        """K, and the eigengaps if they chose it. No outcome is looked at, so that cross-fitting may keep it."""
        k, _ = self.method.checked_k(self.prepared)
        if k is not None or self.objective.labels is not None:
            return k or (self.objective.labels.n_outputs if self.objective.labels else 0), None
        model = deepcopy(untrained)
        sample = self._sample(model, None)
        if self.start is None:
            set_relevance(model.network, sample.agreement() if self._agrees else None, sample)
        chosen = self.prepared.select(sample.some())
        with torch.no_grad():
            connected = connect(of_omics(model, list(range(len(chosen.omics)))), chosen)
            largest = largest_auto_k(chosen, self.method.max_auto_k)
            eigengaps = FusionSubtyper.choose_k(self.method, connected, chosen.present.T, largest)
        return int(eigengaps.idxmax()), eigengaps

    def needs_many_steps(self, model: TrainableFusion) -> bool:
        """Whether some supervised part has no closed-form start."""
        own = any(map(has_encoder, model.network.encoders)) or any(
            term.module for term in self.objective.terms
        )
        return bool(self.objective.terms) and (own or not self.method.screen or self.start is not None)

    @property
    def _agrees(self) -> bool:
        return self.method.screen and self.objective.agreement > 0

    def _sample(self, model: TrainableFusion, held_out: Tensor | None) -> Sample:
        return Sample.of(self.prepared, model, self.objective.outcomes, self.seed, held_out)

    def _fresh(self) -> TrainableFusion:
        method, supervised = self.method, bool(self.objective.terms)
        return TrainableFusion(
            trainable_network(
                self.prepared,
                ICluF.like(method),
                method.encoder,
                supervised=supervised,
                temperature=method.temperature,
            )
        )

    def _pretrained(self, start: "LearnedFusion") -> TrainableFusion:
        for name in ("encoder", "kernel", "messages", "clustering", "n_neighbours"):
            if getattr(self.method, name) is not None:
                raise InputError(f"The model to start from brings its own {name}. Leave that out.")
        model = transfer.pretrained(start, self.prepared, self.objective, self.notes)
        model.frozen = transfer.ENCODERS in transfer.frozen_parts(self.method.freeze, True)
        return model


def _fusion(model: TrainableFusion) -> MessagePassingFusion:
    assert isinstance(model.network.fusion, MessagePassingFusion)
    return model.network.fusion
