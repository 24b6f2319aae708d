"""Training of the fusion network."""

import math
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from stratify.nn.losses import SurvivalLoss, Targets
from stratify.nn.network import Fused, FusionNetwork
from stratify.training.data import Batch
from stratify.training.gather import gather_rows
from stratify.training.metrics import ConcordanceIndex

# Adam moves every entry by about the learning rate, however small its gradient. That suits a bandwidth, but
# would overwrite a layer's matrix or the estimated weights of features and omics, so those get a lower rate.
_SLOW_RATE = 0.1


class FusionTraining(LightningModule):
    """Each rank encodes its share of a batch; the fusion and the loss then cover the patients of all ranks.

    `history` has a row per epoch, and the weights of the one with the lowest held-out loss are kept.
    """

    def __init__(
        self,
        network: FusionNetwork,
        loss: nn.Module,
        n_clusters: int,
        *,
        learning_rate: float,
        seed: int,
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleDict({"network": network, "loss": loss})
        self.n_clusters = n_clusters
        self.learning_rate = learning_rate
        self.seed = seed
        self.c_index = ConcordanceIndex()
        self.history: list[dict[str, float]] = []
        self.best_epoch = 0
        self._best_state: dict[str, Tensor] = {}
        self._training_loss = math.nan

    def forward(self, batch: Batch) -> tuple[Tensor, Fused, Targets]:
        """The loss, and the network's output and the targets over all ranks."""
        network = self.stages["network"]
        assert isinstance(network, FusionNetwork)
        points, known = network.encode(batch.omics), batch.targets
        # A fit on one device may run inside a process group that is not its own.
        if self._trainer is not None and self.trainer.world_size > 1:
            gathered: list[Any] = [None if values is None else gather_rows(values) for values in known]
            points, known = [gather_rows(rows) for rows in points], Targets(*gathered)
        generator = torch.Generator().manual_seed(self.seed)
        connected = network.connect(points, known.present)
        fused = network(batch.omics, known.present, self.n_clusters, generator=generator, connected=connected)
        with torch.autocast(known.present.device.type, enabled=False):
            return self.stages["loss"](fused, known), fused, known

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        # Seeded by the step, dropout in a custom stage draws the same in a resumed run.
        reseed = torch.cuda.manual_seed if self.on_gpu else torch.default_generator.manual_seed
        reseed(self.seed + self.global_step)
        loss = self(batch)[0]
        self._training_loss = loss.item()
        self.log("loss", loss)
        # DDP wants a gradient for every parameter, also for one that this loss does not reach.
        return loss + 0 * sum(parameter.sum() for parameter in self.parameters())

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        loss, fused, targets = self(batch)
        row = {"held_out_loss": loss.item()}
        survival = next((stage for stage in self.modules() if isinstance(stage, SurvivalLoss)), None)
        if survival is not None:
            own = slice(self.global_rank, None, self.trainer.world_size)
            self.c_index.reset()
            self.c_index.update(*(values[own] for values in survival.scores(fused, targets)))
            row["held_out_c_index"] = self.c_index.compute().item()
        if self.trainer.sanity_checking:
            return
        row = self.trainer.strategy.broadcast(row)  # all ranks must stop together, however they round
        self.log_dict(row, batch_size=1, rank_zero_only=True)
        best = self.history[self.best_epoch - 1]["held_out_loss"] if self.best_epoch else math.inf
        self.history.append({"loss": self._training_loss, **row})
        if row["held_out_loss"] < best:
            self.best_epoch = len(self.history)
            self._best_state = {name: values.clone() for name, values in self.stages.state_dict().items()}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        fast: list[Tensor] = []
        slow: list[Tensor] = []
        for name, parameter in self.named_parameters():
            (slow if parameter.ndim > 1 or name.endswith(".log_weights") else fast).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": fast},
            {"params": slow, "lr": self.learning_rate * _SLOW_RATE},
        ]
        return torch.optim.Adam(groups, lr=self.learning_rate)

    def restore_best(self) -> None:
        """Go back to the epoch with the lowest held-out loss."""
        self.stages.load_state_dict(self._best_state)

    def get_extra_state(self) -> dict[str, Any]:
        return {"history": self.history, "best_epoch": self.best_epoch, "best_state": self._best_state}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.history, self.best_epoch, self._best_state = (
            state["history"],
            state["best_epoch"],
            state["best_state"],
        )
