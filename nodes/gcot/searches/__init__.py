"""GCoT's searches: the paper's, whose steps are in the nodes, and those that depart from it."""

from ..strategies import GCoTRun
from .base import SampledSearch, Search, SinglePath
from .beam import BeamSearch
from .code import CodeSearch
from .constrained import ConstrainedSearch
from .executing import ExecutingSearch
from .parts import SearchInParts
from .tool_calls import ToolCallSearch

SEARCHES: list[type[Search]] = [
    SearchInParts,
    ToolCallSearch,
    ConstrainedSearch,
    ExecutingSearch,
    CodeSearch,
    SinglePath,
    BeamSearch,
    SampledSearch,
    Search,
]
"""A run takes the first that suits it. The last suits every run."""


def search_of(run: GCoTRun) -> Search:
    """Returns the search that the task names, or else the first that suits the run."""
    name, searches = run.task.get("algorithm"), (kind(run) for kind in SEARCHES)
    return next(one for one in searches if (one.name == name if name else one.suits()))
