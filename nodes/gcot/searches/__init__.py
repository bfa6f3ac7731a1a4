"""GCoT's searches. `prepare` chooses one, and the other nodes only call it."""

from ..strategies import GCoTRun
from .base import Search
from .beam import Beam
from .branching import Branching
from .constrained import Constrained
from .in_code import InCode
from .sampling import Sampling
from .single import Single
from .tool_calls import Calling

SEARCHES: list[type[Search]] = [
    Calling,
    Constrained,
    InCode,
    Single,
    Beam,
    Sampling,
    Branching,
]
"""A run takes the first that suits it. The last suits every run."""


def search_named(name: str) -> type[Search]:
    # Outputs and checkpoints before format 9 may name "pruning", which dropped unlikely paths.
    return {"pruning": Branching, **{search.name: search for search in SEARCHES}}[name]


def search_of(run: GCoTRun) -> Search:
    """Returns the search that the task names, or else the first that suits the run."""
    if name := run.task.get("algorithm"):
        return search_named(name)(run)
    return next(one for one in (kind(run) for kind in SEARCHES) if one.suits())
