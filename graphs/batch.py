"""Runs a sync batch on an event loop of its own, where a path needs no thread.

The caller's objects still get sync calls, on a bounded pool, since they may have no async form.
"""

import asyncio
import copy
import queue
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial, wraps
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_config_list, patch_config, var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.pregel import Pregel

from ..llm_backends.common.cancellation import StopSwitch
from ..nodes.runtime.run import caller_is_sync

Configs = RunnableConfig | Sequence[RunnableConfig] | None

_QUESTIONS_AT_ONCE = 64
# Beyond one for each question's blocking function: for checkpoints, callbacks and routers.
_SPARE_THREADS = 8
_SAVER_METHODS = ("get_tuple", "put", "put_writes", "get_delta_channel_history", "get_transcript")


def as_completed(
    graph: Pregel[Any, Any, Any, Any],
    inputs: Sequence[Any],
    config: Configs,
    *,
    return_exceptions: bool = False,
    **options: Any,
) -> Generator[tuple[int, Any], None, None]:
    """Yields each input's index and output. An exception or closing it cancels the rest."""
    if not inputs:
        return
    configs = get_config_list(config, len(inputs))
    first = config[0] if isinstance(config, Sequence) else config
    at_once = (first or {}).get("max_concurrency") or _QUESTIONS_AT_ONCE
    if at_once < 1:
        raise ValueError(f"max_concurrency must be at least 1, not {at_once}.")
    graph = graph.copy({"checkpointer": _threaded(graph.checkpointer)})
    waiting = enumerate(zip(inputs, configs, strict=True))
    finished = queue.SimpleQueue[tuple[int, Any] | BaseException]()

    async def work() -> None:
        caller_is_sync.set(True)
        if around := var_child_runnable_config.get():
            var_child_runnable_config.set(_with_threaded_saver(around))
        for index, (given, its_config) in waiting:
            try:
                output = await graph.ainvoke(given, _with_threaded_saver(its_config), **options)
            except Exception as error:
                if not return_exceptions:
                    raise
                output = error
            finished.put((index, output))

    threads = max(at_once, _QUESTIONS_AT_ONCE) + _SPARE_THREADS
    with _running(work, min(at_once, len(inputs)), threads, on_failure=finished.put):
        for _ in inputs:
            if isinstance(outcome := finished.get(), BaseException):
                raise outcome
            yield outcome


@contextmanager
def _running(
    work: Callable[[], Any], copies: int, threads: int, on_failure: Callable[[BaseException], None]
) -> Generator[None]:
    """Runs copies of a coroutine function on a new thread's loop, until the block is left."""
    switch, left = StopSwitch(), Future[None]()

    async def guarded() -> None:
        try:
            await work()
        except BaseException as error:
            on_failure(error)

    async def main() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads))
        with switch.governing():
            tasks = [asyncio.create_task(guarded()) for _ in range(copies)]
        await asyncio.wrap_future(left)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    thread = threading.Thread(target=copy_context().run, args=(asyncio.run, main()), daemon=True)
    try:
        thread.start()
        yield
    except BaseException as error:
        switch.stop(error)  # also reaches graphs that a user's blocking function has started
        raise
    finally:
        left.set_result(None)
        thread.join()


def _with_threaded_saver(config: RunnableConfig) -> RunnableConfig:
    """Returns the config with any parent graph's checkpointer wrapped by `_threaded`."""
    saver = config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)
    if not saver:
        return config
    return patch_config(config, configurable={CONFIG_KEY_CHECKPOINTER: _threaded(saver)})


def _threaded(saver: object) -> object:
    """Copies a checkpointer, with async methods that call its sync ones on the pool."""
    if not isinstance(saver, BaseCheckpointSaver):
        return saver
    threaded = copy.copy(saver)
    for name in _SAVER_METHODS:
        if method := getattr(saver, name, None):
            # LangGraph reads the signature, which `wraps` keeps.
            setattr(threaded, f"a{name}", wraps(method)(partial(asyncio.to_thread, method)))
    return threaded
