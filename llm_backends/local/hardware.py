"""Chooses the device, dtype and cache budget, and recognises when memory runs out."""

import torch

_DTYPES = ("float32", "bfloat16", "float16", "int8")


def pick_device(wanted: str | torch.device | None) -> torch.device:
    if wanted is None:
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=wanted).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f"The device {str(wanted)!r} is not available here.") from error


def pick_dtype(wanted: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    if wanted is not None:
        name = str(wanted).removeprefix("torch.")
        if name not in _DTYPES:
            raise ValueError(f"dtype must be one of auto, {', '.join(_DTYPES)}, not {name!r}.")
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # On a CPU, float32 is the exact one, and nearly as fast on weights stored in 16 bits.
    return torch.bfloat16 if device.type == "mps" else torch.float32


def default_cache_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else 2 * 2**30


def is_out_of_memory(error: Exception) -> bool:
    """Tells whether an error is a failed allocation. torch has a class for it only on CUDA."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)
