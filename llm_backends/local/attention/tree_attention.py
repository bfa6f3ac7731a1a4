"""Computes one forward pass's attention over the slot cache."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from ..engine.scheduler import Chunk
from ..native.attention import SlotAttention, can_attend
from ..native.choice import kernels
from .fans import Fan, split_off_fans
from .groups import Reach, group_chunks
from .pools import Pools
from .score_mod import Scoring

# The fixed cost of one more attention call, in row-key pairs. A GPU's is in launching kernels.
_CPU_CALL_COST = 2_000
_GPU_CALL_COST = 200_000
# Not cuDNN's, which torch prefers on new GPUs: it compiles for each shape, and no two passes match.
_CUDA_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Call:
    rows: Tensor
    slots: Tensor
    bias: Tensor  # [1, 1, query heads per key head * rows, slots]

    @classmethod
    def masking(
        cls, rows: Tensor, slots: Tensor, visible: Tensor, like: Tensor, repeats: int
    ) -> Self:
        bias = torch.where(visible, 0.0, -torch.inf).to(like.dtype)
        return cls(rows, slots, bias.repeat(1, 1, repeats, 1))


class TreePass:
    """One forward pass's view of the cache. A pool is [slots, 2, key heads, head size]."""

    def __init__(self, pools: Pools, new_slots: Tensor, chunks: list[Chunk]) -> None:
        self._pools, self._new_slots, self._chunks = pools, new_slots, chunks
        self._longest = max((len(chunk.path) for chunk in chunks), default=0)
        self._layers_done = 0
        self._plans: dict[object, tuple[list[Fan], list[Call]]] = {}
        self._in_place: dict[Reach | None, SlotAttention] = {}

    def attend(self, query: Tensor, pairs: Tensor, reach: Reach | None, scoring: Scoring) -> Tensor:
        """Caches the next layer's keys and values, and has each row attend to its prefix.

        `query` and the result are [rows, heads, size], and `pairs` is shaped like a pool.
        """
        pool = self.next_pool(pairs)
        if self._chunks and can_attend(query, pool) and kernels():
            attention = self.in_place(reach)
            return attention(query, pairs, pool, scoring.scale, scoring.softcap, scoring.sinks)
        # Storing first lets a row attend to a prefix that another job computes in the same pass.
        pool.index_copy_(0, self._new_slots, pairs.to(pool.dtype))
        repeats = query.shape[1] // pool.shape[2]
        if (kind := (reach, repeats)) not in self._plans:
            self._plans[kind] = self._plan(query, *kind)
        fans, calls = self._plans[kind]
        output = query.new_empty(query.shape)
        for fan in fans:
            output.index_copy_(0, fan.rows, fan.attend(query, pool, scoring).to(query.dtype))
        for call in calls:
            output.index_copy_(0, call.rows, _attend(query, pool, call, scoring))
        return output

    def next_pool(self, pairs: Tensor) -> Tensor:
        """Moves on to the next layer, and returns its pool, whose rows are like `pairs`."""
        self._layers_done += 1
        return self._pools.pool_for(self._layers_done - 1, pairs)

    def in_place(self, reach: Reach | None) -> SlotAttention:
        """Returns this pass's attention on our own kernels, which must be there."""
        if reach not in self._in_place:
            library, chunks = kernels(), [(chunk.path, chunk.rows) for chunk in self._chunks]
            assert library
            self._in_place[reach] = SlotAttention(library, chunks, reach and reach.start)
        return self._in_place[reach]

    def _plan(
        self, query: Tensor, reach: Reach | None, repeats: int
    ) -> tuple[list[Fan], list[Call]]:
        if reach and reach.size >= self._longest:
            reach = None
        on_cpu = query.device.type == "cpu"
        call_cost = _CPU_CALL_COST if on_cpu else _GPU_CALL_COST
        fans, chunks, calls = list[Fan](), self._chunks, list[Call]()
        if on_cpu and not reach:
            fans, chunks = split_off_fans(chunks, call_cost)
        for group in group_chunks(chunks, call_cost):
            parts = group.rows, group.slots(), group.visible(reach)
            rows, slots, visible = (torch.as_tensor(part, device=query.device) for part in parts)
            calls.append(Call.masking(rows, slots, visible, query, repeats))
        return fans, calls


def _attend(query: Tensor, pool: Tensor, call: Call, scoring: Scoring) -> Tensor:
    (_, heads, size), key_heads = query.shape, pool.shape[2]
    keys, values = pool.index_select(0, call.slots).to(query.dtype).permute(1, 2, 0, 3).chunk(2)
    # Query heads that share a key head become extra rows, so keys are never repeated.
    queries = query.transpose(0, 1).index_select(1, call.rows).view(1, key_heads, -1, size)
    if scoring.softcap or scoring.sinks is not None:
        scores = scoring.capped(queries @ keys.mT * scoring.scale)
        scores = (scores + call.bias).view(heads, -1, len(call.slots))
        if scoring.sinks is not None:
            scores = torch.cat(
                [scores, scoring.sinks.view(-1, 1, 1).expand_as(scores[..., :1])], -1
            )
        weights = scores.softmax(-1, dtype=torch.float32)[..., : len(call.slots)]
        mixed = weights.to(values.dtype).reshape(1, key_heads, -1, len(call.slots)) @ values
    else:
        with sdpa_kernel(_CUDA_KERNELS) if query.is_cuda else nullcontext():
            mixed = scaled_dot_product_attention(
                queries, keys, values, call.bias, scale=scoring.scale
            )
    return mixed.reshape(heads, -1, size).transpose(0, 1)
