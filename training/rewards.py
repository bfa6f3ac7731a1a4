"""Computes the rewards of the rows of one question's runs."""

import asyncio
import math
import random
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from statistics import mean
from typing import Any

from ..experiments import Example
from .advantages import Reward
from .rollouts import Played
from .rows import Graph, Row, traceback_rows, written_rows
from .settings import TrainingSettings
from .values import Values

RewardFunction = Callable[[Mapping[str, Any], Example], float]

_POINTS_TRIED = 3


def name_of(function: RewardFunction) -> str:
    return getattr(function, "__name__", type(function).__name__)


class Group:
    """The runs of one question. Their answers are extracted greedily, and get no reward."""

    def __init__(
        self, example: Example, runs: Sequence[Played], values: Values, training: TrainingSettings
    ) -> None:
        self._example, self._runs, self._values, self._training = example, runs, values, training
        self._reasoning, self._summaries = (
            [[written_rows(run, i, [purpose]) for i in range(len(run.decided))] for run in runs]
            for purpose in ("reasoning", "summary")
        )

    def paid(self, own: Mapping[RewardFunction, float]) -> list[Reward]:
        """Returns the rewards of the user's own functions."""
        return [
            Reward(name_of(function), self._call(function, run), self._credited(index), weight)
            for function, weight in own.items()
            for index, run in enumerate(self._runs)
        ]

    async def rewards(
        self, graph: Graph, own: Mapping[RewardFunction, float], seed: int
    ) -> list[Reward]:
        """Returns every reward that is switched on."""
        paid, training, work = self.paid(own), self._training, []
        for run in range(len(self._runs)):
            work.append(self._credit(run))
            if training.summary_weight:
                work.append(self._for_summaries(run))
            if training.traceback_weight:
                work.append(self._for_tracebacks(run, graph, random.Random(seed + run)))
        return [*chain.from_iterable(await asyncio.gather(*work)), *paid]

    async def _credit(self, run: int) -> list[Reward]:
        scores, rounds = self._values.scores, self._rows_by_round(run)
        if self._training.credit != "value":
            return [Reward("credit", scores[run], self._credited(run))]
        # VinePPO: a round earns V(after it) - V(before it).
        between = self._runs[run].rolled_back[: len(rounds) - 1]
        values = await asyncio.gather(*map(self._values.with_summary, between))
        changes = [
            after - before for before, after in pairwise([mean(scores), *values, scores[run]])
        ]
        return [
            Reward("credit", change, rows, among=index)
            for index, (change, rows) in enumerate(zip(changes, rounds, strict=True))
        ]

    async def _for_summaries(self, run: int) -> list[Reward]:
        """Rewards each summary with the value of going on from it, less that of a retry."""
        played, weight = self._runs[run], self._training.summary_weight

        async def reward(index: int, rows: list[Row]) -> Reward:
            kept, fresh = await asyncio.gather(
                self._values.with_summary(played.rolled_back[index]),
                self._values.without_summary(played.decided[index]),
            )
            return Reward("summary", kept - fresh, rows, weight, among=index)

        written = enumerate(self._summaries[run])
        return await asyncio.gather(*(reward(index, rows) for index, rows in written if rows))

    async def _for_tracebacks(self, run: int, graph: Graph, rng: random.Random) -> list[Reward]:
        """Rewards each rollback point tried with its value, less the mean of them all."""
        rewards, weight = [], self._training.traceback_weight
        for state in self._runs[run].decided[:-1]:
            offered = traceback_rows(state, graph)
            points = sorted(offered, key=lambda p: (p != state["rollback_to"], rng.random()))
            if len(tried := points[:_POINTS_TRIED]) > 1:
                work = (self._values.rolling_back_to(state, point) for point in tried)
                values, among = await asyncio.gather(*work), (run, state["round"])
                rewards += [
                    Reward("traceback", value - mean(values), [offered[point]], weight, among)
                    for point, value in zip(tried, values, strict=True)
                ]
        return rewards

    def _rows_by_round(self, run: int) -> list[list[Row]]:
        pairs = zip(self._reasoning[run], self._summaries[run], strict=True)
        return [reasoning + summary for reasoning, summary in pairs]

    def _credited(self, run: int) -> list[Row]:
        """Returns the rows that share a reward for the whole run."""
        rounds = self._rows_by_round(run)
        return rounds[-1] if self._training.credit == "none" else [*chain(*rounds)]

    def _call(self, function: RewardFunction, run: Played) -> float:
        value: Any = function(run.result, self._example)
        if not (hasattr(value, "__float__") and math.isfinite(value)):
            raise ValueError(
                f"The reward {name_of(function)} must return a finite number, not {value!r}."
            )
        return float(value)
