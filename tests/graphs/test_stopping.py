"""Failures and Ctrl-C end a run's decoding, and nobody else's."""

import asyncio
import itertools
import signal
import threading
from contextlib import contextmanager

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from backtrail.adapters import ChatReasoner, as_node, as_tool
from backtrail.graphs import GCoTSettings, ReasoningGraph, create_gcot
from backtrail.graphs.interruption import stopping_on_interrupt
from backtrail.llm_backends import Request
from backtrail.llm_backends.common.blocking import run_blocking
from backtrail.nodes import GCoTState
from backtrail.nodes.gcot.strategies import Strategies
from backtrail.nodes.runtime.node import make_node
from backtrail.nodes.runtime.run import Run
from support.models import count_passes, wait_until
from support.scripts import both_ways, thread

QUESTION = {"question": "Who?"}
LONG = {"max_new_tokens": 1000}


@pytest.fixture
def passes(model):
    """A slow model that never ends a text by itself."""
    model.generation_config.eos_token_id = []
    return count_passes(model, delay=0.02)


class FailsOnce:
    """A backend whose first long request fails at its third token."""

    def __init__(self, backend):
        self.backend, self.load_tokenizer = backend, backend.load_tokenizer
        self.long_requests = itertools.count()

    def _fails(self, request):
        return request.max_new_tokens > 100 and next(self.long_requests) == 0

    def stream(self, request):
        if self._fails(request):
            yield from self.backend.stream(Request(request.context, max_new_tokens=2, ranks=[1, 2]))
            raise OSError("the real cause")
        yield from self.backend.stream(request)

    async def astream(self, request):
        if self._fails(request):
            raise OSError("the real cause")
        tokens = self.backend.astream(request)
        try:
            async for token in tokens:
                yield token
        finally:
            await tokens.aclose()


def assert_stopped(backend, passes):
    wait_until(lambda: not backend._engine._jobs)
    assert len(passes) < 200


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
    assert_stopped(backend, passes)


@pytest.mark.parametrize("kind", ["agent", "nested agent", "graph"])
def test_closing_the_stream_of_a_graph_around_it_stops_the_decoding(passes, backend, kind):
    graph = create_gcot(backend, GCoTSettings(answer_format="text", **LONG))
    outer = graph if kind == "graph" else create_agent(ChatReasoner(graph=graph))
    if kind != "agent":
        outer = (
            StateGraph(MessagesState).add_node("inner", outer).add_edge(START, "inner").compile()
        )
    mode = "custom" if kind == "graph" else "messages"
    stream = outer.stream({"messages": "Who?"}, stream_mode=mode, subgraphs=True)
    next(stream)
    stream.close()
    assert_stopped(backend, passes)


def test_a_closed_agent_stops_a_model_that_does_not_stream_and_resumes_later(passes, backend):
    chat = ChatReasoner(graph=create_gcot(backend), answer_format="text")

    def reply(state, config):
        get_stream_writer()("begun")
        return {"messages": [chat.invoke(state["messages"], **config["configurable"]["limit"])]}

    builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    outer, config = builder.compile(InMemorySaver()), thread()
    config["configurable"]["limit"] = LONG
    stream = outer.stream({"messages": "Who?"}, config, stream_mode="custom")
    next(stream)
    wait_until(lambda: len(passes) > 2)
    stream.close()
    assert_stopped(backend, passes)
    config["configurable"]["limit"] = {"max_new_tokens": 2}
    assert [message.type for message in outer.invoke(None, config)["messages"]] == ["human", "ai"]


def in_a_batch(graph, given, **options):
    return graph.batch([given] * 3, **options)


@pytest.mark.parametrize("call", [ReasoningGraph.invoke, in_a_batch])
def test_a_branchs_failure_stops_the_others_and_reaches_the_caller(gcot, passes, backend, call):
    with pytest.raises(OSError, match="the real cause"):
        call(gcot(FailsOnce(backend)), QUESTION, context={**LONG, "k": 5, "backtracking": "none"})
    assert_stopped(backend, passes)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_failure_in_gather_stops_the_rest(passes, backend, is_async):
    run = Run(backend, backend.load_tokenizer(), GCoTSettings(), {}, print, is_async)

    def fail(token):
        raise OSError("the real cause")

    async def gather():
        request = Request([1], max_new_tokens=1000)
        with pytest.raises(OSError, match="the real cause"):
            await run.gather([run.decode(request, take) for take in (bool, bool, fail)])
        await run.call(assert_stopped, backend, passes)

    (asyncio.run if is_async else run_blocking)(gather())


