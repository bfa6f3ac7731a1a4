"""Runs all jobs in one forward pass, over a cache of shared prefixes. This is the fast path."""

import traceback
from collections.abc import Sequence

import torch

from ..engine.job import Job
from ..engine.scheduler import MAX_ROWS, Plan
from ..hardware import is_out_of_memory
from .batched_model import BatchedModel
from .sampler import Outcome, select
from .trial import CacheLayout

# Up to this many rows, a pass waits on memory and costs little more than one row does.
_CHEAP_ROWS = 8
# A model with no attention caches nothing for a slot, but the prefix tree has an entry.
_LEAST_SLOT_BYTES = 256
# Losing the cache means prefilling again, which a first retry should not do token by token.
_FIRST_RETRY_ROWS = 32
_STEPS_TO_RECOVER = 1000


class TreeRunner:
    """Runs all jobs together. Its slots and any snapshots share `cache_bytes` equally."""

    def __init__(
        self, model: BatchedModel, sizes: CacheLayout, cache_bytes: int, *, guesses: bool
    ) -> None:
        self._batched = model
        slot_bytes = max(sizes.slot_bytes, _LEAST_SLOT_BYTES)
        self._snapshot_cost = sizes.snapshot_bytes / slot_bytes
        share = cache_bytes // 2 if sizes.snapshot_bytes else cache_bytes
        self._limits = Limits(int(share // slot_bytes))
        self._cheap_rows = _CHEAP_ROWS if guesses else 0
        self.clear()

    def clear(self) -> None:
        self._scheduler = self._batched.start_afresh(self._limits.slots, self._cheap_rows)

    def release(self, job: Job) -> None:
        self._scheduler.release(job)
        if self._scheduler.has_needless_excess:
            self.clear()

    def step(self, jobs: Sequence[Job]) -> list[Outcome]:
        tree = self._scheduler.tree
        tree.capacity = self._limits.slots
        if snapshots := self._scheduler.snapshots:
            snapshots.capacity = int(tree.capacity / self._snapshot_cost)
        plan = self._scheduler.plan(jobs, self._limits.rows)
        try:
            outcomes = self._run(plan)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            traceback.clear_frames(error.__traceback__)
            can_retry = self._limits.shrink(len(plan.tokens), tree.size)
            self.clear()
            return [] if can_retry else [(jobs[0], error)]
        if outcomes:  # prefilling what was lost is no progress
            self._limits.note_success()
        return outcomes

    @torch.inference_mode()
    def _run(self, plan: Plan) -> list[Outcome]:
        logits = self._batched.logits(plan, self._scheduler)
        return select({job: plan.guesses.get(job, []) for job in plan.logit_rows}, logits)


class Limits:
    """The sizes of a pass and of the cache, which shrink for a while when memory runs out."""

    def __init__(self, slots: int) -> None:
        self._budget = slots
        self._restore()

    def shrink(self, rows: int, slots: int) -> bool:
        """Halves the sizes that did not fit. Returns False if they cannot be made smaller."""
        if self.rows == 1:
            self._restore()
            return False
        self.rows = min(self.rows // 2, max(rows // 2, _FIRST_RETRY_ROWS))
        self.slots = min(self.slots, slots) // 2
        self._calm_steps = 0
        return True

    def note_success(self) -> None:
        self._calm_steps += 1
        if self._calm_steps == _STEPS_TO_RECOVER:
            self._restore()

    def _restore(self) -> None:
        self.rows, self.slots, self._calm_steps = MAX_ROWS, self._budget, 0
