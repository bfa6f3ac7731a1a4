"""GCoT's searches. `prepare` chooses one, and the other nodes only call it."""

from collections.abc import Mapping
from typing import Any

from ..strategies import GCoTRun
from .base import Search
from .beam import Beam
from .branching import Branching
from .calling import Calling
from .constrained import Constrained
from .in_code import InCode
from .pruning import Pruning
from .sampling import Sampling
from .single import Single

SEARCHES: list[type[Search]] = [
    Calling,
    Constrained,
    InCode,
    Single,
    Beam,
    Pruning,
    Sampling,
    Branching,
]
"""A run takes the first that suits it. The last suits every run."""


def search_named(name: str) -> type[Search]:
    return {search.name: search for search in SEARCHES}[name]


def search_of(state: Mapping[str, Any], run: GCoTRun) -> Search:
    """Returns the search that the task names, or else the first that suits the run."""
    # Before checkpoint format 6, only `pause_at` told of a search.
    if name := run.task.get("algorithm") or (state.get("pause_at") and Pruning.name):
        return search_named(name)(run)
    return next(one for one in (kind(run) for kind in SEARCHES) if one.suits())
