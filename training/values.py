"""Estimates the value of a state: the mean score of runs that go on from it."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import mean
from typing import Any

from ..experiments import Example
from ..nodes import RecRollState
from ..nodes.decoding.generate import derive_seed
from ..nodes.recroll.trace.segments import trace_ids
from .rollouts import Played, Player


class Values:
    """The values of one question's states. Each is the mean score of at least `count` runs.

    The group's own runs count, and runs that reach the same trace share an estimate.
    """

    def __init__(
        self, player: Player, example: Example, runs: Sequence[Played], count: int, seed: int
    ) -> None:
        self._player, self._example, self._count, self._seed = player, example, count, seed
        self._estimates: dict[Hashable, asyncio.Future[float]] = {}
        self._seen = defaultdict[Hashable, list[float]](list)
        self.scores = [player.task.score(run.result["answer"], example) for run in runs]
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
            self._player.score_from(node, state, self._example, derive_seed(self._seed, key, n))
            for n in range(self._count - len(seen))
        )
        return mean([*seen, *await asyncio.gather(*more)])

    def _key(self, node: str, state: RecRollState) -> Hashable:
        place = (node, state["round"], state["rollback_to"], *trace_ids(state["trace"]))
        settings = self._player.graph.settings
        if settings.final_answer in (None, "last") and "stable" not in (settings.criteria or ()):
            return place
        return (*place, *(one["answer"] for one in [*state["history"], state["current"]]))
