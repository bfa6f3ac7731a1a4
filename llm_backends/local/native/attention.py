"""Attends over the cache's slots in place."""

from array import array
from collections.abc import Callable, Sequence
from ctypes import byref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .library import Library, address, struct
from .memory import empty

_POOL_DTYPES = (torch.float32, torch.bfloat16)
_Attention = struct(
    count="n",
    views="p",
    slots="p",
    new_slots="p",
    heads="n",
    key_heads="n",
    size="n",
    query_stride="n",
    pair_stride="n",
    is_half="n",
    scale="f",
    softcap="f",
)


class SlotAttention:
    """The attention of one pass, for all layers that see equally far back.

    Each of `chunks` has a path of slots, and the rows that compute its last ones. `first_seen`
    gives the first position that each of an array of positions sees.
    """

    def __init__(
        self,
        library: Library,
        chunks: Sequence[tuple[list[int], range]],
        first_seen: Callable[[Any], Any] | None = None,
    ) -> None:
        slots, views = array("i"), array("q")
        for path, rows in sorted(chunks, key=lambda chunk: chunk[0]):
            for end, row in enumerate(rows, len(path) - len(rows) + 1):
                views.extend((row, len(slots), 0, end))
            slots.fromlist(path)
        self._library, self.rows = library, len(views) // 4
        self._slots, self._views = np.asarray(slots), np.asarray(views).reshape(-1, 4)
        rows, paths, firsts, ends = self._views.T
        if first_seen:
            firsts[:] = np.maximum(0, first_seen(ends - 1))
        self._new_slots = np.zeros(len(rows), np.int64)
        self._new_slots[rows] = self._slots[paths + ends - 1]
        self._slot_count = int(self._slots.max()) + 1
        self._addresses = [part.ctypes.data for part in (self._views, self._slots, self._new_slots)]

    def __call__(
        self,
        query: Tensor,
        pairs: Tensor,
        pool: Tensor,
        scale: float,
        softcap: float | None = None,
        sinks: Tensor | None = None,
    ) -> Tensor:
        """Stores `pairs` in the pool, and returns the outputs in the shape of `query`."""
        query, pairs = _with_whole_rows(query), _with_whole_rows(pairs)
        (rows, heads, size), key_heads = query.shape, pairs.shape[2]
        if rows != self.rows or pairs.shape != (rows, 2, key_heads, size):
            raise ValueError(f"{query.shape} and {pairs.shape} are not for {self.rows} rows.")
        described = self.describe(pool, heads, key_heads, size, query.stride(0), pairs.stride(0))
        described.scale, described.softcap = scale, softcap or 0
        sinks = None if sinks is None else sinks.float()
        outputs = empty(rows, heads, size)
        inputs = query.data_ptr(), pairs.data_ptr(), pool.data_ptr(), address(sinks, heads)
        self._library.call("attend", byref(described), *inputs, outputs.data_ptr())
        return outputs

    def describe(self, pool: Tensor, heads: int, key_heads: int, size: int, *strides: int) -> Any:
        """Returns the kernel's struct, once sure that it would stay within the pool."""
        slots, *shape = pool.shape
        fits = slots >= self._slot_count and shape == [2, key_heads, size] and not heads % key_heads
        if not (fits and pool.dtype in _POOL_DTYPES and pool.is_cpu and pool.is_contiguous()):
            raise ValueError(f"The pass does not fit a pool of {pool.shape} in {pool.dtype}.")
        is_half = pool.dtype is torch.bfloat16
        return _Attention(self.rows, *self._addresses, heads, key_heads, size, *strides, is_half)


def can_attend(query: Tensor, pool: Tensor) -> bool:
    return query.is_cpu and query.dtype is torch.float32 and pool.dtype in _POOL_DTYPES


def _with_whole_rows(tensor: Tensor) -> Tensor:
    """Returns float32 whose rows each lie in one piece, perhaps with gaps between them."""
    is_ready = tensor.dtype is torch.float32 and tensor[0].is_contiguous()
    return tensor if is_ready else tensor.float().contiguous()
