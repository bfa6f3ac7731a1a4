"""What one piece of work costs: time, forward passes, arithmetic and memory."""

import copy
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM


@dataclass
class Cost:
    seconds: float = 0.0
    generated: int = 0
    passes: int = 0
    rows: int = 0
    """Tokens that went through the model, prompts included."""
    logit_rows: int = 0
    flops: float = 0.0
    """In the linear layers."""
    peak_bytes: int = 0
    parts: dict[str, float] = field(default_factory=dict)
    """The seconds in each part of the engine, for a job that counts them."""


class Meter:
    def __init__(self, model: Any) -> None:
        self._cost = Cost()
        self._on_cuda = model.device.type == "cuda"
        with torch.device("meta"):
            config = copy.deepcopy(model.config)  # building a model changes its config
            shape = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        self._head_weights = shape.get_output_embeddings().weight.numel()
        self._layer_weights = shape.base_model.num_parameters(exclude_embeddings=True)
        model.get_input_embeddings().register_forward_pre_hook(self._count_pass)
        model.get_output_embeddings().register_forward_pre_hook(self._count_logits)

    def measure(self, work: Callable[[], int]) -> Cost:
        """`work` returns how many tokens it generated."""
        self._cost = cost = Cost()
        self._reset_peak()
        start = time.perf_counter()
        cost.generated = work()
        cost.seconds = time.perf_counter() - start
        cost.peak_bytes = (
            torch.cuda.max_memory_allocated() if self._on_cuda else peak_resident_bytes()
        )
        return cost

    def _count_pass(self, module: object, args: tuple[torch.Tensor]) -> None:
        self._cost.passes += 1
        self._cost.rows += args[0].numel()
        self._cost.flops += 2 * self._layer_weights * args[0].numel()

    def _count_logits(self, module: object, args: tuple[torch.Tensor]) -> None:
        self._cost.logit_rows += args[0].shape[:-1].numel()
        self._cost.flops += 2 * self._head_weights * args[0].shape[:-1].numel()

    def _reset_peak(self) -> None:
        if self._on_cuda:
            torch.cuda.reset_peak_memory_stats()
        with suppress(OSError):  # elsewhere than Linux, the peak is the whole process's so far
            Path("/proc/self/clear_refs").write_text("5")


def peak_resident_bytes() -> int:
    with suppress(OSError):  # on Linux, getrusage would also count the parent process's peak
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def peak_flops(device: str, dtype: torch.dtype) -> float:
    """The best of several large matrix products."""
    size = 2048 if device == "cpu" else 8192
    matrix, times = torch.randn(size, size, device=device, dtype=dtype), []
    for _ in range(20):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
