"""A graph as a node of a parent with any state."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda

from .checks import Graph, check_graph


def as_node(
    graph: Graph, *, input_key: str = "question", output_key: str = "result"
) -> Runnable[Any, dict[str, Any]]:
    """Makes a node that gives `graph` the state's `input_key`, and writes to `output_key`."""
    check_graph(graph)

    def invoke(state: object) -> dict[str, Any]:
        return {output_key: graph.invoke(_read(state, input_key))}

    async def ainvoke(state: object) -> dict[str, Any]:
        return {output_key: await graph.ainvoke(_read(state, input_key))}

    return RunnableLambda(invoke, ainvoke, name=graph.name)


def _read(state: object, key: str) -> dict[str, object]:
    value = state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)
    if value is None:
        raise ValueError(f"The state has no {key!r}. Name the question's key with input_key=.")
    return {"messages": list(value)} if isinstance(value, list | tuple) else {"question": value}
