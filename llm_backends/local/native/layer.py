"""Runs a whole Llama-style decoder layer in one call."""

from ctypes import addressof, byref, c_void_p

from torch import Tensor

from .attention import SlotAttention
from .library import address, struct
from .memory import short_lived
from .products import Product

_Layer = struct(matrices=c_void_p * 4, arounds=c_void_p * 4, head_norms="p", head_epsilon="f")


class Layer:
    """Attention and a gated feed-forward part, each of which adds to the hidden states.

    `products` are for queries with keys and values, the attention's output, gates with their
    values, and the way down. `head_norm` has weights for each query and key head, and an epsilon.
    """

    def __init__(
        self, products: list[Product], head_size: int, head_norm: tuple[Tensor, float] | None
    ) -> None:
        qkv, out, gate_up, down = matrices = [product.matrix for product in products]
        self._library, self._width, self._head_size = qkv.library, qkv.inputs, head_size
        self._heads, self._qkv_width = out.inputs // head_size, qkv.outputs
        self.key_heads = (qkv.outputs - out.inputs) // (2 * head_size)
        widths = {qkv.inputs, out.outputs, gate_up.inputs, down.outputs}
        is_whole = qkv.outputs == (self._heads + 2 * self.key_heads) * head_size
        if len(widths) > 1 or not is_whole or gate_up.outputs != 2 * down.inputs:
            raise ValueError("These matrices do not make a layer.")
        self._work_width = max(qkv.outputs + out.inputs, gate_up.outputs)
        weights, epsilon = head_norm or (None, 0.0)
        self._held = products, weights
        self._struct = _Layer(
            tuple(addressof(matrix.struct) for matrix in matrices),
            tuple(addressof(product.around) for product in products),
            address(weights, self._heads + self.key_heads, head_size),
            epsilon,
        )

    def __call__(
        self,
        hidden: Tensor,
        angles: tuple[Tensor, Tensor] | None,
        attention: SlotAttention,
        pool: Tensor,
        scale: float,
    ) -> None:
        """Changes `hidden` in place. `angles` are each row's cosines and sines."""
        rows, size, stride = attention.rows, self._head_size, self._qkv_width
        described = attention.describe(pool, self._heads, self.key_heads, size, stride, stride)
        described.scale = scale
        cos, sin = angles or (None, None)
        work = short_lived(rows, self._work_width)
        self._library.call(
            "run_layer",
            byref(self._struct),
            byref(described),
            address(hidden, rows, self._width),
            address(cos, rows, size),
            address(sin, rows, size),
            pool.data_ptr(),
            work.data_ptr(),
        )
