"""Lets one coroutine serve as both the sync and the async form of a node.

A node is written as a coroutine that awaits only its `Run`. Under `invoke` those calls block
instead of suspending, so the coroutine finishes without an event loop.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Self, cast

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_NOSTREAM
from langgraph.runtime import get_runtime
from typing_extensions import TypeVar

from ...llm_backends import Backend, Request, Token, Tokenizer
from ...llm_backends.common.blocking import run_blocking
from ...llm_backends.common.cancellation import StopSwitch, check_not_stopped
from ...llm_backends.common.lazy import Lazy
from ...llm_backends.scoring import MAX_THREADS, own_score, score_one
from ...llm_backends.templates.chat_format import ChatFormat, chat_format_of
from .events import Event
from .memo import Memo
from .settings import S
from .state import STEERING_KEY, ModelCall, PreparedTask, Steering

T = TypeVar("T")
U = TypeVar("U", default=Any)

# The event loop's own pool has too few threads for concurrent calls to share a forward pass.
_scoring_threads = Lazy(partial(ThreadPoolExecutor, MAX_THREADS), per_process=True)

_outer_writer: ContextVar[Callable[[Event], None] | None] = ContextVar("writer", default=None)
caller_is_sync: ContextVar[bool] = ContextVar("caller_is_sync", default=False)
"""Set where a sync call, such as `batch`, runs the async form of the nodes."""


@dataclass(frozen=True)
class Run(Generic[S, U]):
    """One execution of a node: its model and settings, and the only things that it may await."""

    backend: Backend
    tokenizer: Tokenizer
    settings: S
    strategies: U
    """The user's own functions and models."""
    task: PreparedTask
    """In `prepare` it has only `context` and `steering`, until `read_task` adds the rest."""
    emit: Callable[[Event], None] = lambda event: None
    is_async: bool = False
    calls: list[ModelCall] | None = None
    """This node's model calls so far, or None if nobody has asked for them."""
    chosen: Mapping[str, Any] = field(default_factory=dict)
    """The output keys that a user's node has written, which stand in place of the vote's."""
    memo: Memo = field(default_factory=Memo)
    """What this node keeps from one run to the next."""

    @property
    def chat(self) -> ChatFormat:
        chat, settings = chat_format_of(self.tokenizer), self.settings
        may_call = settings.tools and settings.tool_choice != "none"
        return chat.before_calls() if chat.reply_header and may_call else chat

    @property
    def embeddings(self) -> Embeddings | None:
        """The user's embedder, or None for the default one."""
        return getattr(self.strategies, "embeddings", None)

    @property
    def steering(self) -> Steering:
        return self.task.get("steering", {})

    @property
    def quiet(self) -> Self:
        """The same run, but sending no events to the stream."""
        return replace(self, emit=lambda event: None)

    @property
    def unrecorded(self) -> Self:
        """The same run, but not adding to `calls`."""
        return replace(self, calls=None)

    async def decode(self, request: Request, take: Callable[[Token], bool]) -> None:
        """Hands `take` each token for as long as it returns True."""
        if self.is_async:
            async with aclosing(self.backend.astream(request)) as tokens:
                async for token in tokens:
                    check_not_stopped()
                    if not take(token):
                        return
        else:
            with closing(self.backend.stream(request)) as tokens:
                for token in tokens:
                    check_not_stopped()
                    if not take(token):
                        return

    async def score(
        self, context: Sequence[int], ids: Sequence[int], ranks: Sequence[int] = ()
    ) -> list[Token]:
        """Returns the model's `Token` for each of `ids`, by teacher forcing."""
        check_not_stopped()
        if not (own := own_score(self.backend)):
            step = partial(
                score_one, self._first_token, ranks=ranks, vocab_size=self.tokenizer.vocab_size
            )
            return await self.gather([step([*context, *ids[:i]], id) for i, id in enumerate(ids)])
        blocking = partial(own, context, ids, ranks=ranks)
        if not self.is_async:
            return blocking()
        with StopSwitch().governing():  # so that cancelling this task stops the thread's work
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(_scoring_threads(), copy_context().run, blocking)

    async def _first_token(self, request: Request) -> Token | None:
        tokens = list[Token]()
        await self.decode(request, lambda token: tokens.append(token) or False)
        return next(iter(tokens), None)

    async def gather(self, bodies: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        """Runs coroutines at once, so that they share passes. A failure stops the rest."""
        if len(bodies) < 2:
            return [await body for body in bodies]
        return await _gather_tasks(bodies) if self.is_async else _gather_threads(bodies)

    async def invoke(
        self,
        runnable: Runnable[Any, T],
        given: object,
        config: RunnableConfig | None = None,
        **options: Any,
    ) -> T:
        """Calls a chat model or a graph, and keeps its messages out of the user's stream."""
        config = {**(config or {}), "tags": [TAG_NOSTREAM]}
        blocking = partial(runnable.invoke, given, config, **options)
        with passing_events_up():
            # A chat model's async client would outlive the loop that a sync caller's run is on.
            if not self.is_async or (caller_is_sync.get() and isinstance(runnable, BaseChatModel)):
                return await self.call(blocking)
            return await runnable.ainvoke(given, config, **options)

    async def call(self, function: Callable[..., T | Awaitable[T]], *args: object) -> T:
        """Calls a function that may block or be async."""
        if not self.is_async:
            return await call_blocking(function, *args)
        result = await asyncio.to_thread(function, *args)
        return await result if inspect.isawaitable(result) else cast(T, result)


async def call_blocking(function: Callable[..., T | Awaitable[T]], *args: object) -> T:
    """Calls a function that may be async, and never suspends."""
    result = function(*args)
    return _wait_for(result) if inspect.isawaitable(result) else cast(T, result)


def steered(steering: Steering, config: RunnableConfig | None = None) -> RunnableConfig:
    """Returns a config that gives a graph `steering`, beside what `config` makes configurable."""
    return {"configurable": {**(config or {}).get("configurable", {}), STEERING_KEY: steering}}


def event_writer() -> Callable[[Event], None]:
    return _outer_writer.get() or get_runtime().stream_writer


@contextmanager
def passing_events_up() -> Generator[None]:
    """Sends the events of a graph called in the block to this node's stream."""
    token = _outer_writer.set(event_writer())
    try:
        yield
    finally:
        _outer_writer.reset(token)


async def _gather_tasks(bodies: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    tasks = [asyncio.create_task(body) for body in bodies]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _gather_threads(bodies: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    with ThreadPoolExecutor(MAX_THREADS) as pool, StopSwitch().governing():
        futures = [pool.submit(copy_context().run, run_blocking, body) for body in bodies]
        for future in as_completed(futures):
            future.result()
    return [future.result() for future in futures]


def _wait_for(awaitable: Awaitable[T]) -> T:
    async def wait() -> T:
        return await awaitable

    # On another thread, because a notebook's own already runs a loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, wait()).result()
