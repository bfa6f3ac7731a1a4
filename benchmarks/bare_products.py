"""The limit of an engine on torch: its fastest products of a model's shapes, and nothing else."""

import statistics
import time
import warnings
from collections.abc import Callable
from functools import cache
from operator import call
from typing import Any

import torch
from meter import Cost
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from backtrail.llm_backends.local.cpu.linear import (
    bfloat16_kernel,
    float32_kernel,
    half_stored_kernel,
    works,
)

Product = Callable[[Tensor], Tensor]


def fbgemm_int8(weight: Tensor) -> Product:
    steps, zeros = torch.ones(len(weight)).double(), torch.zeros(len(weight), dtype=torch.int64)
    with warnings.catch_warnings(action="ignore"):
        rounded = torch._make_per_channel_quantized_tensor(weight.char(), steps, zeros, 0)
    packed = torch.ops.quantized.linear_prepack(rounded, None)
    product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return lambda inputs: product(inputs, 1.0, 0, packed)


def one_dnn_int8(weight: Tensor) -> Product:
    steps, zeros = torch.ones(len(weight)), torch.zeros(len(weight), dtype=torch.int64)
    packed = torch.ops.onednn.qlinear_prepack(weight.char(), None)
    rest = packed, steps, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    return lambda inputs: torch.ops.onednn.qlinear_pointwise(inputs, 1.0, 0, *rest)


# Each gets inputs that are already in the type that it multiplies.
KERNELS = {fbgemm_int8: torch.float32, one_dnn_int8: torch.uint8} | {
    kernel: dtype
    for kernel, dtype in [
        (bfloat16_kernel, torch.bfloat16),
        (half_stored_kernel, torch.float32),
        (float32_kernel, torch.float32),
    ]
    if works(kernel)
}


def _joined_shapes(model: str) -> tuple[list[tuple[int, int]], tuple[int, int]]:
    """Returns the shapes of a Llama's layers and of its head. Joined, they multiply faster."""
    with torch.device("meta"):
        stock: Any = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model))

    def joined(*linears: nn.Linear) -> tuple[int, int]:
        return sum(linear.out_features for linear in linears), linears[0].in_features

    shapes = []
    for layer in stock.model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        shapes += [joined(attention.q_proj, attention.k_proj, attention.v_proj)]
        shapes += [joined(attention.o_proj), joined(mlp.gate_proj, mlp.up_proj)]
        shapes += [joined(mlp.down_proj)]
    return shapes, joined(stock.lm_head)


@cache
def _noise(shape: tuple[int, int]) -> Tensor:
    return torch.randint(-100, 100, shape).bfloat16()


def _pass_of(kernel: Any, shapes: list[tuple[int, int]], rows: list[int]) -> Callable[[], float]:
    products = [kernel(_noise(shape)) for shape in shapes]
    inputs = {
        (count, width): torch.ones(count, width, dtype=KERNELS[kernel])
        for count, (_, width) in zip(rows, shapes, strict=True)
    }

    def seconds() -> float:
        start = time.perf_counter()
        for product, count, (_, width) in zip(products, rows, shapes, strict=True):
            product(inputs[count, width])
        return time.perf_counter() - start

    seconds()
    return seconds


class BareProducts:
    """The fastest kernel for a piece of work's mean pass."""

    def __init__(self, model: str, work: Cost) -> None:
        layers, head = _joined_shapes(model)
        self._rows = round(work.rows / work.passes)
        rows = [self._rows] * len(layers) + [round(work.logit_rows / work.passes)]
        # One layer ranks them, so that the whole model is packed only for the two best.
        on_one = {k: min(map(call, [_pass_of(k, layers[:4], rows[:4])] * 9)) for k in KERNELS}
        best = sorted(on_one, key=on_one.__getitem__)[:2]
        passes = {kernel.__name__: _pass_of(kernel, [*layers, head], rows) for kernel in best}
        self.name = min(passes, key=lambda name: min(passes[name]() for _ in range(3)))
        self._pass = passes[self.name]

    def multiply_as_much(self, work: Cost) -> Cost:
        each = statistics.median(self._pass() for _ in range(9))
        return Cost(each * work.rows / self._rows)
