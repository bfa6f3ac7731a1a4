"""Samples rollouts from the real RecRoll graph, and estimates the values of their states."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any, TypeVar

from ..experiments import Example, Task
from ..experiments.runner import run_on_a_thread
from ..experiments.tasks.task import graph_input
from ..graphs import ReasoningGraph, RecRollSettings
from ..graphs.rewiring import entered_at
from ..nodes import ReasoningInput, RecRollOutput, RecRollState
from ..nodes.decoding.generate import derive_seed
from ..nodes.recroll.state import trace_ids

T = TypeVar("T")

# More rollouts at once would evict one another's prefixes from the KV cache.
RUNS_AT_ONCE = 32


@dataclass(frozen=True)
class Rollout:
    """A finished run, with the states that it went through."""

    result: RecRollOutput
    decided: list[RecRollState]
    """Each round's state once its rollback point is chosen, and before the feedback."""
    rolled_back: list[RecRollState]
    """Each round's state after the feedback. The next round begins there."""


class RolloutWorker:
    """Runs a graph on a task's questions, and records every model call."""

    def __init__(self, graph: ReasoningGraph[RecRollSettings], task: Task, **context: Any) -> None:
        self.graph, self.task, self._context = graph, task, context
        self._in_flight = asyncio.Semaphore(RUNS_AT_ONCE)
        self._from = {
            node: ReasoningGraph.of(entered_at(graph, node), graph.backend, graph.settings)
            for node in ("generate", "feedback")
        }

    def gather(self, work: Iterable[Awaitable[T]]) -> list[T]:
        """Awaits all at once, so that their requests share forward passes."""

        async def together() -> list[T]:
            self._in_flight = asyncio.Semaphore(RUNS_AT_ONCE)  # it belongs to one event loop
            return await asyncio.gather(*work)

        return run_on_a_thread(together())

    async def rollout(self, example: Example, seed: int) -> Rollout:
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
        return Rollout(result, after["criteria"], after["feedback"])

    async def score_from(self, node: str, state: Any, example: Example, seed: int) -> float:
        """Goes on from a state at a node, and scores the answer that the run ends with."""
        without_input = {key: state[key] for key in state.keys() - ReasoningInput.__annotations__}
        async with self._in_flight:
            context = {"seed": seed, "record_calls": False}
            result = await self._from[node].ainvoke(without_input, context=context)
        return self.task.score(result["answer"], example)


class ValueEstimator:
    """Estimates V(state) for one question: the mean score of at least `count` runs from there.

    The group's own runs count, and runs that reach the same trace share an estimate.
    """

    def __init__(
        self,
        worker: RolloutWorker,
        example: Example,
        runs: Sequence[Rollout],
        count: int,
        seed: int,
    ) -> None:
        self._worker, self._example, self._count, self._seed = worker, example, count, seed
        self._estimates: dict[Hashable, asyncio.Future[float]] = {}
        self._seen = defaultdict[Hashable, list[float]](list)
        self.scores = [worker.task.score(run.result["answer"], example) for run in runs]
        for run, score in zip(runs, self.scores, strict=True):
            for state in run.rolled_back:
                self._seen[self._key("generate", state)].append(score)

    async def with_summary(self, rolled_back: RecRollState) -> float:
        return await self._of("generate", rolled_back)

    async def without_summary(self, decided: RecRollState) -> float:
        """Returns the value of a fresh retry, from the same point and with as many rounds left."""
        kept = decided["trace"][: decided["rollback_to"]]
        return await self._of("feedback", {**decided, "trace": kept, "summary": ""})

    async def rolling_back_to(self, decided: RecRollState, point: int) -> float:
        return await self._of("feedback", {**decided, "rollback_to": point})

    def _of(self, node: str, state: Any) -> asyncio.Future[float]:
        key = self._key(node, state)
        if key not in self._estimates:
            self._estimates[key] = asyncio.ensure_future(self._estimate(node, state, key))
        return self._estimates[key]

    async def _estimate(self, node: str, state: RecRollState, key: Hashable) -> float:
        seen = self._seen[key]
        more = (
            self._worker.score_from(node, state, self._example, derive_seed(self._seed, key, n))
            for n in range(self._count - len(seen))
        )
        return mean([*seen, *await asyncio.gather(*more)])

    def _key(self, node: str, state: RecRollState) -> Hashable:
        place = (node, state["round"], state["rollback_to"], *trace_ids(state["trace"]))
        settings = self._worker.graph.settings
        if settings.final_answer in (None, "last") and "stable" not in (settings.criteria or ()):
            return place
        return (*place, *(one["answer"] for one in [*state["history"], state["current"]]))
