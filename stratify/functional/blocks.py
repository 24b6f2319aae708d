"""Work on a wide matrix a few columns at a time, so that no temporary is as large as the matrix."""

from collections.abc import Callable, Iterator
from functools import reduce

import torch
from torch import Tensor

from stratify.functional.distances import gram, row_products

_BLOCK_VALUES, _MIN_COLUMNS = 2**20, 2048
_KEPT_VALUES, _FEW_BLOCKS = 2**23, 3


class Columns:
    """A matrix of p columns that is computed in blocks. Never write into a block that it yields.

    A small one keeps its blocks, and a large one computes them again for each use. The functions that its
    methods take get a block, and the slice of the columns that it holds.
    """

    def __init__(self, source: Tensor, compute: Callable[[slice], Tensor] | None = None) -> None:
        """The columns of an (n, p) `source`, or what `compute` makes of a slice of them."""
        self.source, self.width = source, source.shape[1]
        self._compute = compute or (lambda part: source[:, part])
        self._kept: dict[int, Tensor] = {}

    @classmethod
    def of(cls, values: "Tensor | Columns") -> "Columns":
        return values if isinstance(values, Columns) else cls(values)

    @property
    def height(self) -> int:
        return len(next(iter(self))[0])

    def __iter__(self) -> Iterator[tuple[Tensor, slice]]:
        return ((self._block(part), part) for part in self._parts())

    def map(self, function: Callable[[Tensor, slice], Tensor]) -> "Columns":
        """The matrix of the function's results, which have the same columns."""
        return Columns(self.source, lambda part: function(self._block(part), part))

    def of_rows(self, rows: Tensor) -> "Columns":
        return self.map(lambda block, _: block.index_select(0, rows))

    def times(self, weights: Tensor) -> "Columns":
        """With each column multiplied by its one of (p,) weights."""
        return self.map(lambda block, part: block * weights[part])

    def for_many_passes(self) -> "Columns":
        """The same matrix. One of only a few blocks is computed once, which takes little more memory than a block."""
        if self.width > _FEW_BLOCKS * _MIN_COLUMNS or self.source.numel() <= _KEPT_VALUES:
            return self
        return Columns(self._compute(slice(0, self.width)))

    def join(self, function: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """The function's results side by side. Their last dimension is the block's columns."""
        joined = None
        # A list of small results would keep the allocator from reusing the blocks' memory.
        for block, part in self:
            result = function(block, part)
            joined = result.new_empty(*result.shape[:-1], self.width) if joined is None else joined
            joined[..., part] = result
        assert joined is not None
        return joined

    def sum(self, function: Callable[[Tensor, slice], Tensor]) -> Tensor:
        return reduce(torch.add, (function(*block) for block in self))

    def take(self, marks: Tensor) -> Tensor:
        """The columns that (p,) `marks` choose."""
        return torch.cat([block[:, marks[part]] for block, part in self], 1)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.sum(lambda block, part: block @ other[part])

    def row_products(self, rows: Tensor) -> Tensor:
        """The (m, n) inner products of (m, p) rows with this matrix's."""
        return self.sum(lambda block, part: row_products(rows[:, part], block))

    def combine(self, weights: Tensor) -> Tensor:
        """The (..., p) sums of the rows, under (..., n) weights."""
        return self.join(lambda block, _: weights @ block)

    def gram(self) -> Tensor:
        """The inner products of the rows."""
        return reduce(Tensor.add_, (gram(self._compute(part)) for part in self._parts()))

    def _parts(self) -> Iterator[slice]:
        step = max(_MIN_COLUMNS, _BLOCK_VALUES // max(len(self.source), 1))
        return (slice(start, start + step) for start in range(0, max(self.width, 1), step))

    def _block(self, part: slice) -> Tensor:
        if self.source.numel() > _KEPT_VALUES:
            return self._compute(part)
        if part.start not in self._kept:
            self._kept[part.start] = self._compute(part)
        return self._kept[part.start]
