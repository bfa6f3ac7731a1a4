"""Runs any causal model slowly: one job at a time, on the model's own kind of cache."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from ..attention.longrope import short_length_of
from ..engine.job import Job
from ..engine.scheduler import MAX_ROWS
from .sampler import Outcome, select

CACHE_NAMES = ("cache", "past_key_values", "cache_params")


@dataclass
class _Progress:
    """The tokens that the model has read for one job, and its cache of them as an argument."""

    tokens: list[int] = field(default_factory=list)
    cache: dict[str, Any] = field(default_factory=dict)


class SerialRunner:
    """Runs one job at a time. It never crops or shares a cache, which some layers forbid.

    Preempted jobs keep their caches, up to `cache_bytes` in all.
    """

    def __init__(self, model: PreTrainedModel, *, uses_cache: bool, cache_bytes: int = 0) -> None:
        self._model, self._uses_cache, self._cache_bytes = model, uses_cache, cache_bytes
        self._trims_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._short_rope_length = short_length_of(model.config)
        self._has_plain_cache = False
        self.clear()

    def clear(self) -> None:
        self._job: Job | None = None
        self._progress = _Progress()
        self._paused: dict[Job, tuple[_Progress, int]] = {}  # with its size in bytes

    def release(self, job: Job) -> None:
        self._paused.pop(job, None)
        if job is self._job:
            self._job, self._progress = None, _Progress()

    @torch.inference_mode()
    def step(self, jobs: Sequence[Job]) -> list[Outcome]:
        if (job := jobs[0]) is not self._job:
            self._switch(jobs)
        takes_chunks = self._uses_cache and not self._short_rope_length
        piece_end = len(self._progress.tokens) + MAX_ROWS
        if takes_chunks and self._has_plain_cache and len(job.tokens) > piece_end:
            self.logits(job.tokens[:piece_end], [])  # so that a long prompt can be preempted too
            return []
        takes_chunks = takes_chunks and (self._has_plain_cache or not self._progress.cache)
        forced = job.guess(MAX_ROWS, unsure_limit=0) if takes_chunks else []
        return select({job: forced}, self.logits(job.tokens, forced))

    def logits(self, tokens: list[int], forced: list[int]) -> Tensor:
        """Returns the logits after `tokens`, and after each of `forced`."""
        read, cache = self._progress.tokens, self._progress.cache
        is_next = len(tokens) == len(read) + 1 or (
            self._has_plain_cache and len(tokens) > len(read)
        )
        # From LongRoPE's short length on, every earlier position gets another rotation.
        if not is_next or tokens[: len(read)] != read or len(read) == self._short_rope_length:
            cache = {}
        fresh = (tokens[len(read) :] if cache else tokens) + forced
        rows = len(forced) + 1
        output = self._model(
            input_ids=torch.tensor([fresh], device=self._model.device),
            use_cache=self._uses_cache,
            **cache,
            **({"logits_to_keep": rows} if self._trims_logits else {}),
        )
        name = next((name for name in CACHE_NAMES if name in output), None)
        cache = {name: output[name]} if name and self._uses_cache else {}
        self._has_plain_cache = any(map(_is_plain, cache.values()))
        self._progress = _Progress(tokens + forced, cache)
        return output.logits[0, -rows:]

    def _switch(self, jobs: Sequence[Job]) -> None:
        """Turns to the first job, and keeps the caches of those that are next in line."""
        if self._job:
            self._paused[self._job] = self._progress, _bytes_in(self._progress.cache, set())
        self._job = jobs[0]
        self._progress, _ = self._paused.pop(self._job, (_Progress(), 0))
        paused, self._paused, room = self._paused, {}, self._cache_bytes
        for job in jobs:
            if job in paused and paused[job][1] <= room:
                self._paused[job] = paused[job]
                room -= paused[job][1]


def _bytes_in(value: object, seen: set[int]) -> int:
    """Adds up the tensors in a cache of any shape."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, Tensor):  # a sliding window is a view of a longer one
        return value.untyped_storage().nbytes()
    if not isinstance(value, list | tuple):
        value = [*(value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()]
    return sum(_bytes_in(part, seen) for part in value)


def _is_plain(cache: object) -> bool:
    """Tells whether a cache holds only attention's keys and values, and no other state."""
    kinds = {type(layer) for layer in getattr(cache, "layers", [None])}
    return kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
