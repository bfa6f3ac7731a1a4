"""Asks one method a task's questions, many at once, and makes a row of each result."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..graphs import ReasoningGraph
from ..nodes.decoding.generate import derive_seed
from .rivals import Rival
from .scores import own_scores
from .store import Row
from .tasks.task import Example, Task

Graph = ReasoningGraph[Any]


@dataclass
class Batch:
    """Runs one method's questions, many at once."""

    name: str
    method: Graph | Rival
    context: dict[str, Any]
    task: Task
    record: Callable[[Row], None]
    is_timed: bool
    own_seeds: bool

    def __post_init__(self) -> None:
        self._clock, self._failures = _SharedClock(), 0
        if isinstance(self.method, Rival):
            return
        is_short = self.task._has_short_answers or self.task.metric == "accuracy"
        if is_short and self.method.settings.answer_format == "auto":
            self.context = {**self.context, "answer_format": "short"}
        # The run's folder is its checkpoint, and a checkpointer would want a thread for each call.
        self.method = self.method.copy({"checkpointer": None})

    async def run(self, examples: Sequence[Example], concurrency: int, bar: Any) -> None:
        waiting = iter(examples)

        async def work() -> None:
            for example in waiting:
                row = await self._answer(example)
                self.record(row)
                if row["error"] is not None:
                    self._failures += 1
                    bar.set_postfix(failed=self._failures, refresh=False)
                bar.update()

        await asyncio.gather(*(work() for _ in range(concurrency)))

    async def _answer(self, example: Example) -> Row:
        row = Row(
            method=self.name,
            id=example.id,
            question=example.question,
            answers=example.answers,
            result=None,
            error=None,
            seconds=None,
        )
        start = self._clock.tick(+1)
        try:
            result = await self._ask(example)
            if self.task._scorer:
                row["scores"] = own_scores(self.task, example, result)
            row["result"] = {key: value for key, value in result.items() if key != "messages"}
        except Exception as error:
            row["error"] = f"{type(error).__name__}: {error}"
        seconds = self._clock.tick(-1) - start
        row["seconds"] = seconds if self.is_timed else None
        return row

    async def _ask(self, example: Example) -> dict[str, Any]:
        context = {**self.context, **example.settings}
        if isinstance(self.method, Rival):
            return await self.method.answer(example, context)
        if self.own_seeds:
            context.setdefault("seed", derive_seed(self.method.settings.seed, example.id))
        return await self.method.ainvoke(graph_input(example), context=context or None)


class _SharedClock:
    """Divides each moment among the questions in flight, so that their times sum to the run's."""

    def __init__(self) -> None:
        self._in_flight, self._share, self._last = 0, 0.0, time.perf_counter()

    def tick(self, change: int) -> float:
        now = time.perf_counter()
        self._share += (now - self._last) / max(1, self._in_flight)
        self._in_flight, self._last = self._in_flight + change, now
        return self._share


def graph_input(example: Example) -> dict[str, Any]:
    if not example._earlier_messages:
        return {"question": example.question}
    return {"messages": [*example._earlier_messages, {"role": "user", "content": example.question}]}
