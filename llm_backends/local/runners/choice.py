"""Chooses how a model is run, and prepares it for that."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..cpu.fused_layer import fuse_layers
from ..cpu.linear import speed_up_borrowed_layers
from ..cpu.native_layer import make_layers_native
from ..cpu.scaled_head import divide_before_the_head
from ..cpu.weights import pack_weights
from ..engine.loop import Runner, RunnerOptions
from ..gpu import StaticPasses, record_cuda_graph
from ..hardware import default_cache_bytes
from .batched_model import BatchedModel
from .serial import SerialRunner
from .tree import TreeRunner
from .trial import NotBatchedError, Trial

_log = logging.getLogger(__name__)


def runner_for(
    model: Any, options: RunnerOptions, *, owns_weights: bool, packing: torch.dtype | None = None
) -> Runner:
    """Returns the fastest runner that suits `model`.

    It changes `model` in place, so that must not be the user's own object. `packing` is the
    precision for a model that `adopt_weights` has prepared.
    """
    if options.cuda_graphs and model.device.type != "cuda":
        raise ValueError(f"cuda_graphs needs a CUDA device, and the model is on {model.device}.")
    trial = Trial(model)
    try:
        layout = trial.check_batching()
    except NotBatchedError as reason:
        uses_cache = trial.has_sound_cache()
        manner = "" if uses_cache else " and without a cache"
        _log.warning("This model decodes one path at a time%s, which is slow: %s.", manner, reason)
        if packing:
            pack_weights(model, packing)
        return SerialRunner(model, uses_cache=uses_cache, cache_bytes=_budget(model, options))
    batched = BatchedModel(model, is_stepwise=layout.is_stepwise)
    if packing:
        fuse_layers(model)
        pack_weights(model, packing)
        make_layers_native(model)
        divide_before_the_head(model)
        if packing != torch.float32:  # with many paths, reading the cache costs more than weights
            batched.pools.dtype = torch.bfloat16
            layout = replace(layout, slot_bytes=layout.slot_bytes // 2)
    elif model.device.type == "cpu":
        speed_up_borrowed_layers(model)
    if options.cuda_graphs and (batched.recurrent.layers or batched.longrope):
        _log.warning("Recurrent layers and LongRoPE run without CUDA graphs.")
    elif options.cuda_graphs:
        batched.static_passes = StaticPasses(model.device, partial(record_cuda_graph, model.device))
    # A borrowed model's rows cost more on a CPU, and its hooks should see no guessed tokens.
    return TreeRunner(batched, layout, _budget(model, options), guesses=owns_weights)


def _budget(model: Any, options: RunnerOptions) -> int:
    return default_cache_bytes(model.device) if options.cache_bytes is None else options.cache_bytes
