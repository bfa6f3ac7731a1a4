"""A graph as an agent's tool."""

from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from pydantic import BaseModel, Field

from .checks import Graph, check_graph

_DESCRIPTION = (
    "Think hard about one difficult question. Returns an answer and a confidence from 0 to 1."
)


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
    text = f"Answer: {result['answer']}\nConfidence: {result['confidence']:.2f}"
    if (probability := result.get("probability")) is not None:
        text += f"\nProbability that it is right: {probability:.2f}"
    if result.get("abstained"):
        text += "\nThat is too low, so do not rely on this answer."
    return text, result
