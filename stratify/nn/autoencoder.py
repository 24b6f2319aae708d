"""The autoencoder whose weights rank features."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class NonNegativeAutoencoder(Stage):
    """Independent linear autoencoders with non-negative encoder weights, run as one batch.

    Weights start Xavier uniform, times `init_scale`.
    """

    def __init__(
        self,
        n_features: int,
        n_hidden: int = 25,
        n_replicas: int = 3,
        *,
        init_scale: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        bound = init_scale * math.sqrt(6 / (n_features + n_hidden))
        weights = torch.empty(2, n_replicas, n_hidden, n_features, dtype=torch.float32, device="cpu")
        encoder, decoder = weights.uniform_(-bound, bound, generator=generator)
        self.encoder = nn.Parameter(encoder.clone())
        self.decoder = nn.Parameter(decoder.clone())
        self.encoder_bias = nn.Parameter(weights.new_zeros(n_replicas, 1, n_hidden))
        self.decoder_bias = nn.Parameter(weights.new_zeros(n_replicas, 1, n_features))

    def constructor_arguments(self) -> dict[str, Any]:
        return dict(zip(("n_replicas", "n_hidden", "n_features"), self.encoder.shape, strict=True))

    def encode(self, x: Tensor) -> Tensor:
        """Map (n, p) to (replicas, n, hidden)."""
        codes = nn.functional.linear(x, self.encoder.flatten(0, 1))
        return codes.unflatten(1, self.encoder.shape[:2]).transpose(0, 1) + self.encoder_bias

    def forward(self, x: Tensor) -> Tensor:
        """Map (n, p) to (replicas, n, p) reconstructions."""
        return torch.baddbmm(self.decoder_bias, self.encode(x), self.decoder)

    def reconstruction_error(self, x: Tensor) -> Tensor:
        """Each replica's mean squared error on (n, p), by expanding the square: no reconstruction is formed."""
        codes = nn.functional.pad(self.encode(x), (0, 1), value=1)
        decoder = torch.cat([self.decoder, self.decoder_bias], 1)
        cross = (codes * torch.einsum("rhp,np->rnh", decoder, x)).sum((1, 2))
        square = ((codes.mT @ codes) * (decoder @ decoder.mT)).sum((1, 2))
        return (torch.linalg.vector_norm(x).square() - 2 * cross + square) / x.numel()

    @torch.no_grad()
    def clamp_encoder(self) -> None:
        """Restore the constraint after an optimiser step."""
        self.encoder.clamp_(min=0)

    def feature_scores(self) -> Tensor:
        """(p,) scores in 0..1: the spread of each feature's encoder weights, averaged over replicas."""
        spread = (self.encoder - self.encoder.mean(1, keepdim=True)).square().sum(1).sqrt()
        spread = spread - spread.amin(1, keepdim=True)
        return (spread / spread.amax(1, keepdim=True).clamp(min=torch.finfo(spread.dtype).tiny)).mean(0)
