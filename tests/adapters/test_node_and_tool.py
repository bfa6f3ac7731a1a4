import operator
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from pydantic import ValidationError
from typing_extensions import TypedDict

from backtrail.adapters import ChatReasoner, ReasoningMiddleware, as_node, as_tool
from backtrail.graphs import GCoTSettings, ReasoningGraph, create_gcot
from backtrail.nodes import GCoTState, ReasoningInput
from support.scripts import Recording, both_ways, thread

QUESTION = {"question": "Who?"}


class Parent(TypedDict, total=False):
    task: str | list
    wide: dict
    deep: dict
    answered: Annotated[list, operator.add]
    history: Annotated[list, operator.add]


def side_by_side(gcot, recroll, **options):
    parent = StateGraph(Parent)
    for key, graph in {"wide": gcot(), "deep": recroll()}.items():
        parent.add_node(key, as_node(graph, input_key="task", output_key=key)).add_edge(START, key)
    return parent.compile(**options)


@both_ways
def test_both_results_arrive_and_the_parents_lists_stay_as_they_were(gcot, recroll, call):
    parent = side_by_side(gcot, recroll)
    given = {"task": "Who?", "answered": ["initial"], "history": ["initial"]}
    results = {"wide": gcot().invoke(QUESTION), "deep": recroll().invoke(QUESTION)}
    assert call(parent, given) == {**given, **results}
    assert {name for name, _ in parent.get_subgraphs()} == {"wide", "deep"}


def test_a_conversation_in_a_checkpointed_parent(gcot, recroll, saver):
    parent = side_by_side(gcot, recroll, checkpointer=saver)
    parent.invoke({"task": [HumanMessage("Who?")]}, thread())
    values = parent.get_state(thread()).values
    assert (values["wide"]["answer"], values["deep"]["answer"]) == ("no", "5")


def test_a_graph_added_straight_leaves_the_parents_lists_alone(create):
    class State(Parent):
        question: str
        answer: str

    parent = StateGraph(State).add_node("think", create()).add_edge(START, "think").compile()
    given = {**QUESTION, "answered": ["initial"], "history": ["initial"]}
    assert parent.invoke(given) == {**given, "answer": create().invoke(QUESTION)["answer"]}


def test_a_state_of_attributes_and_a_missing_key(gcot):
    @dataclass
    class State:
        question: str

    assert as_node(gcot()).invoke(State("Who?"))["result"]["answer"] == "no"
    with pytest.raises(ValueError, match="no 'task'"):
        as_node(gcot(), input_key="task").invoke(QUESTION)


@both_ways
def test_the_tool(recroll, call):
    tool = as_tool(recroll())
    message = call(tool, {"type": "tool_call", "id": "1", "name": tool.name, "args": QUESTION})
    assert message.content == "Answer: 5\nConfidence: 0.88"
    assert message.artifact == recroll().invoke(QUESTION)
    with pytest.raises(ValidationError, match="question"):
        call(tool, {"question": " "})


@pytest.mark.parametrize(
    "adapt", [as_node, as_tool, ReasoningMiddleware, lambda graph: ChatReasoner(graph=graph)]
)
def test_what_is_no_graph(adapt):
    with pytest.raises((TypeError, ValueError), match="graph"):
        adapt(create_gcot)


@pytest.mark.slow
def test_the_adapters_on_the_real_model(smol_backend):
    graph = create_gcot(smol_backend, GCoTSettings(k=2, max_new_tokens=10, max_answer_tokens=8))
    question = "What is the capital of France?"
    assert "Paris" in as_tool(graph).invoke(question)
    assert "Paris" in ChatReasoner(graph=graph).invoke(question, reply="answer").text


def test_wiring_whose_last_node_adds_no_message_still_replies():
    wiring = StateGraph(GCoTState, GCoTSettings, input_schema=ReasoningInput)
    wiring.add_node("mine", lambda state: {"answer": "Paris"}).add_edge(START, "mine")
    graph = ReasoningGraph.of(wiring.compile(), Recording({}), GCoTSettings())
    model = ChatReasoner(graph=graph)
    reply = model.invoke("Where?")
    assert (reply.type, reply.text, reply.response_metadata["answer"]) == ("ai", "Paris", "Paris")
    assert "".join(chunk.text for chunk in model.stream("Where?")) == "Paris"
    assert as_tool(graph).invoke(QUESTION) == "Answer: Paris"
