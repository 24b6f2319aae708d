"""CoxRisk's last step: weigh the members' out-of-fold scores beside the covariates."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.data.clinical.survival import Survival
from stratify.functional.cox import martingale_residuals
from stratify.methods.risk.clinical import fit_with_prior
from stratify.nn.risk import StackedCox

# Averaging shrunken models shrinks them further, so the ridge scores' weights start at a sum above 1.
RIDGE_TOTAL = 1.5
PRIOR_SD = 0.5
COVARIANCE_SHRINKAGE = 0.1


class Borrowed(NamedTuple):
    """k scores from other cohorts, each with deviation 1, and the normal prior of its weight."""

    weights: Tensor  # (k, P) of the scaled omics side by side
    scores: Tensor  # (n, k)
    mean: Tensor  # (k,)
    sd: Tensor  # (k,)


class Stack(NamedTuple):
    network: StackedCox
    weights: Tensor  # (V + 1 + k,) of the ridge models, the elastic net and the borrowed scores
    of_omics: Tensor  # (n,) the omics' part of the out-of-fold log risks
    of_covariates: Tensor  # (n,) the rest

    def signal_z(self, survival: Survival) -> float:
        """The score test of what the omics add, out of fold."""
        follow_up = survival.time, survival.event, torch.ones_like(survival.event), survival.strata
        terms = martingale_residuals(self.of_covariates, *follow_up) * (self.of_omics - self.of_omics.mean())
        return float(terms.sum() / terms.norm().clamp_min(1e-12))


@dataclass(frozen=True)
class Members:
    """What the cohort's own models give the stack. `network` has their scales and the ridge models."""

    network: StackedCox
    ridge: Tensor  # (n, V) out-of-fold scores
    sparse: Tensor  # (n,) those of the elastic net
    sparse_weights: Tensor  # (P,)
    present: Tensor  # (n, V)
    design: Tensor  # (n, q) covariates
    design_sd: Tensor  # (q,) their prior deviations

    def stack(self, survival: Survival, borrowed: Borrowed) -> Stack:
        network, n_omics = self.network, self.network.n_omics
        scaled = self.ridge / self.present.sum(0).clamp_min(1).sqrt()
        covariance = scaled.T @ scaled
        network.covariance = covariance + (COVARIANCE_SHRINKAGE * covariance.diag() + 1e-12).diag()
        imputed = (self.ridge[:, None] @ network.imputation(self.present))[:, 0]
        scores = torch.column_stack([imputed, self.sparse, borrowed.scores])
        weights, covariates = self._fit(scores, *_prior(self.ridge.any(0).to(scores), borrowed), survival)
        features = weights[n_omics] * self.sparse_weights + weights[n_omics + 1 :] @ borrowed.weights
        fitted = network.reweighted(weights[:n_omics], features, covariates)
        return Stack(fitted, weights, scores @ weights, self.design @ covariates)

    def _fit(
        self, scores: Tensor, mean: Tensor, directions: Tensor, survival: Survival
    ) -> tuple[Tensor, Tensor]:
        """The weights of the (n, m) scores, and those of the covariates."""
        n_directions = directions.shape[1]
        sd = pad(self.design_sd, (n_directions, 0), value=1)
        while True:
            columns = torch.cat([scores @ directions, self.design], 1)
            found = fit_with_prior(columns, survival, sd, offset=scores @ mean)
            weights = mean + directions @ found[:n_directions]
            if not (weights < 0).any():
                return weights, found[n_directions:]
            # A member with a negative weight has only fitted noise, so it is fixed at 0.
            mean[weights.argmin()], directions[weights.argmin()] = 0, 0


def _prior(has_ridge: Tensor, borrowed: Borrowed) -> tuple[Tensor, Tensor]:
    """The members' (m,) prior weights, and (m, m + 1) directions, each a prior deviation long, to move them in.

    Few events cannot tell omics apart, so they start equal and move together more easily than alone.
    The elastic net starts at the share of the omics that only it models.
    """
    share = has_ridge / has_ridge.sum().clamp_min(1)
    mean = torch.cat([RIDGE_TOTAL * share, 1 - has_ridge.mean(0, keepdim=True), borrowed.mean])
    own = torch.column_stack([pad(share, (0, 1)), pad(share, (0, 1), value=1).diag()])
    return mean, torch.block_diag(PRIOR_SD * own, borrowed.sd.diag())
