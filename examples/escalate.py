"""Answers with a small model, and hands over the questions on which its selector abstains.

backtrail eval questions.csv --method gcot --out runs/mine
backtrail fit runs/mine --out selector.json
python examples/escalate.py selector.json "What is 17 times 6?" [--larger MODEL]
"""

import argparse
from collections.abc import Callable
from typing import Any, Literal, TypedDict

from langgraph.graph import END, START, StateGraph

from backtrail.adapters import as_node
from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends import Backend, TransformersBackend
from backtrail.nodes import Selector


class State(TypedDict):
    question: str
    result: dict[str, Any]
    answer: str


def build(
    backend: Backend, selector: Selector, expert: Callable[[str], str], precision: float = 0.7
) -> Any:
    """Builds an agent whose own answers are right at least `precision` of the time."""
    threshold = selector.threshold(precision)
    # If no threshold can promise that precision, every question is handed over.
    least = 1 if threshold is None else threshold
    settings = GCoTSettings(**selector.settings, min_probability=least)

    def route(state: State) -> Literal["accept", "hand_over"]:
        # There is no probability for a kind of answer that the selector was not fitted on.
        is_unsure = state["result"]["abstained"] or state["result"]["probability"] is None
        return "hand_over" if is_unsure else "accept"

    agent = StateGraph(State)
    agent.add_node("gcot", as_node(create_gcot(backend, settings, selector=selector)))
    agent.add_node("accept", lambda state: {"answer": state["result"]["answer"]})
    agent.add_node("hand_over", lambda state: {"answer": expert(state["question"])})
    agent.add_edge(START, "gcot").add_conditional_edges("gcot", route)
    agent.add_edge("accept", END).add_edge("hand_over", END)
    return agent.compile()


def a_person(question: str) -> str:
    return input(f"The model is unsure. {question} ")


def a_larger_model(name: str) -> Callable[[str], str]:
    graph = create_gcot(TransformersBackend(name))  # it loads when it is first asked
    return lambda question: graph.invoke({"question": question})["answer"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Hands over what a small model is unsure of.")
    parser.add_argument("selector", type=Selector.load, help="A file from `backtrail fit`.")
    parser.add_argument("question")
    parser.add_argument(
        "--model", default="ibm-granite/granite-4.0-350m", help="The selector's model."
    )
    parser.add_argument("--larger", metavar="MODEL", help="Ask this model, and not a person.")
    parser.add_argument("--precision", type=float, default=0.7)
    given = parser.parse_args()
    expert = a_larger_model(given.larger) if given.larger else a_person
    agent = build(TransformersBackend(given.model), given.selector, expert, given.precision)
    state = agent.invoke({"question": given.question})
    chance = state["result"]["probability"]
    print(repr(state["answer"]))
    print("The small model's chance was", "unknown." if chance is None else f"{chance:.0%}.")
