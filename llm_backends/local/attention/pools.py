"""Holds what a model caches: tensors with one row for each slot or snapshot."""

from collections.abc import Hashable

import torch
from torch import Tensor

_ROWS_PAST_CAPACITY = 256


class Pools:
    """Tensors of one length, each made when its layer first stores something.

    They are in `dtype`, or else in that of what is stored.
    """

    def __init__(self, dtype: torch.dtype | None = None) -> None:
        self.dtype = dtype
        self.tensors: dict[Hashable, Tensor] = {}
        self.length = 0

    @property
    def row_bytes(self) -> int:
        return sum(pool[0].nbytes for pool in self.tensors.values())

    def store(self, key: Hashable, places: Tensor, rows: Tensor) -> Tensor:
        """Writes `rows` at `places`, and returns the whole pool."""
        if key not in self.tensors:
            self.tensors[key] = rows.new_empty(self.length, *rows.shape[1:], dtype=self.dtype)
        pool = self.tensors[key]
        return pool.index_copy_(0, places, rows.to(pool.dtype))

    def grow(self, needed: int, capacity: int) -> bool:
        """Makes room for `needed` rows, and tells whether the tensors have moved."""
        if needed <= self.length:
            return False
        spare = min(needed // 4, _ROWS_PAST_CAPACITY)
        length = min(2 * needed, capacity) if needed <= capacity else needed + spare
        # One by one, so that the old and the new cache never both exist whole.
        for key in self.tensors:
            old = self.tensors[key]
            self.tensors[key] = old.new_empty(length, *old.shape[1:])
            self.tensors[key][: self.length] = old
        self.length = length
        return True
