"""Holds what a model caches: tensors with one row for each slot or snapshot."""

from collections.abc import Hashable

import torch
from torch import Tensor

from ..native.memory import empty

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

    def pool_for(self, key: Hashable, rows: Tensor) -> Tensor:
        """Returns the pool in which `rows` belong."""
        if key not in self.tensors:
            self.tensors[key] = _new_pool(rows, self.length, self.dtype or rows.dtype)
        return self.tensors[key]

    def store(self, key: Hashable, places: Tensor, rows: Tensor) -> Tensor:
        """Writes `rows` at `places`, and returns the whole pool."""
        pool = self.pool_for(key, rows)
        return pool.index_copy_(0, places, rows.to(pool.dtype))

    def grow(self, needed: int, capacity: int) -> bool:
        """Makes room for `needed` rows, and tells whether the tensors have moved."""
        if needed <= self.length:
            return False
        spare = min(needed // 4, _ROWS_PAST_CAPACITY)
        # On a CPU, rows take no memory until they are written, and each move writes them again.
        factor = 8 if any(pool.is_cpu for pool in self.tensors.values()) else 2
        length = min(factor * needed, capacity) if needed <= capacity else needed + spare
        # One by one, so that the old and the new cache never both exist whole.
        for key in self.tensors:
            old = self.tensors[key]
            self.tensors[key] = _new_pool(old, length, old.dtype)
            self.tensors[key][: self.length] = old
        self.length = length
        return True


def _new_pool(like: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    shape = length, *like.shape[1:]
    return empty(*shape, dtype=dtype) if like.is_cpu else like.new_empty(shape, dtype=dtype)
