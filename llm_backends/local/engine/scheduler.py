"""Plans which tokens the next forward pass computes, and their KV cache slots."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from .job import Job
from .prefix_tree import PrefixTree
from .snapshots import Snapshots, Wave
from .turns import has_extra_turn, is_newcomer, turn_end

# Long prompts are prefilled in pieces, which bounds activations and the wait for a cancellation.
MAX_ROWS = 512
# The jobs in one pass. As many again may join it while they are in their first turns.
MAX_JOBS = 128
# A longer prompt gets a snapshot before its last token, for other requests to start from.
_CHEAP_TO_REPEAT = 16


@dataclass(frozen=True)
class Chunk:
    """The last `len(rows)` tokens of `path`, computed in those rows of the pass."""

    path: list[int]
    rows: range


@dataclass
class Plan:
    """What one forward pass computes: a row for each token, packed into a single sequence."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    row_of_slot: dict[int, int] = field(default_factory=dict)
    chunks: list[Chunk] = field(default_factory=list)
    logit_rows: dict[Job, list[int]] = field(default_factory=dict)
    """The row of a job's last token, and then those of its guesses."""
    guesses: dict[Job, list[int]] = field(default_factory=dict)
    """Each job's draft tokens, which this pass verifies."""
    parents: dict[int, int | None] = field(default_factory=dict)
    """The slot before each one that is computed."""
    waves: list[Wave] = field(default_factory=list)
    """The order in which recurrent layers take the rows."""
    is_long: list[bool] = field(default_factory=list)
    """Whether each row's text is past the scheduler's `short_length`."""

    def add_row(self, path: list[int], token: int, position: int) -> None:
        self.row_of_slot[path[position]] = len(self.tokens)
        self.parents[path[position]] = path[position - 1] if position else None
        self.tokens.append(token)
        self.positions.append(position)

    def wanted_rows(self) -> list[int]:
        # A pass that only prefills has no use for logits, but the model must return one row.
        return [row for rows in self.logit_rows.values() for row in rows] or [0]


@dataclass
class _Allocation:
    """What a job holds in the cache. It keeps that while it waits, unless it is evicted."""

    path: list[int] = field(default_factory=list)
    last_slot: int | None = None
    """The last slot computed for it, which a recurrent state goes on from."""
    is_decoding: bool = False


