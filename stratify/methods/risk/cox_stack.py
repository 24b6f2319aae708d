"""CoxRisk's last step: weigh the members' out-of-fold scores beside the covariates."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.methods.risk.clinical import fit_with_prior
from stratify.storable import storable

# Averaging shrunken models shrinks them further, so the ridge scores' weights start at a sum above 1.
RIDGE_TOTAL = 1.5
PRIOR_SD = 0.5
COVARIANCE_SHRINKAGE = 0.1


@storable
class Stack:
    """Weights for the omics' ridge scores (V,), the elastic net's score, and the covariates (q,).

    A ridge score that a patient lacks counts as its expected value, given the scores that the patient has.
    """

    def fit(
        self,
        ridge: Tensor,
        sparse: Tensor,
        present: Tensor,
        covariates: tuple[Tensor, Tensor],
        follow_up: tuple[Tensor, Tensor],
    ) -> Tensor:
        """Learn from out-of-fold scores, (n, V) and (n,), and return the (n,) log risks that they give.

        `covariates` are an (n, q) design and its (q,) prior deviations; `follow_up` is time and event.
        """
        scaled = ridge / present.sum(0).clamp_min(1).sqrt()
        covariance = scaled.T @ scaled
        self.covariance = covariance + (COVARIANCE_SHRINKAGE * covariance.diag() + 1e-12).diag()
        members = torch.column_stack([(ridge[:, None] @ self._imputation(present))[:, 0], sparse])
        design, design_sd = covariates
        mean, moves = _prior(ridge.any(0).to(ridge))
        while True:
            columns, sd = (
                torch.cat([members @ moves, design], 1),
                pad(design_sd, (len(moves.T), 0), value=PRIOR_SD),
            )
            found = fit_with_prior(columns, *follow_up, sd, offset=members @ mean)
            moved, self.covariates = found.split([len(moves.T), len(design_sd)])
            weights = mean + moves @ moved
            if not (weights < 0).any():
                break
            # A member that predicts backwards has only fitted noise.
            mean[weights.argmin()], moves[weights.argmin()] = 0, 0
        self.ridge, self.sparse = weights[:-1], weights[-1]
        return members @ weights + design @ self.covariates

    def ridge_for(self, present: Tensor) -> Tensor:
        """(n, V) weights for patients with these omics: each also stands in for those that are lacking."""
        return self._imputation(present) @ self.ridge

    def _imputation(self, present: Tensor) -> Tensor:
        """(n, V, V) maps from the scores that a patient has to those of all omics."""
        known = self.covariance * present[:, :, None]
        return torch.linalg.solve(known * present[:, None] + (~present).diag_embed(), known)


def _prior(has_ridge: Tensor) -> tuple[Tensor, Tensor]:
    """The members' (V + 1,) prior weights, and the (V + 1, V + 2) directions in which the data may move them.

    Few events cannot tell omics apart, so they start equal and move together more easily than alone.
    The elastic net starts at the share of the omics that only it models.
    """
    share = has_ridge / has_ridge.sum().clamp_min(1)
    mean = torch.cat([RIDGE_TOTAL * share, 1 - has_ridge.mean(0, keepdim=True)])
    return mean, torch.column_stack([pad(share, (0, 1)), pad(share, (0, 1), value=1).diag()])
