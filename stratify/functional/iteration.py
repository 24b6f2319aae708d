"""Iterate a batch of problems that converge at different speeds."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

State = TypeVar("State", bound=tuple[Tensor, ...])


def iterate_batch(
    step: Callable[[State], State],
    is_done: Callable[[State], Tensor],
    state: State,
    *,
    max_iter: int,
    check_every: int,
) -> Tensor:
    """Apply `step` to a named tuple of (batch, ...) tensors, and return the final value of its first field.

    Finished problems leave the batch. Finding them waits for the device, so it is done every few steps only.
    """
    result = state[0]
    rows = torch.arange(len(result), device=result.device)
    for _ in range(0, max_iter, check_every):
        for _ in range(check_every):
            state = step(state)
        result = result.index_copy(0, rows, state[0])
        running = (~is_done(state)).nonzero()[:, 0]
        if len(running) == 0:
            break
        if len(running) < len(rows):
            rows = rows[running]
            state = type(state)(*(field.index_select(0, running) for field in state))
    return result
