"""GCoT's searches. `prepare` chooses one, and the other nodes only call it."""

from collections.abc import Collection, Mapping
from typing import Any

from ...answers.formats import format_of
from ...runtime.arguments import stages_given
from ...runtime.state import Prepared
from ..settings import GCoTSettings
from ..strategies import GCoTRun, Strategies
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


def search_for(
    record: Mapping[str, Any], settings: GCoTSettings, given: Collection[str]
) -> type[Search]:
    """Returns the search that a task or an output names, or else the first that suits it."""
    if name := record.get("algorithm"):
        return {search.name: search for search in SEARCHES}[name]
    return next(search for search in SEARCHES if search.suits(settings, format_of(record), given))


def search_of(state: Prepared, run: GCoTRun, strategies: Strategies) -> Search:
    task = state["task"]
    return search_for(task, run.settings, stages_given(strategies))(run, task, strategies)
