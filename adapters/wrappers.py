"""A graph as a node of a parent with any state, or as an agent's tool."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.pregel import Pregel
from pydantic import BaseModel, Field

Graph = Pregel[Any, Any, Any, Any]
_DESCRIPTION = (
    "Think hard about one difficult question. Returns an answer and a confidence from 0 to 1."
)


def check_graph(graph: object) -> None:
    if not isinstance(graph, Pregel):
        raise TypeError(
            f"graph must be a compiled graph, such as create_gcot(backend), not {graph!r}."
        )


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


class _Arguments(BaseModel):
    # An agent hands a validation error back to its model, which can then try again.
    question: str = Field(pattern=r"\S", description="The question, with every fact that it needs.")


def as_tool(graph: Graph, *, name: str = "think_hard", description: str = _DESCRIPTION) -> BaseTool:
    """Makes a LangChain tool that puts a question to `graph`.

    The tool's message gives the answer, its confidence and any probability. Its `artifact` is the
    whole result.
    """
    check_graph(graph)

    def invoke(question: str) -> tuple[str, dict[str, Any]]:
        return _report(graph.invoke({"question": question}))

    async def ainvoke(question: str) -> tuple[str, dict[str, Any]]:
        return _report(await graph.ainvoke({"question": question}))

    return StructuredTool(
        name=name,
        description=description,
        args_schema=_Arguments,
        func=invoke,
        coroutine=ainvoke,
        response_format="content_and_artifact",
    )


def _report(result: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    text = f"Answer: {result['answer']}"
    if "confidence" in result:  # the user's own last node may give none
        text += f"\nConfidence: {result['confidence']:.2f}"
    if (probability := result.get("probability")) is not None:
        text += f"\nProbability that it is right: {probability:.2f}"
    if result.get("abstained"):
        text += "\nThat is too low, so do not rely on this answer."
    return text, result
