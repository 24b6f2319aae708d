"""Rows from all ranks, with gradients."""

from typing import Any

import torch
from torch import Tensor, distributed


def gather_rows(rows: Tensor) -> Tensor:
    """Join every rank's (n_r, ...) rows in the order of the ranks. Shares may be unequal, or empty.

    A row's gradient is summed over the ranks. When each rank computes the same loss from the result, DDP's
    mean over the ranks is therefore the gradient of one process.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        return rows
    return _Gather.apply(rows)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        rank, world = distributed.get_rank(), distributed.get_world_size()
        counts = torch.zeros(world, dtype=torch.int64, device=rows.device)
        counts[rank] = len(rows)
        distributed.all_reduce(counts)
        sizes = counts.tolist()
        ctx.own = slice(sum(sizes[:rank]), sum(sizes[: rank + 1]))

        padded = rows.new_zeros(max(sizes), *rows.shape[1:])  # gloo gathers equal shapes only
        padded[: len(rows)] = rows
        parts = [torch.empty_like(padded) for _ in sizes]
        distributed.all_gather(parts, padded)
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total[ctx.own]
