"""Answers with a small model, and hands a doubtful turn to a larger one or to a person.

python examples/escalate.py "What is 17 times 6?" [--larger MODEL]
"""

import argparse

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from backtrail.adapters import ChatReasoner
from backtrail.graphs import create_gcot
from backtrail.llm_backends import Backend, TransformersBackend


def ask(small: Backend, question: str, larger: Backend | None, least: float) -> AIMessage:
    other = ChatReasoner(graph=create_gcot(larger)) if larger else "interrupt"
    model = ChatReasoner(graph=create_gcot(small), min_probability=least, escalate_to=other)  # type: ignore[call-arg]
    agent = create_agent(model, checkpointer=InMemorySaver())
    thread: RunnableConfig = {"configurable": {"thread_id": "1"}}
    state = agent.invoke({"messages": [{"role": "user", "content": question}]}, thread)
    while paused := state.get("__interrupt__"):
        draft = paused[0].value
        typed = input(f"Unsure of {draft['reply']!r}. Press Enter to accept it, or answer: ")
        state = agent.invoke(Command(resume=typed or True), thread)
    return state["messages"][-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Hands over what a small model is unsure of.")
    parser.add_argument("question")
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--larger", metavar="MODEL", help="Ask this model, and not a person.")
    parser.add_argument("--min-probability", type=float, default=0.7)
    given = parser.parse_args()
    larger = TransformersBackend(given.larger) if given.larger else None  # it loads when asked
    reply = ask(TransformersBackend(given.model), given.question, larger, given.min_probability)
    print(repr(reply.text), "(handed over)" * reply.response_metadata["escalated"])
