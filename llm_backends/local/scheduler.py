"""Decides, in plain integers, what the next forward pass computes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .job import Job
from .prefix_tree import PrefixTree

# Long prompts are prefilled in pieces, which bounds activations and the wait for a cancellation.
MAX_ROWS = 512
MAX_JOBS = 128


@dataclass(frozen=True)
class Chunk:
    """The last `len(rows)` tokens of `path`, computed in those rows of the pass."""

    path: list[int]
    rows: range


@dataclass
class Plan:
    """A pass has one row per token. All jobs' rows are packed into a single sequence."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    row_of_slot: dict[int, int] = field(default_factory=dict)
    chunks: list[Chunk] = field(default_factory=list)
    logit_rows: dict[Job, int] = field(default_factory=dict)


class Scheduler:
    def __init__(self, capacity: int) -> None:
        self.tree = PrefixTree(capacity)
        self._paths: dict[Job, list[int]] = {}

    def plan(self, jobs: Sequence[Job]) -> Plan:
        """Serves jobs oldest first, and marks the planned tokens as cached."""
        plan = Plan()
        for job in jobs[:MAX_JOBS]:
            if len(plan.tokens) >= MAX_ROWS or not (job in self._paths or self._admit(job)):
                break
            self._add_rows(job, plan)
        return plan

    def release(self, job: Job) -> None:
        self.tree.release(self._paths.pop(job, []))

    def _admit(self, job: Job) -> bool:
        """Reserves room for the job at its longest, so that none is ever preempted."""
        path = self._paths[job] = []
        self.tree.extend_cached(path, job.tokens)
        reserved = sum(other.max_length - len(held) for other, held in self._paths.items())
        # A job larger than the whole budget runs alone.
        if len(self._paths) == 1 or self.tree.held + reserved <= self.tree.capacity:
            return True
        self.release(job)
        return False

    def _add_rows(self, job: Job, plan: Plan) -> None:
        path, first_row = self._paths[job], len(plan.tokens)
        self.tree.extend_cached(path, job.tokens)
        start = len(path)
        for token in job.tokens[start : start + MAX_ROWS - first_row]:
            self.tree.extend_new(path, token)
        if start == len(job.tokens) and path[-1] not in plan.row_of_slot:
            start -= 1  # logits are not cached, so the last token runs again
        for position in range(start, len(path)):
            plan.row_of_slot[path[position]] = len(plan.tokens)
            plan.tokens.append(job.tokens[position])
            plan.positions.append(position)
        if start < len(path):
            plan.chunks.append(Chunk(path, range(first_row, len(plan.tokens))))
        if len(path) == len(job.tokens):
            plan.logit_rows[job] = plan.row_of_slot[path[-1]]
