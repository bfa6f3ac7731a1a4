"""Allocates large tensors with few page faults, which can cost more than filling them."""

import ctypes
import math
import sys
import threading
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LARGE = 2**22  # from this size, NumPy asks for huge pages
_CACHE_LINE = 64


class _Recycled(threading.local):
    block: NDArray[np.uint8] = np.empty(0, np.uint8)
    lent: weakref.ref[NDArray[np.uint8]] | None = None


_recycled = _Recycled()


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Allocates on the CPU as `torch.empty` does, but in huge pages."""
    if (size := math.prod(shape) * dtype.itemsize) < _LARGE:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.from_numpy(_aligned(size)).view(dtype).view(shape)


def short_lived(*shape: int) -> Tensor:
    """Allocates float32 in this thread's one large block, unless a tensor still uses that."""
    size = 4 * math.prod(shape)
    if size < _LARGE or (_recycled.lent and _recycled.lent() is not None):
        return empty(*shape)
    if len(_recycled.block) < size:
        _recycled.block = _aligned(size + size // 2)
    part = _recycled.block[:size]
    _recycled.lent = weakref.ref(part)
    return torch.from_numpy(part).view(torch.float32).view(shape)


def return_free_memory() -> None:
    """Has glibc give back the holes in its heap, which it would keep for as long as it runs."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _aligned(size: int) -> NDArray[np.uint8]:
    block = np.empty(size + _CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % _CACHE_LINE :][:size]
