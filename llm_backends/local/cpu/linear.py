"""Speeds up linear layers for small batches on a CPU, where stock products are slow.

They use private torch operators, so each must first get a small product right.
"""

import math
import platform
import warnings
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Self

import torch
from torch import Tensor, nn

from ..native.choice import kernels
from ..native.products import Matrix, Product
from .unread import UnreadMatrix, joined

_TYPICAL_ROWS = 16
# Only weights this much smaller than a layer's largest may be rounded, far below float32's noise.
_NEGLIGIBLE = 2.0**-36
# Packing takes several float32 copies, so a larger matrix is packed in blocks.
_BLOCK_WEIGHTS = 2**25
_WIDENED_ROWS = 256
_MIXED_CHANNELS = 32

Stored = Tensor | UnreadMatrix
Kernel = Callable[[Tensor], Callable[[Tensor], Tensor]]
"""Packs a matrix, and returns the function that multiplies float32 inputs by its transpose."""


class StoredLinear(nn.Module):
    """A float32 layer whose weights wait to be packed: in 16 bits if they fit, or in a file."""

    def __init__(self, stored: Stored | list[Stored], bias: Tensor | None) -> None:
        super().__init__()
        parts = stored if isinstance(stored, list) else [stored]
        self._parts = [part.detach() if isinstance(part, Tensor) else part for part in parts]
        self.out_features, self.in_features = sum(map(len, self._parts)), self._parts[0].shape[1]
        self.bias = None if bias is None else bias.detach().float()

    @classmethod
    def joining(cls, *linears: Self) -> Self:
        """Builds one layer that gives the outputs of all, side by side. It copies no weights."""
        biases = [linear.bias for linear in linears if linear.bias is not None]
        parts = [part for linear in linears for part in linear._parts]
        return cls(parts, torch.cat(biases) if biases else None)

    @property
    def is_bfloat16(self) -> bool:
        return all(part.dtype == torch.bfloat16 for part in self._parts)

    @property
    def stored(self) -> Tensor:
        """The whole matrix, which is a new copy each time for joined or unread layers."""
        return joined(self._parts)

    @property
    def weight(self) -> Tensor:
        return self.stored.float()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = torch.cat([_multiply_unpacked(inputs, part) for part in self._parts], -1)
        return outputs if self.bias is None else outputs.add_(self.bias)


def _multiply_unpacked(inputs: Tensor, weight: Stored) -> Tensor:
    if isinstance(weight, UnreadMatrix):
        # Small results that were kept between the blocks would keep their memory from being reused.
        outputs = inputs.new_empty(*inputs.shape[:-1], len(weight))
        for rows, block in weight.blocks():
            outputs[..., rows] = _multiply_unpacked(inputs, block)
        return outputs
    if weight.dtype == torch.bfloat16 and (library := kernels()):
        return Product(Matrix(library, weight))(inputs)
    return torch.cat([inputs @ block.float().T for block in weight.split(_WIDENED_ROWS)], -1)


def packed(linear: StoredLinear, dtype: torch.dtype) -> nn.Module:
    """Returns the fastest layer that multiplies in `dtype` or more exactly."""
    is_int8 = dtype == torch.int8
    rounds_faster = dtype == torch.bfloat16 and works(bfloat16_kernel)
    if (library := kernels()) and (is_int8 or (linear.is_bfloat16 and not rounds_faster)):
        return NativeLinear(Matrix(library, linear.stored, is_int8=is_int8).pack(), linear.bias)
    return PackedLinear(linear, dtype)


class NativeLinear(nn.Module):
    """A layer with float32 inputs and outputs, on our own kernels."""

    def __init__(self, matrix: Matrix, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = matrix.outputs, matrix.inputs
        self.matrix, self.bias = matrix, bias
        self._product = Product(matrix, bias)

    @cached_property
    def weight(self) -> Tensor:
        """Recovers the matrix, for the few models that read it themselves."""
        return Product(self.matrix)(torch.eye(self.in_features)).T.contiguous()

    def forward(self, inputs: Tensor) -> Tensor:
        return self._product(inputs)


class PackedLinear(nn.Module):
    """A layer with float32 inputs and outputs, on torch's kernels."""

    def __init__(self, linear: StoredLinear, dtype: torch.dtype) -> None:
        super().__init__()
        self.out_features, self.in_features = linear.out_features, linear.in_features
        self.bias = linear.bias
        self._products, self.kernels = list[Callable[[Tensor], Tensor]](), set[Kernel]()
        for block in linear.stored.split(_BLOCK_WEIGHTS // self.in_features):
            kernel = _fastest_kernel(block, dtype)
            self.kernels.add(kernel)
            self._products.append(kernel(block.contiguous()))

    @cached_property
    def weight(self) -> Tensor:
        """Recovers the matrix, for the few models that read it themselves."""
        return self._multiply(torch.eye(self.in_features)).T.contiguous()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._multiply(inputs)
        return outputs if self.bias is None else outputs.add_(self.bias)

    def _multiply(self, inputs: Tensor) -> Tensor:
        if len(self._products) == 1:
            return self._products[0](inputs)
        return torch.cat([product(inputs) for product in self._products], -1)


class OneDnnLinear(nn.Module):
    """A oneDNN layer that reads a borrowed model's weights without copying or changing them."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.out_features, self.in_features = linear.weight.shape
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return _one_dnn(inputs, self.weight, self.bias)


def speed_up_borrowed_layers(model: nn.Module) -> None:
    """Replaces a twin's plain float32 layers in place. Those that have hooks stay as they are."""
    for name, module in list(model.named_modules()):
        if type(module) is nn.Linear and _is_plain(module) and works(float32_kernel):
            model.set_submodule(name, OneDnnLinear(module))


def _is_plain(linear: nn.Linear) -> bool:
    weight, hooked = linear.weight, linear._forward_hooks or linear._forward_pre_hooks
    is_dense = type(weight) is nn.Parameter and weight.is_contiguous()
    return is_dense and weight.dtype == torch.float32 and not hooked


def half_stored_kernel(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """Multiplies in float32, by weights that fit in 16 bits as those of most checkpoints do.

    A small batch waits on memory, and this reads half as much.
    """
    scale = _half_scale(weight)
    unscale = torch.tensor(1 / scale, dtype=torch.float32)
    product = torch.ops.quantized.linear_dynamic_fp16.default
    packed = torch.ops.quantized.linear_prepack_fp16(
        weight.to(torch.float32, copy=True).mul_(scale), None
    )
    return lambda inputs: product(inputs, packed).mul_(unscale)


def float32_kernel(weight: Tensor) -> Callable[[Tensor], Tensor]:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.float(), _TYPICAL_ROWS)
    return lambda inputs: _one_dnn(inputs, packed, None)


def bfloat16_kernel(weight: Tensor) -> Callable[[Tensor], Tensor]:
    if not any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16"))):
        raise RuntimeError("This CPU would emulate bfloat16.")
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), _TYPICAL_ROWS)
    return lambda inputs: _one_dnn(inputs.bfloat16(), packed, None).float()


