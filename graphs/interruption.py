"""Stops a sync run's decoding on Ctrl-C, when one of its nodes fails, or when it is closed.

LangGraph waits for running nodes before it lets an exception out, so an `except` clause around
the run would learn of it only after every path had been decoded to its end.
"""

import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from langchain_core.runnables.config import ensure_config
from langgraph.pregel import Pregel

from ..llm_backends.common.cancellation import StopSwitch

_EXHAUSTED = object()


def interruptible(graph: Pregel[Any, Any, Any, Any], chunks: Iterator[Any]) -> Iterator[Any]:
    """Yields the chunks of a run of `graph`, whose nodes stop as soon as the run cannot finish."""
    switch = StopSwitch(stops_on_failure=not _may_recover(graph))
    return _until_stopped(_tied_to_callers(switch), chunks)


def _until_stopped(switch: StopSwitch, chunks: Iterator[Any]) -> Iterator[Any]:
    try:
        while True:
            # Not across the yield: between chunks, the caller's code is none of our business.
            with stopping_on_interrupt(switch):
                chunk = next(chunks, _EXHAUSTED)
            if chunk is _EXHAUSTED:
                return
            yield chunk
    except BaseException as error:
        switch.stop(error)
        raise
    finally:
        if isinstance(chunks, Generator):
            chunks.close()


@contextmanager
def stopping_on_interrupt(switch: StopSwitch | None = None) -> Generator[None]:
    """Makes Ctrl-C stop the graphs that the block runs, also those on LangChain's threads.

    Python tells only the main thread of a signal, so a block on any other does not hear it.
    """
    switch = switch or _tied_to_callers(StopSwitch())
    previous = signal.getsignal(signal.SIGINT)
    can_wrap = callable(previous) and threading.current_thread() is threading.main_thread()

    def on_interrupt(number: int, frame: FrameType | None) -> None:
        assert callable(previous)
        try:
            previous(number, frame)
        except BaseException as error:
            switch.stop(error)
            raise

    with switch.governing():
        try:
            if can_wrap:
                signal.signal(signal.SIGINT, on_interrupt)
            yield
        finally:
            if can_wrap:
                signal.signal(signal.SIGINT, previous)


def _tied_to_callers(switch: StopSwitch) -> StopSwitch:
    """Stops `switch` when a graph around this code, such as an agent, is closed or interrupted.

    LangGraph has no public way to tell a sync node so. Its loop calls the exit callbacks that were
    added last before it waits for the nodes. If a release hides that loop, they just run on.
    """

    def on_exit(kind: object, error: BaseException | None, traceback: object) -> None:
        if error and not isinstance(error, Exception):  # a sibling's failure lets a node finish
            switch.stop(error)

    config: Any = ensure_config()
    with suppress(AttributeError, KeyError):  # which is also how the outermost graph ends it
        while True:
            loop = config["configurable"]["__pregel_call"].keywords["schedule_task"].__self__
            loop.stack.push(on_exit)
            config = loop.config
    return switch


def _may_recover(graph: Pregel[Any, Any, Any, Any]) -> bool:
    """Tells whether a user's own wiring retries or handles a node's failure."""
    graphs = [graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))]
    return any(
        one.retry_policy
        or one.node_error_handler_map
        or any(node.retry_policy for node in one.nodes.values())
        for one in graphs
        if isinstance(one, Pregel)
    )
