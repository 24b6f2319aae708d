"""Steps 1 and 2 of SCFA: scale each omic, and choose the features that factor analysis sees."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from stratify.storable import storable
from stratify.training.global_state import global_state_kept

MAX_CANDIDATES = 10_000
MAX_FEATURES = 5_000


@storable
@dataclass
class ProfileView:
    """The replayable path from an omic, or from the omics side by side, to patients' profiles in 0..1."""

    exponentiate: bool
    candidates: Tensor  # the columns over which a patient is scaled
    kept: Tensor  # the candidates that pass the filter

    @classmethod
    def fit(cls, x: Tensor, *, is_omic: bool, original: bool, generator: torch.Generator) -> "ProfileView":
        """Learn from (n, p) values. `original` chooses features as the SCFA package does."""
        exponentiate = is_omic and bool(x.max() <= 1)
        values = _exponentiated(x) if exponentiate else x
        candidates = values.any(0).nonzero()[:, 0]
        if is_omic and len(candidates) > MAX_CANDIDATES:
            merit = values.mean(0) if original else values.var(0)
            candidates = candidates[_largest(merit[candidates], MAX_CANDIDATES)]
        view = cls(exponentiate, candidates, torch.arange(len(candidates), device=x.device))
        if len(candidates) > MAX_FEATURES:
            # Lightning takes seconds to import, and narrow omics never need it.
            with global_state_kept():
                from stratify.training.autoencoder import score_features

            view.kept = _largest(
                score_features(view(x), original=original, generator=generator), MAX_FEATURES
            )
        return view

    @property
    def columns(self) -> Tensor:
        """The positions of the kept features in the input."""
        return self.candidates[self.kept]

    def __call__(self, x: Tensor) -> Tensor:
        """Map (n, p) values to (n, kept) profiles."""
        x = x.index_select(1, self.candidates)
        if self.exponentiate:
            x = _exponentiated(x)
        x -= x.amin(1, keepdim=True)
        span = x.amax(1, keepdim=True)
        return x.index_select(1, self.kept).div_(torch.where(span > 0, span, 1))


def _exponentiated(x: Tensor) -> Tensor:
    """10^x - 1, in the form that does not round tiny values to 0."""
    return (x * math.log(10)).expm1_()


def _largest(scores: Tensor, count: int) -> Tensor:
    return scores.argsort(descending=True, stable=True)[:count].sort().values
