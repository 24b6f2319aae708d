"""Patients told apart by their values alone."""

import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared

MAX_K = 200


def canonical_order(prepared: Prepared) -> Tensor:
    """Rows sorted by their values. Random draws over them then depend neither on row order nor on the ids."""
    keys = []
    for values in prepared.omics.values():
        direction = values.mean(0)
        # The means of centred features are rounding errors, which do depend on the order of the rows.
        if direction.abs().max() < 1e-3 * values[:8].abs().max():
            direction = 1e-6 * values.abs().mean(0)
        keys.append((values @ direction).double())
    return torch.stack(keys).sum(0).argsort(stable=True).cpu()


def largest_auto_k(prepared: Prepared, limit: int) -> int:
    """The search for K stops where subtypes would average fewer than three distinct patients."""
    return max(2, min(limit, distinct_patients(prepared) // 3))


def distinct_patients(prepared: Prepared) -> int:
    """How many different profiles there are, counted no further than K can go."""
    sums = [values.sum(1) for values in prepared.omics.values()]
    count = len(torch.stack(sums).sum(0).unique())
    if count >= min(len(prepared.patients), MAX_K):
        return count
    draws = torch.Generator().manual_seed(0)
    projections = []
    for values in prepared.omics.values():
        direction = torch.rand(values.shape[1], generator=draws, device="cpu").to(values.device)
        projections.append((values.double() * direction).sum(1))
    return len(torch.stack([*projections, *prepared.present.T.double()], 1).unique(dim=0))
