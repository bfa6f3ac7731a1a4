"""Chooses how a model is run, and prepares it for that."""

import logging
from typing import Any

import torch

from ..attention import tree_attention
from ..cpu.fused_layer import fuse_layers
from ..cpu.linear import speed_up_borrowed_layers
from ..cpu.weights import pack_weights
from ..engine.loop import Runner, RunnerOptions
from ..hardware import default_cache_bytes
from .serial import SerialRunner
from .tree import TreeRunner, why_not_batched

_log = logging.getLogger(__name__)


def runner_for(
    model: Any, options: RunnerOptions, *, owns_weights: bool, packing: torch.dtype | None = None
) -> Runner:
    """Changes `model` in place, so it must not be the user's own object.

    `packing` is the precision for a model that `adopt_weights` has prepared.
    """
    reason = why_not_batched(model)
    if not reason:
        model.config._attn_implementation = tree_attention.NAME
    if packing:
        if not reason:
            fuse_layers(model)
        pack_weights(model, packing)
    elif model.device.type == "cpu" and not reason:
        speed_up_borrowed_layers(model)
    if reason:
        _log.warning("This model decodes one path at a time, which is slow: %s.", reason)
        return SerialRunner(model)
    budget = options.cache_bytes
    budget = default_cache_bytes(model.device) if budget is None else budget
    # A borrowed model's rows cost more on a CPU, and its hooks should see no guessed tokens.
    return TreeRunner(model, budget, guesses=owns_weights)
