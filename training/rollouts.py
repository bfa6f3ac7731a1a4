"""Runs the real RecRoll graph, from a question or from one of its states."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..experiments import Example, Task
from ..experiments.batch import graph_input
from ..experiments.runner import run_on_a_thread
from ..graphs import ReasoningGraph, RecRollSettings
from ..graphs.recroll import wired
from ..nodes import ReasoningInput, RecRollNodes, RecRollOutput, RecRollState

T = TypeVar("T")

# Any more would push one another's prefixes out of the cache, between the calls of a round.
RUNS_AT_ONCE = 32


@dataclass(frozen=True)
class Played:
    """A finished run, with the states that it went through."""

    result: RecRollOutput
    decided: list[RecRollState]
    """Each round's state once its rollback point is chosen, and before the feedback."""
    rolled_back: list[RecRollState]
    """Each round's state after the feedback. The next round begins there."""


class Player:
    """Plays a task's questions on a graph, with every model call recorded."""

    def __init__(self, graph: ReasoningGraph[RecRollSettings], task: Task, **context: Any) -> None:
        self.graph, self.task, self._context = graph, task, context
        self._in_flight = asyncio.Semaphore(RUNS_AT_ONCE)
        nodes = RecRollNodes(graph.backend, graph.settings, **graph._given)
        self._from = {
            node: ReasoningGraph.of(wired(nodes, node).compile(), graph.backend, graph.settings)
            for node in ("generate", "feedback")
        }

    def play_all(self, work: Iterable[Awaitable[T]]) -> list[T]:
        """Awaits all at once, so that their requests share forward passes."""

        async def gather() -> list[T]:
            self._in_flight = asyncio.Semaphore(RUNS_AT_ONCE)  # it belongs to one event loop
            return await asyncio.gather(*work)

        return run_on_a_thread(gather())

    async def play(self, example: Example, seed: int) -> Played:
        context = {**example.settings, **self._context, "seed": seed, "record_calls": True}
        after: dict[str, list[Any]] = {"criteria": [], "feedback": [], "finish": []}
        node = ""
        async with self._in_flight:
            async for mode, value in self.graph.astream(
                graph_input(example),
                context=context,
                stream_mode=["updates", "values"],
                output_keys=list(RecRollState.__annotations__),
            ):
                if mode == "updates":
                    [node] = value
                elif node in after:
                    after[node].append(value)
        [end] = after["finish"]
        result: Any = {key: end[key] for key in RecRollOutput.__annotations__ if key in end}
        return Played(result, after["criteria"], after["feedback"])

    async def score_from(self, node: str, state: Any, example: Example, seed: int) -> float:
        """Goes on from a state at a node, and scores the answer that the run ends with."""
        without_input = {key: state[key] for key in state.keys() - ReasoningInput.__annotations__}
        async with self._in_flight:
            context = {"seed": seed, "record_calls": False}
            result = await self._from[node].ainvoke(without_input, context=context)
        return self.task.score(result["answer"], example)
