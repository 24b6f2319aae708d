"""CoxRisk's last step: weigh the members' out-of-fold scores beside the covariates."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.data.clinical.survival import Survival
from stratify.methods.risk.clinical import fit_with_prior
from stratify.nn.risk import StackedCox

# Averaging shrunken models shrinks them further, so the ridge scores' weights start at a sum above 1.
RIDGE_TOTAL = 1.5
PRIOR_SD = 0.5
COVARIANCE_SHRINKAGE = 0.1


def fit_stack(
    model: StackedCox,
    ridge: Tensor,
    sparse: Tensor,
    present: Tensor,
    design: Tensor,
    design_sd: Tensor,
    survival: Survival,
) -> Tensor:
    """Fit the model's head to out-of-fold scores, (n, V) and (n,), and return the (n,) log risks that they give.

    The covariates are an (n, q) `design` with (q,) prior deviations.
    """
    scaled = ridge / present.sum(0).clamp_min(1).sqrt()
    covariance = scaled.T @ scaled
    model.covariance = covariance + (COVARIANCE_SHRINKAGE * covariance.diag() + 1e-12).diag()
    members = torch.column_stack([(ridge[:, None] @ model.imputation(present))[:, 0], sparse])
    prior_mean, directions = _prior(ridge.any(0).to(ridge))
    n_directions = directions.shape[1]
    while True:
        columns = torch.cat([members @ directions, design], 1)
        sd = pad(design_sd, (n_directions, 0), value=PRIOR_SD)
        found = fit_with_prior(columns, survival, sd, offset=members @ prior_mean)
        weights = prior_mean + directions @ found[:n_directions]
        if not (weights < 0).any():
            break
        # A member with a negative weight has only fitted noise, so it is fixed at 0.
        prior_mean[weights.argmin()], directions[weights.argmin()] = 0, 0
    model.head.set_weights(torch.cat([weights, found[n_directions:]]))
    return model.head(torch.cat([members, design], 1))


def _prior(has_ridge: Tensor) -> tuple[Tensor, Tensor]:
    """The members' (V + 1,) prior weights, and the (V + 1, V + 2) directions in which the data may move them.

    Few events cannot tell omics apart, so they start equal and move together more easily than alone.
    The elastic net starts at the share of the omics that only it models.
    """
    share = has_ridge / has_ridge.sum().clamp_min(1)
    mean = torch.cat([RIDGE_TOTAL * share, 1 - has_ridge.mean(0, keepdim=True)])
    return mean, torch.column_stack([pad(share, (0, 1)), pad(share, (0, 1), value=1).diag()])
