import asyncio
import json
import signal
import threading
from dataclasses import dataclass

import pytest
from langchain_core.runnables import RunnablePassthrough
from langgraph.graph import START, MessagesState, StateGraph

from support.models import count_passes, wait_until

QUESTION = {"question": "Who?"}
LONG = {"max_new_tokens": 1000}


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


def test_a_batch_runs_its_questions_at_once(recroll):
    everyone = threading.Barrier(24, timeout=60)
    graph = recroll(criteria=lambda attempt: everyone.wait() >= 0)
    assert len(graph.batch([QUESTION] * 24)) == 24
    assert len(list(graph.batch_as_completed([QUESTION] * 24, [{"tags": ["a"]}] * 24))) == 24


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


@pytest.fixture
def passes(model):
    """A slow model that never ends a text by itself."""
    model.generation_config.eos_token_id = []
    return count_passes(model, delay=0.02)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_starts_early_and_closing_it_stops_the_decoding(create, passes, backend, is_async):
    graph, options = create(backend), {"context": LONG, "stream_mode": "custom"}

    async def read_one():
        stream = graph.astream(QUESTION, **options)
        await anext(stream)
        await stream.aclose()

    if is_async:
        asyncio.run(read_one())
    else:
        stream = graph.stream(QUESTION, **options)
        next(stream)
        stream.close()
    wait_until(lambda: not backend._engine._jobs)
    assert len(passes) < 200


def test_ctrl_c_stops_the_decoding(create, passes, backend):
    def press():
        wait_until(lambda: len(passes) > 10)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        create(backend).invoke(QUESTION, context=LONG)
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    wait_until(lambda: not backend._engine._jobs)
    assert len(passes) < 200
