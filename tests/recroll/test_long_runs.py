import gc
import tracemalloc

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import ScriptedBackend

QUESTION = {"question": "Sum?"}
THREAD = {"configurable": {"thread_id": "one"}}


def create(rounds, **options):
    backend = ScriptedBackend({"": {"a": 0.4, "b": 0.3, "\n\n": 0.3}}, context_window=300)
    limits = {"max_new_tokens": 12, "max_summary_tokens": 4, "max_answer_tokens": 2}
    settings = RecRollSettings(**limits, max_rounds=rounds, traceback="last")
    return create_recroll(backend, settings, **options)


def in_a_batch(graph):
    return graph.batch([QUESTION])[0]


def in_a_tool(graph):
    @tool
    def think(question: str) -> dict:
        """Thinks."""
        return graph.invoke({"question": question})

    return think.invoke(QUESTION)


def as_a_subgraph(graph):
    class State(TypedDict):
        question: str
        rounds: list

    parent = StateGraph(State).add_node("think", graph).add_edge(START, "think")
    return parent.compile().invoke(QUESTION, {"recursion_limit": 5})


@pytest.mark.parametrize("call", [in_a_batch, in_a_tool, as_a_subgraph])
def test_300_rounds(call):
    assert len(call(create(300))["rounds"]) == 300


@pytest.mark.slow
def test_memory_grows_only_by_the_record_of_the_rounds():
    sizes = {}

    def measure(attempt):
        if attempt.round in (100, 300):
            gc.collect()
            sizes[attempt.round] = tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        create(300, criteria=measure).invoke(QUESTION)
    finally:
        tracemalloc.stop()
    assert (sizes[300] - sizes[100]) / 200 < 4000  # a record, with what a fork needs


@pytest.mark.slow
def test_checkpoints_grow_linearly(tmp_path):
    def size(rounds):
        path = tmp_path / f"{rounds}.db"
        with SqliteSaver.from_conn_string(str(path)) as saver:
            create(rounds, checkpointer=saver).invoke(QUESTION, THREAD)
        return path.stat().st_size

    assert size(300) <= 12 * size(30)


def test_a_sampled_run_that_fails_and_is_resumed_is_the_same_run(tmp_path):
    def fail_in_round_3(attempt):
        if attempt.round == 3:
            raise OSError("power cut")

    path = str(tmp_path / "run.db")
    with SqliteSaver.from_conn_string(path) as saver, pytest.raises(OSError, match="power cut"):
        create(6, criteria=fail_in_round_3, checkpointer=saver).invoke(QUESTION, THREAD)
    with SqliteSaver.from_conn_string(path) as saver:
        resumed = create(6, checkpointer=saver).invoke(None, THREAD)
    assert resumed == create(6).invoke(QUESTION)
    assert resumed != create(6).invoke(QUESTION, context={"seed": 1})
