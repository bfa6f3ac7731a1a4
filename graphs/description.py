"""Describes a graph by all that decides its results, for stored runs and response caches."""

from collections.abc import Mapping
from typing import Any

from ..llm_backends.common.identity import model_identity
from ..nodes.runtime.settings import recorded
from .fingerprint import fingerprint_of
from .methods import family_of
from .reasoning_graph import ReasoningGraph


def describe_method(graph: ReasoningGraph[Any], context: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the graph's name, model, settings under `context`, and the user's functions."""
    given = {name: value for name, value in graph._given.items() if value is not None}
    return {
        "graph": graph.name,
        "family": family_of(graph.settings),
        "model": model_identity(graph.backend),
        "settings": recorded(graph.settings_under(context)),
        "functions": {name: _describe(value) for name, value in given.items()},
        "sees_gold": any(getattr(value, "sees_gold", False) for value in given.values()),
    }


def _describe(value: object) -> Any:
    if isinstance(value, ReasoningGraph):
        return describe_method(value, {})
    if isinstance(value, list | tuple):
        return [_describe(one) for one in value]
    return value if isinstance(value, str) else fingerprint_of(value)
