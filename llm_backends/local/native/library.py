"""Loads the build of the kernels that suits this processor."""

import ctypes
import math
from ctypes import c_double, c_float, c_long, c_uint, c_void_p
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

BUILDS = {
    "avx512_vnni": ("avx512_vnni", "avx512_bw", "avx512_dq", "avx512_vl"),
    "avx_vnni": ("avx_vnni", "avx2", "fma3"),
    "avx2": ("avx2", "fma3"),
}
"""What each build needs of a processor. The fastest is first."""

_INTERFACE_VERSION = 1
# p is a pointer and n a number. Each kernel also takes the number of threads.
_SIGNATURES = {
    "pack": "p",
    "multiply": "pppnp",
    "attend": "pppppp",
    "run_layer": "ppppppp",
    "rank": "pnnnpp",
}


class AbsentError(OSError):
    """A build is not there, or is for another processor."""


class Library:
    """One build of the kernels. They check nothing, so only this folder may call them."""

    def __init__(self, name: str, path: str) -> None:
        self.name = name
        self._loaded = loaded = ctypes.CDLL(path)
        if c_long.in_dll(loaded, "interface_version").value != _INTERFACE_VERSION:
            raise OSError("they were built from other sources, so install backtrail again")
        for kernel, signature in _SIGNATURES.items():
            kinds = [c_void_p if kind == "p" else c_long for kind in signature]
            getattr(loaded, kernel).argtypes = [*kinds, c_long]
        loaded.packed_bytes.argtypes, loaded.packed_bytes.restype = [c_void_p], c_long
        loaded.sample.argtypes, loaded.sample.restype = [c_void_p, c_long, c_float, c_uint], c_long
        self.packed_bytes, self.sample = loaded.packed_bytes, loaded.sample

    @property
    def seconds_attending(self) -> float:
        """The time in attention so far, which a benchmark cannot see inside a layer's one call."""
        return c_double.in_dll(self._loaded, "seconds_attending").value

    def call(self, kernel: str, *arguments: object) -> None:
        if getattr(self._loaded, kernel)(*arguments, torch.get_num_threads()):
            raise MemoryError(f"There is no working memory for the kernel {kernel!r}.")


@cache
def load(name: str) -> Library:
    """Loads one of `BUILDS`, or raises an OSError that says why it cannot be used."""
    if not all(map(torch.cpu.get_capabilities().get, BUILDS[name])):
        raise AbsentError("this processor lacks their instructions")
    spec = find_spec(f"{__package__}._{name}")
    if not (spec and spec.origin):
        raise AbsentError("they were not built, which takes GCC when backtrail is installed")
    return Library(name, spec.origin)


def struct(**fields: Any) -> Any:
    """Defines a C struct whose fields are pointers (p), numbers (n), floats (f) or ctypes."""
    kinds = {"p": c_void_p, "n": c_long, "f": c_float}
    listed = [(name, kinds.get(kind, kind)) for name, kind in fields.items()]
    return type("Struct", (ctypes.Structure,), {"_fields_": listed})


def address(tensor: Tensor | None, *shape: int) -> int | None:
    """Returns where a tensor's numbers lie, which must be that many float32 in one piece."""
    if tensor is None:
        return None
    is_plain = tensor.dtype is torch.float32 and tensor.is_cpu and tensor.is_contiguous()
    if not is_plain or tensor.numel() != math.prod(shape):
        raise ValueError(f"A kernel needs {shape} in float32, not {tensor.dtype} {tensor.shape}.")
    return tensor.data_ptr()
