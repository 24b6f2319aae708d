"""A sparse signature: the few features that best reproduce the risks of the whole model."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratify.functional.selection import approximate_score
from stratify.nn.risk import NestedPanels, StackedCox

SIZES = (1, 2, 5, 10, 20, 50, 100)  # those that a panel is compared with
SHRINKAGE = 0.5


def fit_panels(whole: StackedCox, scaled: list[Tensor], design: Tensor, size: int) -> NestedPanels:
    """Nested panels of `size` and of `SIZES`, from the (n, p) scaled omics and the (n, q) covariates.

    The whole model's score is far less noisy than the outcome, and so is the better guide to a few features.
    The covariates take over what they can of the features that are left out.
    """
    weights = torch.cat(whole.complete_weights)
    x, q = torch.cat([design, *scaled], 1), design.shape[1]
    sizes = sorted({size, *SIZES})
    chosen, path = approximate_score(x, pad(weights, (q, 0)), sizes[-1], n_forced=q, shrinkage=SHRINKAGE)
    panels, available = NestedPanels(), len(chosen) - q
    sizes = [each for each in sizes if each <= available or each == size]
    panels.sizes, panels.features = chosen.new_tensor(sizes), chosen[q:] - q
    rows = pad(path, (0, 0, 1, 0))[q + panels.sizes.clamp_max(available)]
    panels.covariate_weights, panels.weights = rows[:, :q] + whole.covariate_weights, rows[:, q:]
    return panels
