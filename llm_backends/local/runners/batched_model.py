"""Turns a plan into logits, by one forward pass of a transformers model."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..attention import interface
from ..attention.longrope import LongRope, short_length_of
from ..attention.pools import Pools
from ..attention.recurrent import RecurrentLayers
from ..attention.tree_attention import TreePass
from ..engine.scheduler import Plan, Scheduler
from ..engine.snapshots import Snapshots
from ..gpu import StaticPasses
from .serial import CACHE_NAMES


class BatchedModel:
    """A model with its cache. It changes `model`, which must not be the user's own object."""

    def __init__(self, model: Any, *, is_stepwise: bool) -> None:
        model.config._attn_implementation = interface.NAME
        self.model, self.device = model, model.device
        self._cache = interface.PassCache(config=model.config)
        self._accepted = inspect.signature(model.forward).parameters.keys()
        self._cache_name = next((name for name in CACHE_NAMES if name in self._accepted), "cache")
        self.recurrent = RecurrentLayers(model, self._cache, is_stepwise=is_stepwise)
        short_length = short_length_of(model.config)
        self.longrope = LongRope(model, short_length) if short_length else None
        self.pools = Pools()
        self.static_passes: StaticPasses | None = None
        # RoBERTa and its kin count positions from past their padding token's id.
        padded = (m for m in model.modules() if hasattr(m, "create_position_ids_from_input_ids"))
        self._first_position = next((layer.padding_idx + 1 for layer in padded), 0)

    def start_afresh(self, slots: int, cheap_rows: int = 0) -> Scheduler:
        """Empties the cache, and returns a scheduler for one of that size."""
        if not (self.static_passes and self.pools.length == slots):  # they need the same addresses
            self.pools, self.recurrent.pools = Pools(self.pools.dtype), Pools()
        short_length = self.longrope.short_length if self.longrope else None
        if self.recurrent.layers:  # a wrong guess would leave no state to go on from
            return Scheduler(slots, 0, Snapshots(slots), short_length)
        return Scheduler(slots, cheap_rows, None, short_length)

    def logits(self, plan: Plan, scheduler: Scheduler) -> Tensor:
        tensor, tree = partial(torch.tensor, device=self.device), scheduler.tree
        if self.static_passes:
            if self.pools.grow(max(tree.size, tree.capacity), tree.capacity):
                self.static_passes.forget()
            if (logits := self.static_passes.logits(plan, self.pools, self.forward)) is not None:
                return logits
        self.pools.grow(tree.size, tree.capacity)
        if snapshots := scheduler.snapshots:
            self.recurrent.pools.grow(snapshots.size, snapshots.capacity)
            self.recurrent.start_pass(plan.waves)
        if self.longrope:
            self.longrope.is_long = tensor(plan.is_long)
        tree_pass = TreePass(self.pools, tensor(list(plan.row_of_slot)), plan.chunks)
        inputs = map(tensor, (plan.tokens, plan.positions, plan.wanted_rows()))
        return self.forward(tree_pass, *inputs)

    def forward(
        self, tree_pass: TreePass, tokens: Tensor, positions: Tensor, wanted_rows: Tensor
    ) -> Tensor:
        self._cache.positions = positions
        trims_logits = "logits_to_keep" in self._accepted
        with interface.attending_by(tree_pass):
            logits = self.model(
                input_ids=tokens[None],
                position_ids=positions[None] + self._first_position,
                attention_mask=torch.ones_like(tokens)[None],
                use_cache=True,
                **{self._cache_name: self._cache},
                **({"logits_to_keep": wanted_rows} if trims_logits else {}),
            ).logits[0]
        return logits if trims_logits else logits[wanted_rows]
