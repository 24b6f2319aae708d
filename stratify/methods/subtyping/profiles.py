"""Patients told apart by their values alone."""

from dataclasses import replace

import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.functional.blocks import Columns

MAX_K = 200
_UNTIED_SHARE = 0.99


def canonical_order(prepared: Prepared, rows: Tensor | None = None) -> Tensor:
    """Rows sorted by their values. Random draws over them then depend neither on row order nor on the ids.

    Given some `rows`, it is the order of `prepared.select(rows)`.
    """
    if prepared.is_sorted_copy and rows is None:
        return torch.arange(len(prepared.patients), device="cpu")
    keys, omics, device = [], [], prepared.present.device
    rows = torch.arange(len(prepared.patients), device=device) if rows is None else rows.to(device)
    for values in prepared.omics.values():
        chosen = Columns(values) if len(rows) == len(values) else Columns(values).of_rows(rows)
        direction = chosen.join(lambda block, _: block.mean(0))
        # The means of centred features are rounding errors, which do depend on the order of the rows.
        if direction.abs().max() < 1e-3 * values[rows[:8]].abs().max():
            direction = 1e-6 * chosen.join(lambda block, _: block.abs().mean(0))
        keys.append((values @ direction)[rows].double())
        omics.append((chosen, direction))
    key = torch.stack(keys).sum(0)
    if len(key.unique()) < _UNTIED_SHARE * len(key):
        key = _untied([*omics, (Columns(present := prepared.present[rows].float()), present.mean(0))])
    return key.argsort(stable=True).cpu()


def _untied(omics: list[tuple[Columns, Tensor]]) -> Tensor:
    """Keys for discrete data, where lesions that are equally common give different patients the same one.

    Such lesions are told apart by the keys of the patients who have them.
    """
    key = torch.stack([_projection(values, direction) for values, direction in omics]).sum(0)
    for _ in range(2):
        weights = (3 * (key - key.mean()) / key.std().clamp_min(1e-30)).sin()
        key = weights + torch.stack([_projection(x, _weighted_mean(x, weights)) for x, _ in omics]).sum(0)
    return key


def _weighted_mean(values: Columns, weights: Tensor) -> Tensor:
    return values.join(lambda block, _: weights @ block.double()) / len(weights)


def sorted_copy(prepared: Prepared, rows: Tensor) -> tuple[Tensor, Prepared]:
    """The canonical order of these rows, and their patients in it, whom a method then need not copy again."""
    order = canonical_order(prepared, rows)
    return order, replace(prepared.select(rows[order]), is_sorted_copy=True)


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
        projections.append(_projection(Columns(values), direction))
    return len(torch.stack([*projections, *prepared.present.T.double()], 1).unique(dim=0))


def _projection(values: Columns, direction: Tensor) -> Tensor:
    """Not by a product of matrices, whose rounding may differ between equal rows."""
    return values.sum(lambda block, part: (block.double() * direction[part]).sum(1))
