"""Gives each expert of a mixture its own linear layers, so that they are packed like any other."""

from typing import Any

import torch
from torch import Tensor, nn

from .linear import StoredLinear


def has_stacked_experts(module: nn.Module) -> bool:
    """Tells whether a module follows transformers' common interface for experts."""
    return hasattr(module, "_apply_gate") and not getattr(module, "has_post_expert_norm", False)


class SeparateExperts(nn.Module):
    """A mixture with separate linear layers for each expert. It takes over `stock`'s weights."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.up = _take_layers(stock, "gate_up_proj" if stock.has_gate else "up_proj")
        self.down = _take_layers(stock, "down_proj")
        self._activate = stock._apply_gate if stock.has_gate else stock.act_fn
        self.stock = stock

    def forward(self, hidden: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        experts, order = chosen.flatten().sort()
        rows = order // chosen.shape[-1]
        used, counts = (part.tolist() for part in experts.unique_consecutive(return_counts=True))

        def through(layers: nn.ModuleList, inputs: Tensor) -> Tensor:
            parts = zip(used, inputs.split(counts), strict=True)
            return torch.cat([layers[expert](part) for expert, part in parts])

        outputs = through(self.down, self._activate(through(self.up, hidden[rows])))
        outputs *= shares.flatten()[order, None]
        return torch.zeros_like(hidden).index_add_(0, rows, outputs)


def _take_layers(stock: Any, name: str) -> nn.ModuleList:
    stacked = getattr(stock, name)
    delattr(stock, name)
    biases = getattr(stock, f"{name}_bias") if stock.has_bias else [None] * len(stacked)
    # An unread matrix always has its outputs first.
    weights = stacked.mT if stock.is_transposed and isinstance(stacked, Tensor) else stacked
    return nn.ModuleList(map(StoredLinear, weights, biases))