def test_a_failed_question_leaves_the_rest_of_its_batch_alone(gcot):
    def verifier(question, path):
        return 1 / (question != "Bad?") > 0

    graph = gcot(verifier=verifier)
    inputs = [QUESTION, {"question": "Bad?"}, QUESTION]
    first, failed, last = graph.batch(inputs, return_exceptions=True)
    assert isinstance(failed, ZeroDivisionError)
    assert first == last == graph.invoke(QUESTION)


def test_a_failure_that_a_function_catches_does_not_stop_its_own_run(gcot):
    def verifier(question, path):
        with pytest.raises(ZeroDivisionError):
            gcot(verifier=lambda *_: 1 / 0).invoke(QUESTION)
        return True

    assert gcot(verifier=verifier).invoke(QUESTION)["answer"] == "no"


@both_ways
def test_a_node_with_a_retry_policy_is_still_retried(gcot, call):
    backend, tries = gcot().backend, itertools.count()

    async def flaky(state, run):
        if next(tries) == 0:
            raise ConnectionError
        return {"answer": "again"}

    node = make_node(backend, GCoTSettings(), Strategies(), flaky, starts_run=True)
    policy = RetryPolicy(initial_interval=0, jitter=False)
    wiring = StateGraph(GCoTState).add_node("flaky", node, retry_policy=policy)
    graph = ReasoningGraph.of(wiring.add_edge(START, "flaky").compile(), backend, GCoTSettings())
    assert call(graph, QUESTION)["answer"] == "again"


def test_a_pause_for_a_person_is_no_failure(gcot, saver):
    graph = gcot(checkpointer=saver, verifier=lambda _, path: interrupt("Is it right?"))
    asked = graph.invoke(QUESTION, thread())["__interrupt__"]
    assert len(asked) == 3
    resumed = graph.invoke(Command(resume={one.id: True for one in asked}), thread())
    assert resumed["answer"] == "no"


@contextmanager
def ctrl_c_after(passes, count):
    def press():
        wait_until(lambda: len(passes) > count)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        yield
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler


def in_a_parent(graph):
    parent = StateGraph(dict).add_node("think", as_node(graph)).add_edge(START, "think")
    return parent.compile().invoke(QUESTION)


def on_langchains_threads(graph):
    with stopping_on_interrupt():
        RunnableLambda(graph.invoke).batch([QUESTION] * 3)


CALLS = {
    "invoke": lambda graph: graph.invoke(QUESTION),
    "batch": lambda graph: graph.batch([QUESTION] * 6, {"max_concurrency": 3}),
    "keeping errors": lambda graph: graph.batch([QUESTION] * 3, return_exceptions=True),
    "as completed": lambda graph: list(graph.batch_as_completed([QUESTION] * 3)),
    "a pipe's batch": lambda graph: (RunnablePassthrough() | graph).batch([QUESTION] * 3),
    "a tool": lambda graph: as_tool(graph).invoke(QUESTION),
    "a parent": in_a_parent,
    "other threads": on_langchains_threads,
}


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_stops_the_decoding_and_the_backend_works_afterwards(passes, backend, call):
    graph = create_gcot(backend, GCoTSettings(**LONG, k=2, aggregation="vote"))
    before = set(threading.enumerate())
    with ctrl_c_after(passes, 5):
        CALLS[call](graph)
    assert_stopped(backend, passes)
    # The interpreter would wait for these at exit.
    wait_until(lambda: all(one.daemon for one in set(threading.enumerate()) - before))
    assert len(list(backend.stream(Request([1], max_new_tokens=2)))) == 2


def test_closing_a_batch_cancels_the_rest(recroll, passes, backend):
    inputs = [QUESTION, {"question": " "}, QUESTION]
    outputs = recroll(backend).batch_as_completed(inputs, context=LONG, return_exceptions=True)
    assert next(outputs)[0] == 1
    outputs.close()
    assert_stopped(backend, passes)
