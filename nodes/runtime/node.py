"""Makes a LangGraph node of a body: a coroutine function of the state and a `Run`."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import get_runtime

from ...llm_backends import Backend, Tokenizer
from ...llm_backends.common.blocking import run_blocking
from ...llm_backends.common.cancellation import check_not_stopped, report_failure
from ...llm_backends.common.identity import former_default_advice
from .headline import Describe, headlined
from .memo import Memo
from .run import Run, event_writer, passing_events_up
from .settings import Settings, changed, examples_of, named_by
from .state import FORMAT_VERSION, STEERING_KEY, Update
from .upgrade import upgraded_state


class Node(RunnableLambda[Any, Any]):
    """A node that the library has made, or with `is_users` one that it has put checks around."""

    def __init__(
        self,
        invoke: Callable[..., Any],
        ainvoke: Callable[..., Any],
        name: str | None,
        sibling: Callable[..., "Node"] | None = None,
        *,
        is_users: bool = False,
    ) -> None:
        super().__init__(invoke, ainvoke, name=name)
        self.is_users = is_users
        self.sibling = sibling
        """Is `make_node` with this node's model, settings and functions."""


def make_node(
    backend: Backend,
    settings: Settings,
    strategies: Any,
    body: Callable[..., Coroutine[Any, Any, Update]],
    describe: Describe | None = None,
    *,
    starts_run: bool = False,
    fixed: Mapping[str, Any] | None = None,
) -> Node:
    """Wraps `body` as a node that checks the state and applies the run's context to `settings`.

    `describe` words its headline. The context cannot change the settings in `fixed`.
    """
    memo = Memo()

    async def start(state: Any, tokenizer: Tokenizer, *, is_async: bool) -> Update:
        check_not_stopped()
        _check_format(state)
        context = named_by(get_runtime().context, settings)
        if not starts_run:
            _check_tokenizer(state, tokenizer)
            state = upgraded_state(state)
            # LangGraph does not store a run's context, so a resumed run would lose it.
            context = {**state["task"]["context"], **context}
            if lowered := state["task"].get("max_new_tokens"):
                context["max_new_tokens"] = lowered
        # Only the first node reads the examples. Thousands would slow the rest, and fill the state.
        examples = examples_of(get_runtime().context, settings) if starts_run else ()
        changes = {**context, "examples": examples, **(fixed or {})}
        chosen = changed(settings, changes) if context or starts_run else settings
        calls = [] if getattr(chosen, "record_calls", False) else None
        steering = get_config().get("configurable", {}).get(STEERING_KEY, {})
        task: Any = {"context": context, "steering": steering} if starts_run else state["task"]
        emit = event_writer()
        run = Run(backend, tokenizer, chosen, strategies, task, emit, is_async, calls, memo=memo)
        return _headlined(describe, state, await body(state, run))

    def invoke(state: Any) -> Update:
        try:
            return run_blocking(start(state, backend.load_tokenizer(), is_async=False))
        except Exception as error:
            # LangGraph cancels the async tasks beside a failed one, but waits for sync ones.
            if not isinstance(error, GraphBubbleUp):  # such as `interrupt()`, which is no failure
                report_failure(error)
            raise

    async def ainvoke(state: Any) -> Update:
        return await start(state, await asyncio.to_thread(backend.load_tokenizer), is_async=True)

    sibling = partial(make_node, backend, settings, strategies, fixed=fixed)
    return Node(invoke, ainvoke, body.__name__, sibling)


def inline_subgraph(
    graph: Runnable[Any, Any], describe: Describe | None = None
) -> Runnable[Any, Any]:
    """Makes a node of a subgraph whose events count as its parent's own."""

    def invoke(state: Any) -> Any:
        with passing_events_up():
            return _headlined(describe, state, graph.invoke(state))

    async def ainvoke(state: Any) -> Any:
        with passing_events_up():
            return _headlined(describe, state, await graph.ainvoke(state))

    return Node(invoke, ainvoke, graph.name)


def _headlined(describe: Describe | None, state: Any, update: Update) -> Update:
    return headlined(f"{describe(state, update)}.", update) if describe else update


def _check_format(state: Mapping[str, Any]) -> None:
    version = state.get("format_version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This checkpoint has format {version}, and this backtrail reads up to "
            f"{FORMAT_VERSION}. Upgrade backtrail to go on with it."
        )


def _check_tokenizer(state: Mapping[str, Any], tokenizer: Tokenizer) -> None:
    if (stored := state["task"]["tokenizer"]) != tokenizer.fingerprint:
        raise ValueError(
            "This run was started with another tokenizer, whose token ids this model would "
            "misread. Resume it with the first model, or ask the question again."
            + former_default_advice(stored)
        )
