"""The index of the KV cache: a tree of token prefixes, with one slot for each token."""

from collections import OrderedDict
from collections.abc import Sequence

_ROOT = -1


class PrefixTree:
    """Gives each token of each prefix one cache slot. A path lists a sequence's slots.

    Slots that no path holds stay cached until their room is needed, least recently used first.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._children: dict[tuple[int, int], int] = {}  # (parent slot, token) -> slot
        self._edges: list[tuple[int, int]] = []  # the reverse
        self._holders: list[int] = []
        self._unheld = OrderedDict[int, None]()

    @property
    def size(self) -> int:
        return len(self._edges)

    @property
    def held(self) -> int:
        return self.size - len(self._unheld)

    def extend_cached(self, path: list[int], tokens: Sequence[int]) -> None:
        """Extends `path` in place over as many more of `tokens` as are cached."""
        while len(path) < len(tokens):
            slot = self._children.get(_edge(path, tokens[len(path)]))
            if slot is None:
                return
            self._holders[slot] += 1
            self._unheld.pop(slot, None)
            path.append(slot)

    def extend_new(self, path: list[int], token: int) -> None:
        """Gives `token` a slot at the end of `path`; past the capacity only if all are held."""
        edge = _edge(path, token)
        if self.size >= self.capacity and self._unheld:
            slot, _ = self._unheld.popitem(last=False)
            del self._children[self._edges[slot]]
            self._edges[slot], self._holders[slot] = edge, 1
        else:
            slot = self.size
            self._edges.append(edge)
            self._holders.append(1)
        self._children[edge] = slot
        path.append(slot)

    def release(self, path: Sequence[int]) -> None:
        # Deepest first, so that a slot is never reused while it still has children.
        for slot in reversed(path):
            self._holders[slot] -= 1
            if not self._holders[slot]:
                self._unheld[slot] = None


def _edge(path: Sequence[int], token: int) -> tuple[int, int]:
    return (path[-1] if path else _ROOT, token)
