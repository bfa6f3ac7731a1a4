"""Runs any causal model slowly: one job at a time, on the model's own kind of cache."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from ..attention.longrope import short_length_of
from ..engine.job import Job
from ..engine.scheduler import MAX_ROWS
from .selection import Outcome, select

CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class SerialRunner:
    """Runs one job at a time. It never crops or shares a cache, which some layers forbid."""

    def __init__(self, model: PreTrainedModel, *, uses_cache: bool) -> None:
        self._model, self._uses_cache = model, uses_cache
        self._trims_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._short_rope_length = short_length_of(model.config)
        self.clear()

    def clear(self) -> None:
        self._job: Job | None = None
        self._cache: dict[str, Any] = {}
        self._cached: list[int] = []

    def release(self, job: Job) -> None:
        if job is self._job:
            self.clear()

    @torch.inference_mode()
    def step(self, jobs: Sequence[Job]) -> list[Outcome]:
        job = self._job = jobs[0]
        can_leap = not self._short_rope_length and all(map(_is_plain, self._cache.values()))
        forced = job.guess(MAX_ROWS, unsure_limit=0) if can_leap and self._uses_cache else []
        return select({job: forced}, self.logits(job.tokens, forced))

    def logits(self, tokens: list[int], forced: list[int]) -> Tensor:
        """Returns the logits after `tokens`, and after each of `forced`."""
        # From LongRoPE's short length on, every earlier position is turned differently.
        if tokens[:-1] != self._cached or len(self._cached) == self._short_rope_length:
            self._cache = {}
        fresh = (tokens[-1:] if self._cache else tokens) + forced
        rows = len(forced) + 1
        output = self._model(
            input_ids=torch.tensor([fresh], device=self._model.device),
            use_cache=self._uses_cache,
            **self._cache,
            **({"logits_to_keep": rows} if self._trims_logits else {}),
        )
        name = next((name for name in CACHE_NAMES if name in output), None)
        self._cache = {name: output[name]} if name and self._uses_cache else {}
        self._cached = tokens + forced
        return output.logits[0, -rows:]


def _is_plain(cache: object) -> bool:
    """Tells whether a cache holds only attention's keys and values, and no other state."""
    kinds = {type(layer) for layer in getattr(cache, "layers", [None])}
    return kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
