"""The compiled graph that every `create_*` returns, with its checks on a call and its limits."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Generic, Self

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import DEFAULT_RECURSION_LIMIT, ensure_config
from langgraph.graph.state import CompiledStateGraph

from ..llm_backends import Backend
from ..nodes.prompt.conversation import awaits_reply
from ..nodes.prompt.encode import check_one_input, text_inputs
from ..nodes.recroll.settings import MAX_ROUNDS
from ..nodes.runtime.settings import S, changed
from ..nodes.shared.hand_fork import NextToken
from .batch import Configs, as_completed
from .forking import Forker
from .interruption import interruptible
from .rewiring import Rewiring

DEFAULT_LIMITS: RunnableConfig = {
    # By default only a few sync tasks run at once, and the other paths would miss the batch.
    "max_concurrency": 256,
    # Our graphs end on their own budget, and the largest budget cannot reach this.
    "recursion_limit": 5 * MAX_ROUNDS,
}

OWN_NODE = "node "
"""Begins the name of a user's node among a method's recorded functions."""

# Checkpoints hold these, but streams and `get_state` leave them out.
_SCRATCH_KEYS = ("deferred", "paused", "search_tokens", "plan")
_FILLED_IN_BY_LANGCHAIN = {"tags", "metadata", "callbacks", "configurable"}


class ReasoningGraph(CompiledStateGraph[Any, Any, Any, Any], Generic[S]):
    """A compiled LangGraph graph that also exposes its `backend` and build-time `settings`."""

    def __init__(
        self,
        *,
        backend: Backend,
        settings: S,
        fixed: Mapping[str, Any],
        _given: Mapping[str, object],
        **graph: Any,
    ) -> None:
        super().__init__(**graph)
        self.backend = backend
        self.settings = settings
        self.fixed = fixed
        """The settings that define a baseline, which no run can change."""
        self._given = _given

    @classmethod
    def of(
        cls,
        graph: CompiledStateGraph[Any, Any, Any, Any],
        backend: Backend,
        settings: S,
        **given: object,
    ) -> Self:
        """Wraps a graph of your own wiring, adding our checks, batching and Ctrl-C.

        An experiment records the functions and models in `given` beside the settings.
        """
        adopted = cls.__new__(cls)
        vars(adopted).update(
            vars(Rewiring(graph, settings).checked(graph)),
            backend=backend,
            settings=settings,
            fixed={},
            _given=given,
        )
        adopted.config = {**DEFAULT_LIMITS, **(graph.config or {})}
        if isinstance(keys := graph.stream_channels, list):
            adopted.stream_channels = [key for key in keys if key not in _SCRATCH_KEYS]
        return adopted

    def with_node(
        self,
        node: Callable[..., Any] | Runnable[Any, Any],
        *,
        instead_of: str | None = None,
        before: str | None = None,
        after: str | None = None,
    ) -> Self:
        """Returns a copy of the graph with your LangGraph node at one of these three places.

        Its update is checked and completed; docs/composing.md lists what each node must write.
        """
        places = {"instead_of": instead_of, "before": before, "after": after}
        given: list[Any] = [pair for pair in places.items() if pair[1] is not None]
        if len(given) != 1:
            raise TypeError("Name one node, as instead_of=, before= or after=.")
        if not (callable(node) or isinstance(node, Runnable)):
            raise TypeError(f"node must be a function of the state or a Runnable, not {node!r}.")
        [(side, place)] = given
        edited = Rewiring(self, self.settings).with_node(self, node, side, place)
        key = f"{OWN_NODE}{side} {place}"
        while key in self._given and side != "instead_of":
            key += " again"
        graph = self.of(edited, self.backend, self.settings, **{**self._given, key: node})
        graph.fixed = self.fixed
        return graph

    def settings_under(self, context: Mapping[str, Any]) -> S:
        """Returns the settings of a run with this context."""
        return changed(self.settings, {**context, **self.fixed})

    def fork(
        self,
        result: Mapping[str, Any],
        *,
        path: int = 0,
        position: int | None = None,
        text: str | int | None = None,
        summary: str | None = None,
    ) -> dict[str, Any]:
        """Returns `result` with one more path or round, and its vote counted again.

        The fork keeps `position` tokens of the path or round with the index `path`. It goes on from
        `text` or a token's id, or else from the likeliest token that is untried there. With only
        a `summary`, it follows that round's rollback with this summary.
        """
        return Forker(self, result).fork(path, position, text, summary)

    def alternatives(
        self, result: Mapping[str, Any], *, path: int = 0, position: int, count: int = 10
    ) -> list[NextToken]:
        """Lists the likeliest tokens after `position` tokens of a path or round."""
        return Forker(self, result).alternatives(path, position, count)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kw: Any) -> Iterator[Any]:
        check_call(self, input, config or {}, kw)
        return interruptible(self, super().stream(input, without_inherited_limit(config), **kw))

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **kw: Any
    ) -> AsyncIterator[Any]:
        check_call(self, input, config or {}, kw)
        return super().astream(input, without_inherited_limit(config), **kw)

    def batch(self, inputs: list[Any], config: Configs = None, **kw: Any) -> list[Any]:
        outputs = dict(as_completed(self, inputs, config, **kw))
        return [outputs[index] for index in range(len(inputs))]

    def batch_as_completed(
        self, inputs: Sequence[Any], config: Configs = None, **kw: Any
    ) -> Iterator[Any]:
        return as_completed(self, inputs, config, **kw)


def options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments of a `create_*` call that are the user's functions and models."""
    return {k: v for k, v in arguments.items() if k not in ("backend", "settings", "checkpointer")}


