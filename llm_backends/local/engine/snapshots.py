"""Records after which tokens a recurrent model's state is kept, and plans the next states.

Such a state cannot be cropped, so a sequence goes on from its last snapshot and repeats the rest.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

# A fork starts this many tokens, or fewer, behind the path that it leaves.
_RECENT_PER_JOB = 6


@dataclass
class Wave:
    """Runs of rows that have equal length and whose starting states are ready."""

    rows: list[list[int]] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    """Where each run's state is. It is empty if they all begin their sequences."""
    targets: list[int] = field(default_factory=list)


class Snapshots:
    """Records where in the pools the recurrent state after a slot's token is kept.

    Snapshots at the ends of prompts and replies are evicted after those of single steps.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self._recent, self._lasting = OrderedDict[int, int](), OrderedDict[int, int]()
        self._free: list[int] = []

    def __contains__(self, slot: int) -> bool:
        return slot in self._recent or slot in self._lasting

    def keep(self, slot: int) -> None:
        if slot in self._recent:
            self._lasting[slot] = self._recent.pop(slot)

    def plan(
        self,
        rows: Mapping[int, int],
        parents: Mapping[int, int | None],
        stops: Collection[int],
        awaited: Collection[int | None],
    ) -> list[Wave]:
        """Orders the slots in `rows`, and takes a snapshot at every fork, end and stop.

        The snapshots after the slots in `awaited` are kept, for jobs that are not in this pass.
        """
        for slot in rows:  # it is computed again, or now holds another token
            for kept in (self._recent, self._lasting):
                if slot in kept:
                    self._free.append(kept.pop(slot))
        runs = list(_runs(rows, parents, stops))
        sources = {parents[run[0]] for _, run in runs}
        self._make_room(len(runs), sources.union(awaited))
        waves = defaultdict[tuple[int, int, bool], Wave](Wave)
        for depth, run in runs:
            parent = parents[run[0]]
            wave = waves[depth, len(run), parent is None]
            wave.rows.append([rows[slot] for slot in run])
            if parent is not None:
                wave.sources.append(self._use(parent))
            if not self._free:
                self._free.append(self.size)
                self.size += 1
            wave.targets.append(self._free.pop())
            (self._lasting if len(run) > 1 else self._recent)[run[-1]] = wave.targets[-1]
        return [waves[key] for key in sorted(waves)]

    def _use(self, slot: int) -> int:
        if slot in self._lasting:
            self._lasting.move_to_end(slot)
            return self._lasting[slot]
        return self._recent[slot]

    def _make_room(self, count: int, sources: Collection[int | None]) -> None:
        self._trim(self._lasting, self.capacity // 3, sources)
        room = self.capacity - len(self._lasting) - count
        self._trim(self._recent, min(room, _RECENT_PER_JOB * (count + 2)), sources)
        self._trim(self._lasting, self.capacity - len(self._recent) - count, sources)

    def _trim(self, kept: dict[int, int], limit: int, sources: Collection[int | None]) -> None:
        spare = [slot for slot in kept if slot not in sources]
        self._free += map(kept.pop, spare[: max(0, len(kept) - limit)])


def _runs(
    slots: Collection[int], parents: Mapping[int, int | None], stops: Collection[int]
) -> Iterator[tuple[int, list[int]]]:
    """Cuts a forest into unbranched runs, and yields each with its depth, parents first."""
    children = defaultdict[int | None, list[int]](list)
    for slot in slots:
        children[parents[slot]].append(slot)
    starts = [(0, slot) for slot in slots if parents[slot] not in slots]
    for depth, slot in starts:
        run = [slot]
        while len(children[run[-1]]) == 1 and run[-1] not in stops:
            run += children[run[-1]]
        starts += [(depth + 1, child) for child in children[run[-1]]]
        yield depth, run
