"""Training of the feature filter."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from stratify.functional.correlation import standardize_rows
from stratify.nn.autoencoder import NonNegativeAutoencoder
from stratify.training.runner import quiet_trainer

MAX_PATIENTS = 2000
BATCH_SIZE = 512
N_STEPS = 12


class AutoencoderTraining(LightningModule):
    """Minimises each replica's reconstruction error, keeping the encoder non-negative."""

    def __init__(
        self, autoencoder: NonNegativeAutoencoder, make_optimizer: Callable[..., torch.optim.Optimizer]
    ) -> None:
        super().__init__()
        self.autoencoder = autoencoder
        self.make_optimizer = make_optimizer

    def training_step(self, batch: Tensor, batch_index: int) -> Tensor:
        return self.autoencoder.reconstruction_error(batch).sum()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.autoencoder.clamp_encoder()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.make_optimizer(self.parameters())


def score_features(x: Tensor, *, original: bool = False, generator: torch.Generator) -> Tensor:
    """Train the filter on (n, p) profiles and return its (p,) scores. `original` takes the SCFA package's settings.

    By default the weights start near 0 and follow plain gradients, so that they grow along the directions that
    many features share. Training ends as the strongest of these is fitted, before noise is.
    """
    x = x[torch.randperm(len(x), generator=generator, device="cpu")[:MAX_PATIENTS].to(x.device)]
    n, p = x.shape
    optimizer: Callable[..., torch.optim.Optimizer]
    if original:
        batch_size = max(round(n / 50), 2)
        n_steps, init_scale, max_gradient = 5 * math.ceil(n / batch_size), 1.0, None
        optimizer = partial(torch.optim.AdamW, lr=1e-3, weight_decay=1e-4, eps=1e-7, fused=True)
    else:
        x, batch_size = _standardize_features(standardize_rows(x)), BATCH_SIZE
        rate = 1 / _curvature(next(_batches(x, batch_size, generator)))
        n_steps, init_scale, max_gradient = N_STEPS, 1e-3, 0.5 / rate
        optimizer = partial(torch.optim.SGD, lr=rate, momentum=0.7, fused=True)
    autoencoder = NonNegativeAutoencoder(p, init_scale=init_scale, generator=generator).to(x.dtype)
    with quiet_trainer(x.device, max_epochs=1, gradient_clip_val=max_gradient) as trainer:
        batches = islice(_batches(x, batch_size, generator), n_steps)
        trainer.fit(AutoencoderTraining(autoencoder, optimizer), batches)
    return autoencoder.feature_scores().detach().to(x.device)


def _standardize_features(x: Tensor) -> Tensor:
    """The median in the divisor keeps nearly constant features, which only echo each patient's scale, small."""
    x = x - x.mean(0)
    variances = x.square().mean(0)
    return x * (variances + variances.median() / 20).clamp(min=1e-20).rsqrt()


def _curvature(batch: Tensor) -> float:
    """The largest eigenvalue of the batch's second moments over p: the scale of the loss's curvature."""
    return max(float(torch.linalg.eigvalsh(batch @ batch.mT)[-1]) / batch.numel(), 1e-12)


def _batches(x: Tensor, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    while True:
        order = torch.randperm(len(x), generator=generator, device="cpu").to(x.device)
        for rows in order.tensor_split(math.ceil(len(x) / size)):
            yield x.index_select(0, rows)
