"""Goes back to a token of a finished result: lists its alternatives, or forks there.

A fork is LangGraph's time travel. The graph resumes after `prepare` from a state that holds the
old paths and the new start, so the user's own nodes and functions treat it like any other path.
"""

import math
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

from ..llm_backends.common.blocking import run_blocking
from ..nodes.formats import format_of
from ..nodes.gcot import fork as of_gcot
from ..nodes.gcot.strategies import Strategies
from ..nodes.recroll import fork as of_recroll
from ..nodes.recroll.settings import RecRollSettings
from ..nodes.runtime.checks import checked_integer
from ..nodes.runtime.events import Event
from ..nodes.runtime.run import Run
from ..nodes.runtime.state import FORMAT_VERSION, Update
from ..nodes.shared.hand_fork import NextToken

if TYPE_CHECKING:
    from .reasoning_graph import ReasoningGraph

MAX_ALTERNATIVES = 100
_COMPARED_TOKENS = 32
_MAX_DRIFT = 0.3
"""The mean change of a log probability that another precision may cause."""
_KEPT = {"prepared_task", "saved"}
_SETTING_OF = {"labels": "labels", "json": "response_schema", "tools": "tools"}


class Forker:
    """A result, with a graph that has been checked to fit it."""

    def __init__(self, graph: "ReasoningGraph[Any]", result: Mapping[str, Any]) -> None:
        is_recroll = isinstance(graph.settings, RecRollSettings)
        self._method, self._kind = (of_recroll, "round") if is_recroll else (of_gcot, "path")
        if not isinstance(result, Mapping):
            raise TypeError(f"result must be a graph's output, not {type(result).__name__}.")
        if not result.get(f"{self._kind}s"):
            raise ValueError(f"This graph forks {self._kind}s, and the result has none.")
        if not (task := result.get("prepared_task")):
            raise ValueError(
                "The result lacks prepared_task, which earlier versions did not store. "
                "Ask the question again."
            )
        if "parts" in task:
            raise ValueError("The document was read in parts, so no one prompt can be forked.")
        self.result, self._graph = result, graph
        context = task["context"] | {key: task[key] for key in ["max_new_tokens"] if key in task}
        settings, tokenizer = graph.settings_under(context), graph.backend.load_tokenizer()
        strategies = Strategies(embeddings=graph._given.get("embeddings"))  # type: ignore
        self._run: Run[Any] = Run(graph.backend, tokenizer, settings, strategies, task)
        if (name := _SETTING_OF.get(format_of(task).name)) and getattr(settings, name) in (
            None,
            (),
        ):
            raise ValueError(f"The result was decoded with {name}, which this graph lacks.")
        if task["tokenizer"] != tokenizer.fingerprint or self._drift() > _MAX_DRIFT:
            raise ValueError(
                "The result was decoded by another model: its tokens or their probabilities are "
                "not this one's. Use the first model, or ask the question again."
            )

    def alternatives(self, path: int, position: int, count: int) -> list[NextToken]:
        count = checked_integer(count, 1, MAX_ALTERNATIVES, "count")
        place = self._method.place_in(self.result, self._run, *self._checked(path, position))
        return run_blocking(place.alternatives(count))

    def fork(
        self,
        path: int,
        position: int | None,
        text: str | int | None = None,
        summary: str | None = None,
        emit: Callable[[Event], None] = lambda event: None,
    ) -> dict[str, Any]:
        """Returns the result with the fork added. `emit` is given the run's events."""
        state = run_blocking(self._state(path, position, text, summary))
        graph, result = self._graph.copy({"checkpointer": InMemorySaver()}), self.result
        if "prepare" not in graph.nodes:
            raise ValueError("A fork resumes after the node named prepare, which this graph lacks.")
        config: RunnableConfig = {"configurable": {"thread_id": "fork"}}
        asked = {"messages": result.get("messages", [])[:-1], "format_version": FORMAT_VERSION}
        graph.update_state(config, state | asked, as_node="prepare")
        output: Any = {}
        for mode, chunk in graph.stream(
            None,
            config,
            context=self._run.task["context"] or None,
            stream_mode=["custom", "values"],
            durability="exit",
        ):
            if mode == "custom":
                emit(chunk)
            else:
                output = chunk
        if "answer" not in output:
            raise ValueError("The graph stopped before its vote, as at an interrupt.")
        return {**result, **{key: output[key] for key in (result.keys() & output.keys()) - _KEPT}}

    async def _state(self, path: Any, position: Any, text: Any, summary: Any) -> Update:
        result, run = self.result, self._run
        if not isinstance(text, str | int | None) or not isinstance(summary, str | None):
            raise TypeError("text must be a string or a token id, and summary a string.")
        if summary is None:
            return await self._method.fork_state(result, run, *self._checked(path, position), text)
        if self._method is of_gcot:
            raise ValueError("summary reruns a round of RecRoll, and this graph has no rounds.")
        if position is not None or text is not None:
            raise ValueError("summary reruns a round of RecRoll, and takes no position or text.")
        return await of_recroll.rerun_state(result, run, self._checked(path, 0)[0], summary)

    def _checked(self, path: Any, position: Any) -> tuple[int, int]:
        """Returns both as indices. `path` may count from the end."""
        texts = self.result[f"{self._kind}s"]
        path = checked_integer(path, -len(texts), len(texts) - 1, "path") % len(texts)
        if "token_ids" not in texts[path]:
            raise ValueError(f"That {self._kind} has no token_ids: a node of yours wrote it.")
        most = len(texts[path]["token_ids"])
        return path, checked_integer(position, 0, most, f"A position in that {self._kind}")

    def _drift(self) -> float:
        """Measures how far this model's probabilities are from those of the first text."""
        first, task = self.result[f"{self._kind}s"][0], self._run.task
        if format_of(task).must_be_whole:  # a grammar has changed them
            return 0.0
        ids = first.get("token_ids", [])[:_COMPARED_TOKENS]
        scored = run_blocking(self._run.score(task["token_ids"], ids)) if ids else []
        # A forced token is stored with 1, and a server gives 0 for one that it does not list.
        pairs = zip((token.prob for token in scored), first.get("probs", []), strict=False)
        return fmean([abs(math.log(new / old)) for new, old in pairs if new and 0 < old < 1] or [0])
