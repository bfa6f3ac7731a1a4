"""GCoT's searches. `prepare` chooses one, and the other nodes only call it."""

from ..strategies import GCoTRun
from .base import Search
from .beam import Beam
from .branching import Branching
from .calling import Calling
from .constrained import Constrained
from .pruning import Pruning
from .sampling import Sampling
from .single import Single

SEARCHES: list[type[Search]] = [Calling, Constrained, Single, Beam, Pruning, Sampling, Branching]
"""A run takes the first that suits it."""


def search_named(name: str) -> type[Search]:
    return {search.name: search for search in SEARCHES}[name]


def search_of(run: GCoTRun) -> Search:
    """Returns the search that the task names, or else the first that suits it."""
    if "algorithm" in run.task:
        return search_named(run.task["algorithm"])(run)
    return next(one for one in (kind(run) for kind in SEARCHES) if one.suits())
