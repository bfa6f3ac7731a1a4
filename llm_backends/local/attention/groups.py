"""Splits a pass into attention calls, each over the union of its paths' slots.

One call for everything would cost rows times all tokens in use. One call per path would read a
shared prompt once per path.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.scheduler import Chunk

# Reading a key from the cache costs about as much as attending to it from this many rows.
READ_COST = 8

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Reach:
    """How far back a row sees: `size` tokens, or to the start of its chunk of that size."""

    size: int
    is_chunked: bool = False

    def start(self, position: Any) -> Any:
        """Returns the first position seen, perhaps below 0. It takes a number or a tensor."""
        return position - (position % self.size if self.is_chunked else self.size - 1)


class Group:
    """The chunks of one attention call. Add them in the order of their paths."""

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.key_count = 0
        self._slots: list[Indices] = []
        self._members: list[tuple[int, Indices]] = []  # row count, the path's key columns

    def add(self, rows: range, path: Indices, shared: int) -> None:
        own = np.arange(self.key_count, self.key_count + len(path) - shared)
        columns = np.concatenate([self._members[-1][1][:shared], own]) if shared else own
        self._members.append((len(rows), columns))
        self._slots.append(path[shared:])
        self.rows += rows
        self.key_count += len(own)

    @property
    def cost(self) -> int:
        return self.key_count * (READ_COST + len(self.rows))

    def slots(self) -> Indices:
        return np.concatenate(self._slots)

    def positions(self) -> Indices:
        """Returns where in its sequence each of `slots()` stands."""
        ends = (len(columns) for _, columns in self._members)
        owned = zip(ends, self._slots, strict=True)
        return np.concatenate([np.arange(end - len(own), end) for end, own in owned])

    def visible(self, reach: Reach | None) -> NDArray[np.bool_]:
        """Builds the [rows, keys] mask: a row sees itself and its ancestors, within `reach`."""
        mask = np.zeros((len(self.rows), self.key_count), dtype=bool)
        row = 0
        for row_count, columns in self._members:
            for end in range(len(columns) - row_count + 1, len(columns) + 1):
                mask[row, columns[max(0, reach.start(end - 1)) if reach else 0 : end]] = True
                row += 1
        return mask


def group_chunks(chunks: Sequence[Chunk], call_cost: int) -> list[Group]:
    """Joins neighbours while that is cheaper than another call. Costs are in row-key pairs."""
    groups: list[Group] = []
    previous = np.empty(0, dtype=np.int64)
    for chunk in sorted(chunks, key=lambda chunk: chunk.path):
        path = np.array(chunk.path, dtype=np.int64)
        shared = shared_length(previous, path)
        if not groups or _waste(groups[-1], chunk, shared) > call_cost:
            groups.append(Group())
            shared = 0
        groups[-1].add(chunk.rows, path, shared)
        previous = path
    return groups


def _waste(group: Group, chunk: Chunk, shared: int) -> int:
    """Counts the masked pairs that joining the group adds, less the reads that it saves."""
    return (
        len(group.rows) * (len(chunk.path) - shared)
        + len(chunk.rows) * (group.key_count - shared)
        - READ_COST * shared
    )


def shared_length(a: Indices, b: Indices) -> int:
    # Paths that have parted never meet again, so all equal slots belong to the common prefix.
    length = min(len(a), len(b))
    return int(np.count_nonzero(a[:length] == b[:length]))
