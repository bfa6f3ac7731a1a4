"""Decides, in plain integers, what the next forward pass computes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from .job import Job
from .prefix_tree import PrefixTree
from .snapshots import Snapshots, Wave

# Long prompts are prefilled in pieces, which bounds activations and the wait for a cancellation.
MAX_ROWS = 512
MAX_JOBS = 128
# Before the last token of a longer prompt, a snapshot is kept for its other requests.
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
    """Tokens that may follow a job's."""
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
        self._paths: dict[Job, list[int]] = {}
        self._long_jobs = set[Job]()

    def plan(self, jobs: Sequence[Job], max_rows: int = MAX_ROWS) -> Plan:
        """Serves jobs oldest first, and marks the planned tokens as cached."""
        plan, guessed_slots = Plan(), list[list[int]]()
        for job in jobs[:MAX_JOBS]:
            if len(job.tokens) > self._short_length and job not in self._long_jobs:
                self._start_long(job)
            if len(plan.tokens) >= max_rows or not (job in self._paths or self._admit(job)):
                break
            self._add_rows(job, plan, max_rows)
            room = max_rows - len(plan.tokens)
            if job not in self._long_jobs:
                room = min(room, self._short_length - len(job.tokens))
            if job in plan.logit_rows and (
                guess := job.guess(room, self._cheap_rows // len(jobs) - 1)
            ):
                guessed_slots.append(self._add_guess(job, plan, guess))
            plan.is_long += [job in self._long_jobs] * (len(plan.tokens) - len(plan.is_long))
        # They stay cached, so the next plan finds those that were right.
        for slots in guessed_slots:
            self.tree.release(slots)
        if self.snapshots:
            plan.waves = self.snapshots.plan(plan.row_of_slot, plan.parents, _stops(plan))
        return plan

    def release(self, job: Job) -> None:
        path = self._paths.pop(job, [])
        self._long_jobs.discard(job)
        self.tree.release(path)
        if self.snapshots and path:
            self.snapshots.keep(path[-1])

    def _start_long(self, job: Job) -> None:
        self._long_jobs.add(job)
        if job in self._paths:
            self.tree.release(self._paths[job])
            self._paths[job] = []

    def _keys(self, job: Job, tokens: list[int]) -> list[int]:
        """Returns a job's keys in the prefix tree. Under LongRoPE, a long text's first differs."""
        return [~tokens[0], *tokens[1:]] if job in self._long_jobs else tokens

    def _admit(self, job: Job) -> bool:
        """Reserves room for the job at its longest, so that none is ever preempted."""
        path = self._paths[job] = []
        self.tree.extend_cached(path, self._keys(job, job.tokens))
        reserved = sum(other.max_length - len(held) for other, held in self._paths.items())
        fits = self.tree.held + reserved <= self.tree.capacity
        if self.snapshots:  # each job reads one and writes one, and a third of them are lasting
            fits = fits and 3 * len(self._paths) <= self.snapshots.capacity
        # A job larger than the whole budget runs alone.
        if fits or len(self._paths) == 1:
            return True
        self.tree.release(self._paths.pop(job))
        return False

    def _add_rows(self, job: Job, plan: Plan, max_rows: int) -> None:
        path, first_row, keys = self._paths[job], len(plan.tokens), self._keys(job, job.tokens)
        self.tree.extend_cached(path, keys)
        start = len(path)
        if start == len(keys) and path[-1] not in plan.row_of_slot:
            start -= 1  # logits are not cached, so the last token runs again
        if self.snapshots:
            while start and not (
                path[start - 1] in plan.row_of_slot or path[start - 1] in self.snapshots
            ):
                start -= 1
        end = min(len(keys), start + max_rows - first_row)
        for key in keys[len(path) : end]:
            self.tree.extend_new(path, key)
        for position in range(start, end):
            plan.add_row(path, job.tokens[position], position)
        if start < end:
            plan.chunks.append(Chunk(path[:end], range(first_row, len(plan.tokens))))
        if end == len(keys):
            plan.logit_rows[job] = [plan.row_of_slot[path[-1]]]

    def _add_guess(self, job: Job, plan: Plan, guess: list[int]) -> list[int]:
        """Adds the rows that no other job computes in this pass, and returns the slots held."""
        length, tokens, path = len(job.tokens), job.tokens + guess, list(self._paths[job])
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
