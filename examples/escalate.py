"""Answers with GCoT, and escalates to RecRoll when the vote is not clear."""

from typing import Any, Literal, TypedDict

from langgraph.graph import END, START, StateGraph

from backtrail.adapters import as_node
from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends import Backend, TransformersBackend


class State(TypedDict):
    question: str
    result: dict[str, Any]


def build(backend: Backend, min_confidence: float = 0.6) -> Any:
    def escalate_if_unsure(state: State) -> Literal["recroll", "__end__"]:
        return "recroll" if state["result"]["confidence"] < min_confidence else "__end__"

    gcot = create_gcot(backend, GCoTSettings(k=5, max_new_tokens=96))
    recroll = create_recroll(backend, RecRollSettings(max_rounds=4, criteria=("stable",)))
    agent = StateGraph(State)
    agent.add_node("gcot", as_node(gcot))
    agent.add_node("recroll", as_node(recroll))
    agent.add_edge(START, "gcot")
    agent.add_conditional_edges("gcot", escalate_if_unsure)
    agent.add_edge("recroll", END)
    return agent.compile()


if __name__ == "__main__":
    question = "I have 3 bags of 4 pears and eat 5 pears. How many are left?"
    result = build(TransformersBackend()).invoke({"question": question})["result"]
    print(f"{result['answer']!r}, from {'RecRoll' if 'rounds' in result else 'GCoT'}")