def int8_kernel(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """Multiplies in 8 bits, with a scale for each row of the weights and of the inputs.

    A few huge inputs would take all of a row's range. So both sides are first turned by one
    Hadamard matrix, which spreads those over their neighbours and leaves the product as it is.
    """
    from scipy.linalg import hadamard

    size = math.gcd(weight.shape[1], _MIXED_CHANNELS)
    turn = torch.tensor(hadamard(size), dtype=torch.float32) / math.sqrt(size)

    def turn_and_scale(rows: Tensor) -> tuple[Tensor, Tensor]:
        turned = (rows.reshape(-1, size) @ turn).view(rows.shape)
        largest = turned.abs().amax(-1, keepdim=True).clamp_(min=1e-20)
        return turned.div_(largest), largest

    integers, steps = torch.empty_like(weight, dtype=torch.int8), torch.empty(len(weight))
    for start in range(0, len(weight), _WIDENED_ROWS):
        rows = slice(start, start + _WIDENED_ROWS)
        scaled, largest = turn_and_scale(weight[rows].float())
        integers[rows], steps[rows] = scaled.mul_(127).round_(), largest[:, 0] / 127
    zeros = torch.zeros(len(weight), dtype=torch.int64)
    with warnings.catch_warnings(action="ignore"):  # deprecated, with no other way to FBGEMM
        quantized = torch._make_per_channel_quantized_tensor  # pyright: ignore[reportPrivateImportUsage]
        rounded = quantized(integers, steps.double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(rounded, None)
    product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
    # Without VNNI, pairs of products are summed in 16 bits, which 8-bit inputs would overflow.
    levels = 127 if torch.cpu.get_capabilities().get("avx512_vnni") else 63

    def multiply(inputs: Tensor) -> Tensor:
        scaled, largest = turn_and_scale(inputs)
        return product(scaled, 1 / levels, levels + 1, packed).mul_(largest)

    return multiply


def stock_kernel(weight: Tensor) -> Callable[[Tensor], Tensor]:
    return partial(nn.functional.linear, weight=weight.float())


def _fastest_kernel(weight: Tensor, dtype: torch.dtype) -> Kernel:
    """Picks the fastest kernel that is at least as exact as `dtype`."""
    if not all(map(math.isfinite, weight.aminmax())):  # packing would turn NaN into a number
        return stock_kernel
    if dtype == torch.int8:
        return int8_kernel
    if dtype == torch.bfloat16 and works(bfloat16_kernel):
        return bfloat16_kernel
    # bfloat16 has three bits fewer, and scaling keeps all that matter in float16's range.
    if works(half_stored_kernel) and (weight.dtype.itemsize == 2 or _fits_in_half(weight)):
        return half_stored_kernel
    return float32_kernel if works(float32_kernel) else stock_kernel


def _one_dnn(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def _half_scale(weight: Tensor) -> float:
    """Returns the power of two that scales the weights to the top of float16's range."""
    least, most = weight.aminmax()
    return 2.0 ** min(15 - math.frexp(max(-least.item(), most.item()))[1], 30)


def _fits_in_half(weight: Tensor) -> bool:
    scaled = weight * _half_scale(weight)
    return bool((scaled.half().float().sub_(scaled).abs_().max() <= _NEGLIGIBLE * 2**15).item())


@cache
@torch.no_grad()
def works(kernel: Kernel) -> bool:
    """Tells whether a kernel runs on this machine, and gets a small product right."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    weight = torch.arange(128, dtype=torch.float32).view(4, 32) % 5 - 2
    inputs = torch.arange(64, dtype=torch.float32).view(1, 2, 32) % 5 - 2
    try:
        outputs = kernel(weight)(inputs)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(outputs, inputs @ weight.T, atol=2 if kernel is int8_kernel else 0)
