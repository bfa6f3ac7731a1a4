"""Works out which path each fork has left, and where."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..equations import kept_before_valley
from ..state import Path


def with_parents(paths: Sequence[Mapping[str, Any]]) -> list[Any]:
    """Adds `parent` and `fork_position` to paths that are in the order of their ranks."""
    firsts: dict[int, int] = {}
    marked = []
    for index, path in enumerate(paths):
        first = firsts.setdefault(path["ranks"][0], index)
        parent = None if first == index else first
        position = None if parent is None else kept_before_valley(path["valley"]) + 1
        marked.append({**path, "parent": parent, "fork_position": position})
    return marked


def name_parents_as_forks(paths: list[Path]) -> None:
    """Renames each forked greedy path as its own rank-1 fork, so that [5] becomes [5, 1]."""
    for parent in (path for path in paths if len(path["ranks"]) == 1):
        forks = [p for p in paths if p is not parent and p["ranks"][0] == parent["ranks"][0]]
        if forks:
            parent["ranks"] = parent["ranks"] + [1] * max(len(fork["ranks"]) - 1 for fork in forks)
            parent["valley"] = min(fork["valley"] or 0 for fork in forks)
