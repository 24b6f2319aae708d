"""Varimax rotation of factor loadings."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stratify.functional.iteration import iterate_batch


def varimax(loadings: Tensor, *, tol: float = 1e-5, max_iter: int = 1000) -> Tensor:
    """Rotate (..., n, k) loadings to maximise the variance of their squares, with rows weighted equally.

    A rotation stops when its criterion gains less than `tol`, relatively, as in R's `varimax`.
    Rows and columns of zeros take no part.
    """
    n, k = loadings.shape[-2:]
    unit = normalize(loadings.reshape(-1, n, k), dim=-1).mT.contiguous()
    n_rows = unit.any(1, keepdim=True).sum(2, keepdim=True).clamp(min=1)
    empty = torch.diag_embed(~unit.any(2)).to(unit.dtype)
    identity = torch.eye(k, dtype=unit.dtype, device=unit.device).expand_as(empty)

    def step(state: _Rotation) -> _Rotation:
        rotated = state.transposed @ state.unit
        squares = rotated.square()
        gradient = (rotated * (squares - squares.sum(2, keepdim=True) / state.n_rows)) @ state.unit.mT
        nearest = _NearestRotation.apply(gradient + state.empty)
        criterion = (nearest * gradient).detach().sum((1, 2))
        return state._replace(
            transposed=torch.where(state.done[:, None, None], state.transposed, nearest),
            criterion=criterion,
            done=state.done | (criterion <= state.criterion * (1 + tol)),
        )

    zeros = unit.new_zeros(len(unit))
    start = _Rotation(identity, unit, n_rows, empty, zeros, zeros.bool())
    transposed = iterate_batch(step, lambda state: state.done, start, max_iter=max_iter, check_every=4)
    return loadings @ (transposed * (1 - empty.sum(1, keepdim=True))).mT.reshape(*loadings.shape[:-2], k, k)


class _Rotation(NamedTuple):
    transposed: Tensor
    unit: Tensor
    n_rows: Tensor
    empty: Tensor
    criterion: Tensor
    done: Tensor


class _NearestRotation(torch.autograd.Function):
    """U V^T of a singular value decomposition. Unlike U and V, it is smooth at repeated singular values."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> Tensor:
        left, values, right = torch.linalg.svd(matrix)
        ctx.save_for_backward(left, values, right)
        return left @ right

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        left, values, right = ctx.saved_tensors
        inner = left.mT @ gradient @ right.mT
        sums = values.unsqueeze(-1) + values.unsqueeze(-2)
        return left @ ((inner - inner.mT) / sums.clamp(min=torch.finfo(sums.dtype).eps)) @ right