class Scheduler:
    """Plans each pass, and fills one of fewer than `cheap_rows` rows with guessed tokens.

    A recurrent model has `snapshots`. Texts longer than `short_length` share no slot with shorter
    ones, since LongRoPE gives them other keys.
    """

    def __init__(
        self,
        capacity: int,
        cheap_rows: int = 0,
        snapshots: Snapshots | None = None,
        short_length: int | None = None,
    ) -> None:
        self.tree = PrefixTree(capacity)
        self.snapshots = snapshots
        self._cheap_rows = cheap_rows
        self._short_length = short_length or sys.maxsize
        self._allocations: dict[Job, _Allocation] = {}
        self._long_jobs = set[Job]()
        self._evicted = set[Job]()

    @property
    def has_needless_excess(self) -> bool:
        """Tells whether the cache has grown past its capacity for a job that no longer needs it."""
        is_awaited = any(len(job.tokens) > self.tree.capacity for job in self._evicted)
        return self.tree.size > self.tree.capacity and not (self.tree.held or is_awaited)

    def plan(self, line: Sequence[Job], max_rows: int = MAX_ROWS) -> Plan:
        """Serves the jobs at the front of `line`, and marks the planned tokens as cached."""
        plan, guessed_slots = Plan(), list[list[int]]()
        most = MAX_JOBS + min(MAX_JOBS, sum(map(is_newcomer, line)))
        jobs, spare_slots = self._admit(line, min(most, max_rows))
        # Those that need only a row go first, so that no prompt holds them up.
        jobs.sort(key=lambda job: not self._allocations[job].is_decoding)
        for job in jobs:
            if not (room := max_rows - len(plan.tokens)):
                break
            shares_rows = has_extra_turn(job) and job is not jobs[-1]
            self._add_rows(job, plan, (room + 1) // 2 if shares_rows else room)
            reserved = turn_end(job) - len(job.tokens) - 1
            room = min(max_rows - len(plan.tokens), reserved + spare_slots // len(jobs))
            if job not in self._long_jobs:
                room = min(room, self._short_length - len(job.tokens))
            if job in plan.logit_rows and (
                guess := job.guess(room, self._cheap_rows // len(line) - 1)
            ):
                guessed_slots.append(self._add_guess(job, plan, guess))
            plan.is_long += [job in self._long_jobs] * (len(plan.tokens) - len(plan.is_long))
        # They stay cached, so the next plan finds those that were right.
        for slots in guessed_slots:
            self.tree.release(slots)
        if self.snapshots:
            awaited = {allocation.last_slot for allocation in self._allocations.values()}
            plan.waves = self.snapshots.plan(plan.row_of_slot, plan.parents, _stops(plan), awaited)
        return plan

    def release(self, job: Job) -> None:
        self._free(job)
        self._long_jobs.discard(job)
        self._evicted.discard(job)

    def _free(self, job: Job) -> None:
        """Releases a job's slots. They stay cached until reused, the last ones first."""
        allocation = self._allocations.pop(job, _Allocation())
        self.tree.release(allocation.path)
        if self.snapshots and allocation.path:
            self.snapshots.keep(allocation.path[-1])

    def _admit(self, line: Sequence[Job], most: int) -> tuple[list[Job], int]:
        """Returns the first jobs that have room to finish their turns, and the slots left over."""
        if self.snapshots:  # a job reads one and writes one; a third is for waiting jobs
            most = min(most, max(1, self.snapshots.capacity // 3))
        admitted, reserved = list[Job](), 0
        for job in line[:most]:
            if len(job.tokens) > self._short_length and job not in self._long_jobs:
                self._free(job)
                self._long_jobs.add(job)
            if is_new := job not in self._allocations:
                self._allocations[job] = _Allocation()
                self.tree.extend_cached(self._allocations[job].path, self._keys(job, job.tokens))
            needed = turn_end(job) - len(self._allocations[job].path)
            if not self._fits(reserved + needed):
                self._evict(line, len(admitted) + 1, reserved + needed)
            # A job larger than the whole budget runs alone.
            if admitted and not self._fits(reserved + needed):
                if is_new:
                    self._free(job)
                break
            admitted.append(job)
            reserved += needed
        return admitted, max(0, self.tree.capacity - self.tree.held - reserved)

    def _fits(self, new_slots: int) -> bool:
        if self.snapshots and len(self._allocations) > 2 * (self.snapshots.capacity // 3):
            return False
        return self.tree.held + new_slots <= self.tree.capacity

    def _evict(self, line: Sequence[Job], spared: int, new_slots: int) -> None:
        """Evicts the last jobs in `line` until there is room, but not the first `spared`."""
        absent = self._allocations.keys() - set(line)  # left out while a failure is bisected
        for job in [*absent, *reversed(line[spared:])]:
            if job in self._allocations and not self._fits(new_slots):
                self._free(job)
                self._evicted.add(job)

    def _keys(self, job: Job, tokens: list[int]) -> list[int]:
        """Returns a job's keys in the prefix tree. Under LongRoPE, a long text's first differs."""
        return [~tokens[0], *tokens[1:]] if job in self._long_jobs else tokens

    def _add_rows(self, job: Job, plan: Plan, room: int) -> None:
        allocation, keys = self._allocations[job], self._keys(job, job.tokens)
        path, first_row = allocation.path, len(plan.tokens)
        self.tree.extend_cached(path, keys)
        start = len(path)
        if start == len(keys) and path[-1] not in plan.row_of_slot:
            start -= 1  # logits are not cached, so the last token runs again
        if self.snapshots:
            while start and not (
                path[start - 1] in plan.row_of_slot or path[start - 1] in self.snapshots
            ):
                start -= 1
        end = min(len(keys), start + room)
        for key in keys[len(path) : end]:
            self.tree.extend_new(path, key)
        for position in range(start, end):
            plan.add_row(path, job.tokens[position], position)
        if start < end:
            plan.chunks.append(Chunk(path[:end], range(first_row, len(plan.tokens))))
        allocation.last_slot, allocation.is_decoding = path[end - 1], end == len(keys)
        if allocation.is_decoding:
            plan.logit_rows[job] = [plan.row_of_slot[path[-1]]]

    def _add_guess(self, job: Job, plan: Plan, guess: list[int]) -> list[int]:
        """Adds the rows that no other job computes in this pass, and returns the slots held."""
        length, tokens = len(job.tokens), job.tokens + guess
        path = list(self._allocations[job].path)
        self.tree.extend_cached(path, self._keys(job, tokens))
        for token in tokens[len(path) :]:
            self.tree.extend_new(path, token)
        places = range(length, len(path))
        for is_planned, run in groupby(places, lambda place: path[place] in plan.row_of_slot):
            if not is_planned:
                positions, first_row = list(run), len(plan.tokens)
                if plan.chunks[-1].path[-1] == path[positions[0] - 1]:
                    first_row = plan.chunks.pop().rows.start
                for position in positions:
                    plan.add_row(path, tokens[position], position)
                rows = range(first_row, len(plan.tokens))
                plan.chunks.append(Chunk(path[: positions[-1] + 1], rows))
        plan.guesses[job] = guess
        plan.logit_rows[job] += [plan.row_of_slot[slot] for slot in path[length:]]
        return path[length:]


def _stops(plan: Plan) -> set[int]:
    """Lists the slots after which a recurrent state will be needed again."""
    slots = list(plan.row_of_slot)
    prompts = [chunk for chunk in plan.chunks if len(chunk.rows) > _CHEAP_TO_REPEAT]
    return {slots[rows[-1]] for rows in plan.logit_rows.values()} | {c.path[-2] for c in prompts}
