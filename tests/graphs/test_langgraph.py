import asyncio
import json
from dataclasses import dataclass

import pytest
from langchain_core.runnables import RunnablePassthrough
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.nodes import GCoTNodes, GCoTState
from support.scripts import VALLEY, Recording, Vectors

QUESTION = {"question": "Who?"}


def edges(graph):
    drawing = graph.get_graph(xray=True)
    return {(e.source.split(":")[-1], e.target.split(":")[-1]) for e in drawing.edges}


def test_the_drawings(gcot, recroll):
    assert edges(gcot()) >= {
        ("prepare", "__start__"),
        ("__start__", "branch"),
        ("branch", "backtrack"),
        ("branch", "extract_answer"),
        ("backtrack", "extract_answer"),
        ("extract_answer", "review"),
        ("review", "cluster"),
    }
    assert edges(recroll()) >= {
        ("generate", "traceback"),
        ("traceback", "criteria"),
        ("criteria", "feedback"),
        ("criteria", "finish"),
        ("feedback", "generate"),
        ("feedback", "finish"),
    }


def test_a_result_is_plain_json(create):
    result = create().invoke(QUESTION)
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_a_long_loop_outlives_the_recursion_limit_of_pipes_and_batches(recroll):
    graph = recroll().with_config(tags=["copied"])
    assert graph.settings.max_rounds == 8
    assert len((RunnablePassthrough() | graph).invoke(QUESTION)["rounds"]) == 8
    assert len(graph.batch([QUESTION], context={"max_rounds": 40})[0]["rounds"]) == 40
    assert len(asyncio.run(graph.abatch([QUESTION]))[0]["rounds"]) == 8


@pytest.mark.parametrize(
    "call",
    [
        lambda graph, config: graph.invoke(QUESTION, config),
        lambda graph, config: asyncio.run(graph.ainvoke(QUESTION, config)),
        lambda graph, config: graph.batch([QUESTION], config),
        lambda graph, config: graph.with_config(config).batch([QUESTION]),
        lambda graph, config: (RunnablePassthrough() | graph).invoke(QUESTION, config),
        lambda graph, config: parent_of(lambda _: graph.invoke(QUESTION, config)).invoke({}),
    ],
)
def test_a_callers_recursion_limit_holds(recroll, call):
    with pytest.raises(GraphRecursionError, match="limit of 7 "):
        call(recroll(), {"recursion_limit": 7})


def test_so_does_one_that_equals_langchains_default(recroll):
    with pytest.raises(GraphRecursionError, match="limit of 25 "):
        recroll().invoke(QUESTION, {"recursion_limit": 25})


def test_a_parents_limit_counts_only_its_own_steps(recroll):
    parent = parent_of(lambda _, config: recroll().batch([QUESTION], config)[0])
    assert len(parent.invoke({}, {"recursion_limit": 3})["rounds"]) == 8


def parent_of(node):
    return StateGraph(dict).add_node("think", node).add_edge(START, "think").compile()


def test_both_methods_side_by_side_in_a_parent_with_its_own_context(gcot, recroll):
    @dataclass
    class Context:
        k: int

    parent = StateGraph(MessagesState, Context)
    for name, graph in {"gcot": gcot(), "recroll": recroll()}.items():
        parent.add_node(name, graph).add_edge(START, name)
    assert {name for name, _ in parent.compile().get_subgraphs()} == {"gcot", "recroll"}
    result = parent.compile().invoke({"messages": ["Who?"]}, context=Context(k=1))
    assert [message.content.split()[-1] for message in result["messages"]] == ["Who?", "no", "5"]


def test_a_parents_own_key_named_steering_is_not_ours(create):
    class State(MessagesState):
        steering: str

    parent = StateGraph(State).add_node("think", create()).add_edge(START, "think").compile()
    assert (
        parent.invoke({"messages": "Who?", "steering": "Be formal."})["messages"][-1].type == "ai"
    )


def test_a_review_that_never_sends_the_later_branches_is_refused():
    nodes = GCoTNodes(Recording(VALLEY), GCoTSettings(k=3, wave_size=1, early_stop=False))
    graph = StateGraph(GCoTState, GCoTSettings).add_node("prepare", nodes.prepare)
    steps = [("explore", lambda job: {}), ("review", nodes.review), ("cluster", nodes.cluster)]
    graph.add_sequence(steps).add_edge(START, "prepare")
    graph.add_conditional_edges("prepare", nodes.after_prepare, ["explore"])
    with pytest.raises(ValueError, match="after_review"):
        graph.compile().invoke({"question": "Who?"}, context={"answer_format": "short"})


def test_a_backend_without_score_is_asked_by_astream_in_a_batch():
    class OnlyAsync:
        def __init__(self):
            self.inner = Recording(VALLEY)
            self.load_tokenizer, self.astream = self.inner.load_tokenizer, self.inner.astream

        def stream(self, request):
            raise AssertionError("a sync request takes a thread")

    backend = OnlyAsync()
    [result] = create_gcot(backend, GCoTSettings(k=1), embeddings=Vectors()).batch([QUESTION])
    assert result["answer"]
    assert any(len(request.ranks) > 2 for request in backend.inner.requests)
