"""Shows results as people read them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..graphs import ReasoningGraph
from .page import Page, show

if TYPE_CHECKING:
    from .explorer import Explorer

__all__ = ["Page", "explore", "show"]


def explore(graph: ReasoningGraph[Any], result: Mapping[str, Any]) -> "Explorer":
    """Returns a notebook widget that forks `result` at any token, and keeps it as `.result`."""
    if not isinstance(graph, ReasoningGraph):
        raise TypeError(f"explore takes a graph and then its result, not {type(graph).__name__}.")
    try:
        from .explorer import Explorer
    except ModuleNotFoundError as error:
        raise ImportError("explore needs its extra: pip install 'backtrail[explore]'") from error
    return Explorer(graph, result)
