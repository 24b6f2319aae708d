"""Sharpening a clustering with a mixture model."""

import torch
from torch import Tensor

from stratify.functional.scores import indicators
from stratify.nn.kmeans import cluster_means
from stratify.nn.stage import Stage
from stratify.storable import storable

_PRIOR_PATIENTS = 2  # a subtype's rates of 0/1 features are shrunk towards the cohort's by this many patients
_RIDGE = 0.05
TEMPERATURE = 6.0
PSEUDOCOUNT = 0.02  # added to each subtype's share of the neighbours, so that a share of 0 is no veto


@storable
class MixtureRefinement(Stage):
    """Moves patients to the subtype that best explains their values and their neighbours' subtypes.

    A graph finds the groups, but draws their borders with distances in which every direction counts alike.
    Here 0/1 features are Bernoulli within a subtype, and continuous ones Gaussian with a shared covariance.
    The Gaussian evidence is divided by `temperature`, since it is fitted on the patients that it judges.
    """

    def __init__(self, n_steps: int = 30, temperature: float = TEMPERATURE) -> None:
        super().__init__()
        self.n_steps = n_steps
        self.temperature = temperature

    def forward(
        self, labels: Tensor, similarity: Tensor, omics: list[Tensor], binary: list[bool], weights: Tensor
    ) -> Tensor:
        """Refine (n,) labels, given (n, n) similarity, (n, d) omics and their (V, n) weights, 0 where absent."""
        memberships = indicators(labels, dtype=similarity.dtype)
        k = memberships.shape[-1]
        for _ in range(self.n_steps):
            # Soft memberships would let the tempered Gaussians drift into each other.
            hard = indicators(memberships.argmax(-1), k, similarity.dtype)
            logits = (similarity @ memberships + PSEUDOCOUNT).log()
            for values, is_binary, weight in zip(omics, binary, weights.unsqueeze(-1), strict=True):
                if is_binary:
                    logits = logits + weight * _bernoulli(values, memberships * (weight > 0))
                else:
                    slopes, intercepts = linear_discriminant(values, hard * (weight > 0))
                    logits = logits + weight * (values @ slopes + intercepts) / self.temperature
            all_survive = indicators(logits.argmax(-1), k).amax(-2).amin() > 0
            memberships = torch.where(all_survive, logits.softmax(-1), memberships)
        return memberships.argmax(-1)


def _bernoulli(values: Tensor, memberships: Tensor) -> Tensor:
    """(n, K) log-likelihoods."""
    counts, sizes = memberships.T @ values, memberships.sum(0).unsqueeze(-1)
    overall = counts.sum(0) / sizes.sum().clamp_min(1)
    rates = ((counts + _PRIOR_PATIENTS * overall) / (sizes + _PRIOR_PATIENTS)).clamp(1e-6, 1 - 1e-6)
    return values @ rates.logit().T + (1 - rates).log().sum(-1)


def linear_discriminant(values: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Fit Gaussians with one covariance to (..., n, d) values with (..., n, K) hard memberships.

    `values @ slopes + intercepts` are then log-likelihoods, up to a constant for each patient.
    """
    means = cluster_means(members, values)
    residuals = values * members.sum(-1, keepdim=True) - members @ means
    covariance = residuals.mT @ residuals / members.sum((-1, -2), keepdim=True).clamp_min(1)
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    ridge = (_RIDGE * variances.mean(-1, keepdim=True)).clamp_min(1e-6).expand_as(variances)
    slopes = torch.linalg.solve_ex(covariance + torch.diag_embed(ridge), means.mT).result
    return slopes, -(means.mT * slopes).sum(-2, keepdim=True) / 2