def check_call(
    graph: ReasoningGraph[Any], given: object, config: RunnableConfig, options: Mapping[str, Any]
) -> None:
    """Checks a call's input, and that its settings are given as a context of the right class."""
    if isinstance(given, str | list):
        raise TypeError('The input must be a dict, such as {"question": …} or {"messages": …}.')
    # Only here can new messages be told from a thread's history.
    if isinstance(given, Mapping) and given.get("messages") and (others := text_inputs(given)):
        messages = given["messages"]
        messages = convert_to_messages(messages if isinstance(messages, list) else [messages])
        check_one_input(others + ["messages"] * awaits_reply(messages))
    # LangGraph would drop these without a word.
    expected, unread = type(graph.settings), _unread_keys(graph, given, config)
    if near := get_close_matches("passages", unread, n=1, cutoff=0.8):
        raise TypeError(f"The input has no key {near[0]!r}. Did you mean 'passages'?")
    if misplaced := sorted(expected.model_fields.keys() & {*options, *config, *unread}):
        raise TypeError(f"{misplaced[0]} is a setting: give it as context={{{misplaced[0]!r}: …}}.")
    context = options.get("context")
    if not (context is None or isinstance(context, dict | expected)):
        raise TypeError(
            f"context must be a dict or a {expected.__name__}, not {type(context).__name__}."
        )


def _unread_keys(graph: ReasoningGraph[Any], given: object, config: RunnableConfig) -> list[str]:
    """Names the input's keys that the state lacks, unless they are a parent graph's own."""
    if not isinstance(given, Mapping) or _is_in_a_parent(ensure_config(config)):
        return []
    return [str(key) for key in given if key not in graph.channels]


def _is_in_a_parent(config: RunnableConfig) -> bool:
    return "langgraph_node" in config.get("metadata", {})


def without_inherited_limit(config: RunnableConfig | None) -> RunnableConfig:
    """Drops a `recursion_limit` that was not meant for this graph, so that its own applies.

    Pipes, tools and batches pass down LangChain's default, and a parent graph its own limit.
    """
    config = (config or {}).copy()
    limit, around = config.get("recursion_limit"), ensure_config()
    is_default = limit == DEFAULT_RECURSION_LIMIT and config.keys() >= _FILLED_IN_BY_LANGCHAIN
    is_parents = _is_in_a_parent(around) and limit == around.get("recursion_limit")
    if is_default or is_parents:
        config.pop("recursion_limit", None)
    return config
