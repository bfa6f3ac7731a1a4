"""The compiled graph that every `create_*` returns."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, Generic, Self

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from ..llm_backends import Backend
from ..nodes.runtime.settings import S, changed
from .batch import Configs, as_completed
from .call_checks import check_call
from .interruption import interruptible
from .run_config import DEFAULT_LIMITS, without_inherited_limit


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
        """Wraps a graph of your own wiring, adding our call checks, batching and Ctrl-C.

        An experiment records the functions and models in `given` beside the settings.
        """
        adopted = cls.__new__(cls)
        vars(adopted).update(
            vars(graph), backend=backend, settings=settings, fixed={}, _given=given
        )
        adopted.config = {**DEFAULT_LIMITS, **(graph.config or {})}
        return adopted

    def settings_under(self, context: Mapping[str, Any]) -> S:
        """Returns the settings of a run with this context."""
        return changed(self.settings, {**context, **self.fixed})

    def stream(self, input: Any, config: RunnableConfig | None = None, **kw: Any) -> Iterator[Any]:
        check_call(input, config or {}, kw, type(self.settings))
        return interruptible(self, super().stream(input, without_inherited_limit(config), **kw))

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **kw: Any
    ) -> AsyncIterator[Any]:
        check_call(input, config or {}, kw, type(self.settings))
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
