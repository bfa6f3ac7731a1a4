"""Moves fused layers whose weights are packed for our own kernels onto those kernels whole."""

from typing import Any

import torch
from torch import Tensor, nn

from ..attention.groups import Reach
from ..attention.interface import attending_by, current_pass
from ..attention.pools import Pools
from ..attention.tree_attention import TreePass
from ..engine.scheduler import Chunk
from ..native.layer import Layer
from ..native.products import Product
from .fused_layer import FusedLayer, Norm, probe_inputs
from .linear import NativeLinear

# In int8, the last bit of a float can tip the rounding of an input.
_TOLERANCES = {False: 1e-4, True: 1e-2}


class NativeLayer(nn.Module):
    """A decoder layer that is one call to a kernel. It changes its input in place."""

    def __init__(self, fused: FusedLayer, linears: list[NativeLinear]) -> None:
        super().__init__()
        adding: dict[str, Any] = {"scale": fused.share, "adds": True}
        arounds = [
            {"norm": _described(fused.first_norm)},
            adding,
            {"norm": _described(fused.second_norm)},
            {**adding, "is_gated": True},
        ]
        pairs = zip(linears, arounds, strict=True)
        products = [Product(linear.matrix, linear.bias, **around) for linear, around in pairs]
        head_norm = fused.head_norm and _described(fused.head_norm)
        self._layer = Layer(products, fused.head_size, head_norm)
        self._rotates, self._scale = fused.rotates, fused.scoring.scale
        self._no_pairs = torch.empty(0, 2, self._layer.key_heads, fused.head_size)

    def forward(
        self,
        hidden: Tensor,
        *,
        position_embeddings: Any,
        attention_mask: Reach | None = None,
        **_: object,
    ) -> Tensor:
        tree_pass = current_pass.get()
        attention, pool = tree_pass.in_place(attention_mask), tree_pass.next_pool(self._no_pairs)
        angles = position_embeddings if self._rotates else None
        self._layer(hidden, angles, attention, pool, self._scale)
        return hidden


@torch.no_grad()
def make_layers_native(model: Any) -> None:
    """Replaces in place each `FusedLayer` that is shown to compute the same on our kernels."""
    layers = {name: one for name, one in model.named_modules() if isinstance(one, FusedLayer)}
    if not layers:
        return
    hidden, angles = probe_inputs(model)
    for name, fused in layers.items():
        parts: list[Any] = [fused.qkv, fused.out, fused.gate_up, fused.down]
        is_plain = not fused.scoring.softcap and fused.scoring.sinks is None
        if is_plain and all(isinstance(part, NativeLinear) for part in parts):
            native = NativeLayer(fused, parts)
            ours, theirs = (_added_by(layer, hidden, angles) for layer in (native, fused))
            tolerance = _TOLERANCES[bool(parts[0].matrix.struct.is_int8)]
            if (ours - theirs).norm() <= tolerance * theirs.norm():
                model.set_submodule(name, native)


def _added_by(layer: nn.Module, hidden: Tensor, angles: Any) -> Tensor:
    pools, rows = Pools(), range(hidden.shape[1])
    pools.grow(len(rows), len(rows))
    with attending_by(TreePass(pools, torch.tensor(rows), [Chunk(list(rows), rows)])):
        return layer(hidden.clone(), position_embeddings=angles) - hidden


def _described(norm: Norm) -> tuple[Tensor, float]:
    return norm.weight, float(norm.epsilon)
