"""Plugs the slot cache into any model that uses transformers' attention and mask interfaces."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache

from .groups import Reach
from .score_mod import Scoring
from .tree_attention import TreePass

NAME = "backtrail_tree"

# Not an argument, since many models do not hand theirs on to every layer.
current_pass = ContextVar[TreePass]("current_pass")


@contextmanager
def attending_by(tree_pass: Any) -> Generator[None]:
    token = current_pass.set(tree_pass)
    try:
        yield
    finally:
        current_pass.reset(token)


class PassCache(DynamicCache):
    """Stands in for a model's cache. It keeps nothing, since attention has the slots."""

    positions: Tensor

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> Any:
        return key_states, value_states

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        # One for each row, so that a layer that adds it to a range gets the true positions.
        return self.positions - torch.arange(len(self.positions), device=self.positions.device)

    def get_query_offset(self, layer_idx: int = 0) -> int:
        return 0

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return query_length, 0


def _mask(
    *, mask_function: Callable[..., Any], config: Any, local_size: int | None = None, **_: object
) -> Reach | None:
    """Returns how far back a row may attend. The model passes that on as the layers' mask."""
    if local_size is None:
        return None
    if local_size != getattr(config, "attention_chunk_size", None):
        return Reach(local_size)
    first_of_next_chunk = torch.tensor([0, 0, local_size, local_size - 1])
    return Reach(local_size, is_chunked=not mask_function(*first_of_next_chunk))


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_ids: object = None,
    logits_to_keep: object = None,
    **others: object,
) -> tuple[Tensor, None]:
    if not isinstance(attention_mask, Reach | None):
        raise NotImplementedError("it makes its own attention mask")
    if unknown := [name for name, other in others.items() if isinstance(other, Tensor)]:
        raise NotImplementedError(f"its attention also takes {unknown[0]}")
    scoring = Scoring(query.shape[-1] ** -0.5 if scaling is None else scaling, softcap, s_aux)
    value_size = value.shape[-1]
    if value_size != key.shape[-1]:  # zeros change no product
        size = max(value_size, key.shape[-1])
        query, key, value = (pad(part, (0, size - part.shape[-1])) for part in (query, key, value))
    pairs = torch.cat([key, value]).permute(2, 0, 1, 3)
    mixed = current_pass.get().attend(query[0].transpose(0, 1), pairs, attention_mask, scoring)
    return mixed[None, :, :, :value_size].contiguous(), None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _mask)
