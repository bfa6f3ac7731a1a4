"""Lets short and long texts share a pass under LongRoPE, which turns their positions differently.

The stock layer picks one set of angles for the whole batch, by its highest position.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor


def short_length_of(config: Any) -> int | None:
    """Returns the length up to which a LongRoPE model uses its first set of angles."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None


class LongRope:
    """Takes over the `forward` of a model's rotary layers. Set `is_long` before each pass."""

    def __init__(self, model: Any, short_length: int) -> None:
        self.short_length = short_length
        self.is_long = torch.empty(0)
        for module in model.modules():
            if getattr(module, "rope_type", None) == "longrope":
                module.forward = partial(self._forward, module)

    def _forward(self, layer: Any, hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, ...]:
        stock = partial(type(layer).forward, layer, hidden)
        short = stock(position_ids.clamp(max=self.short_length - 1))
        long = stock(torch.nn.functional.pad(position_ids, (0, 1), value=self.short_length))
        is_long = self.is_long[:, None]
        return tuple(a[:, :-1].where(is_long, b) for a, b in zip(long, short, strict=True))
