"""Training of the feature filter."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from stratify.functional.correlation import unit_rows
from stratify.nn.autoencoder import NonNegativeAutoencoder
from stratify.training.runner import quiet_trainer

MAX_PATIENTS = 2000


class AutoencoderTraining(LightningModule):
    """Minimises each replica's mean squared reconstruction error."""

    def __init__(
        self, autoencoder: NonNegativeAutoencoder, learning_rate: float = 1e-3, eps=1e-7, betas=(0.9, 0.999)
    ) -> None:
        super().__init__()
        self.autoencoder = autoencoder
        self.learning_rate = learning_rate
        self.eps = eps
        self.betas = betas

    def training_step(self, batch: Tensor, batch_index: int) -> Tensor:
        reconstructions = self.autoencoder(batch)
        return torch.nn.functional.mse_loss(reconstructions, batch.expand_as(reconstructions)) * len(
            reconstructions
        )

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.autoencoder.clamp_encoder()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(),
            self.learning_rate,
            betas=self.betas,
            eps=self.eps,
            weight_decay=1e-4,
            fused=True,
        )


def score_features(
    x: Tensor,
    *,
    original: bool = False,
    generator: torch.Generator,
    steps=20,
    bs=32,
    lr=1e-3,
    init=0.01,
    eps=1e-7,
    betas=(0.9, 0.999),
    std=True,
) -> Tensor:
    x = x[torch.randperm(len(x), generator=generator, device="cpu")[:MAX_PATIENTS].to(x.device)]
    n, p = x.shape
    if original:
        bs = max(round(n / 50), 2)
        steps = 5 * -(-n // bs)
        init = 1
    elif std:
        x = unit_rows(unit_rows(x).mT).mT.contiguous() * n**0.5
    else:
        x = unit_rows(x)
        x = x - x.mean(0)
        x = x / x.std()
    autoencoder = NonNegativeAutoencoder(p, init_scale=init, generator=generator).to(x)
    with quiet_trainer(x.device, max_epochs=1) as trainer:
        trainer.fit(
            AutoencoderTraining(autoencoder, lr, eps, betas), islice(_batches(x, bs, generator), steps)
        )
    return autoencoder.feature_scores().detach().to(x.device)


def _batches(x: Tensor, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    while True:
        for rows in (
            torch.randperm(len(x), generator=generator, device="cpu")
            .to(x.device)
            .tensor_split(-(-len(x) // size))
        ):
            yield x.index_select(0, rows)
