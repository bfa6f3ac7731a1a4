"""An agent that can think hard about a part of its task, and whose final answer GCoT works out.

Run it with a chat model that calls tools, named as for `init_chat_model`: agent.py PROVIDER:MODEL
"""

import sys
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel

from backtrail.adapters import ReasoningMiddleware, as_tool
from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends import Backend, TransformersBackend


def stock_of(item: str) -> int:
    """How many of an item the shop has."""
    return {"pears": 12, "plums": 30}.get(item, 0)


def build(model: BaseChatModel | str, backend: Backend) -> Any:
    think_hard = as_tool(create_recroll(backend, RecRollSettings(max_rounds=3)))
    final_answer = ReasoningMiddleware(create_gcot(backend, GCoTSettings(k=5, max_new_tokens=96)))
    return create_agent(model, [stock_of, think_hard], middleware=[final_answer])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    agent = build(sys.argv[1], TransformersBackend())
    state = agent.invoke({"messages": "How many pears are left if the shop sells 5?"})
    print(repr(state["messages"][-1].text))
