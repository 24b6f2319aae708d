"""Distances between patients."""

import torch
from torch import Tensor
from torch.nn.functional import linear

_GRAM_BLOCK = 128
_NEIGHBOUR_BLOCK = 256
_ONEDNN_WORK = 2**22  # multiplications, below which its set-up costs more than it saves


def row_products(x: Tensor, y: Tensor) -> Tensor:
    """x y^T for (..., n, p) and (..., m, p). It may copy x, so let that be the smaller.

    PyTorch gives products to MKL, which leaves half of the speed of an AMD processor unused. oneDNN does not.
    """
    if (
        x.shape[-2:].numel() * y.shape[-2] < _ONEDNN_WORK
        or not (x.is_cpu and x.dtype == y.dtype == torch.float32 and torch.backends.mkldnn.is_available())
        or not (y.is_contiguous() and x.shape[:-2] == y.shape[:-2])
        or x.requires_grad
        or y.requires_grad
        or torch.is_autocast_enabled("cpu")  # oneDNN's tensors take neither this nor torch.func's transforms
        or torch._C._are_functorch_transforms_active()
    ):
        return x @ y.mT
    if x.ndim > 2:
        return torch.stack([row_products(*pair) for pair in zip(x, y, strict=True)])
    return linear(x.contiguous().to_mkldnn(), y).to_dense()


def gram(x: Tensor) -> Tensor:
    """x x^T for (..., n, p). Only one triangle of blocks is multiplied, which nearly halves the work."""
    n = x.shape[-2]
    step = max(_GRAM_BLOCK, n // 320 * 32)
    if n <= _GRAM_BLOCK or x.requires_grad or not x.is_cpu:
        return row_products(x, x)
    products = x.new_empty(*x.shape[:-1], n)
    for start in range(0, n, step):
        end = start + step
        block = products[..., start:end, :end] = row_products(x[..., start:end, :], x[..., :end, :])
        products[..., :start, start:end] = block[..., :start].mT
    return products


def squared_distances(x: Tensor, y: Tensor | None = None, *, centred: bool = False) -> Tensor:
    """Squared Euclidean distances from the rows of (..., n, p) to those of (..., m, p), or to each other.

    Identical rows are at distance exactly 0. The features are centred first, since a Gram matrix cancels
    badly otherwise; `centred` says that the caller has done so.
    """
    with torch.autocast(x.device.type, enabled=False):
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        if not centred:
            centre = (x if y is None else y).mean(-2, keepdim=True)
            x, y = x - centre, None if y is None else y - centre
        if y is None:
            return distances_from_products(gram(x))
        x_norms, y_norms = (torch.linalg.vector_norm(rows, dim=-1).square() for rows in (x, y))
        return distances_from_products(row_products(x, y.to(x.dtype)), (x_norms, y_norms))


def distances_from_products(products: Tensor, norms: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """Overwrite (..., n, m) inner products with squared distances. A Gram matrix has its own squared `norms`."""
    x_norms, y_norms = norms or (products.diagonal(dim1=-2, dim2=-1),) * 2
    totals = x_norms.unsqueeze(-1) + y_norms.unsqueeze(-2)
    distances = products.mul_(-2).add_(totals)
    rounding = totals.detach().mul_(128 * torch.finfo(products.dtype).eps)
    return distances.mul_(rounding.lt_(distances.detach()))


def nearest_rows(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The (n, k) distances from each row of (n, p) to its nearest others, and their positions.

    The memory is linear in n.
    """
    x = x - x.mean(0)
    norms = x.square().sum(1)
    distances, positions = x.new_empty(len(x), k), x.new_empty(len(x), k, dtype=torch.long)
    for start in range(0, len(x), _NEIGHBOUR_BLOCK):
        rows = slice(start, start + _NEIGHBOUR_BLOCK)
        block = row_products(x[rows], x).mul_(-2).add_(norms)
        block.diagonal(start).fill_(torch.inf)
        distances[rows], positions[rows] = block.topk(k, largest=False)
    distances += norms[:, None]
    rounding = 128 * torch.finfo(x.dtype).eps * norms[:, None]
    return distances.where(distances > rounding, 0).sqrt(), positions


def safe_sqrt(squares: Tensor) -> Tensor:
    """Square root whose gradient at 0 is 0, not infinite."""
    if not squares.requires_grad:
        return squares.sqrt()
    positive = squares > 0
    return torch.where(positive, squares, 1).sqrt() * positive


def unit_rows(x: Tensor, negligible: float = 1e-12) -> Tensor:
    """Scale the rows of (..., n, d) to length 1. Those of `negligible` length stay as they are."""
    squares = x.square().sum(-1, keepdim=True)
    return x * torch.where(squares > negligible**2, squares, 1).rsqrt()
