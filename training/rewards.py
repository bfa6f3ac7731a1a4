"""Computes the rewards of one question's rollouts, and combines them into advantages."""

import asyncio
import inspect
import math
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, count, pairwise
from statistics import mean
from typing import Any, NamedTuple

from ..experiments import Example
from ..graphs.fingerprint import innermost
from ..nodes.runtime.checks import check_kind
from .rollouts import Rollout, ValueEstimator
from .rows import Graph, Row, traceback_rows, written_rows
from .settings import TrainingSettings

_EPSILON = 1e-4  # as in TRL
RewardFunction = Callable[[Mapping[str, Any], Example], float]

Rewards = Iterable[RewardFunction] | Mapping[RewardFunction, float]

_BUILT_IN = {"score", "credit", "summary", "traceback", "criterion"}
_POINTS_TRIED = 3


class Reward(NamedTuple):
    """A reward for some rows. It is compared with those of the same `name` and `among`."""

    name: str
    value: float
    rows: Sequence[Row]
    weight: float = 1.0
    among: Hashable = None


def advantages(questions: Sequence[Sequence[Reward]], *, gdpo: bool) -> dict[Row, float]:
    """Returns each row's advantage, given the rewards of each question in a batch.

    GDPO (Liu et al., 2026) standardises each reward within its group, and their weighted sum over
    the batch. GRPO standardises only the sum, within each question.
    """
    sums = [_weighted_sums(rewards, standardise=gdpo) for rewards in questions]
    parts = sums if gdpo else [_standardised(one) for one in sums]
    joined = {row: value for part in parts for row, value in part.items()}
    return _standardised(joined) if gdpo else joined


def _weighted_sums(rewards: Sequence[Reward], *, standardise: bool) -> dict[Row, float]:
    groups = defaultdict[Hashable, list[Reward]](list)
    for reward in rewards:
        groups[reward.name, reward.among].append(reward)
    sums = defaultdict[Row, float](float)
    for group in groups.values():
        middle = mean(reward.value for reward in group)
        offsets = [reward.value - middle for reward in group]
        scale = _spread(offsets) if standardise else 1.0
        for reward, offset in zip(group, offsets, strict=True):
            for row in reward.rows:
                sums[row] += reward.weight * offset / scale
    return sums


def _standardised(sums: dict[Row, float]) -> dict[Row, float]:
    """Divides by the spread. It does not centre, so that a row with no signal stays at 0."""
    scale = _spread(sums.values())
    return {row: value / scale for row, value in sums.items()}


def _spread(offsets: Collection[float]) -> float:
    return math.sqrt(sum(one**2 for one in offsets) / max(1, len(offsets) - 1)) + _EPSILON


def weighted_rewards(rewards: Rewards) -> dict[RewardFunction, float]:
    """Checks the user's rewards, and gives each a unique name for the log and the record."""
    if isinstance(rewards, str) or not isinstance(rewards, Iterable):
        raise TypeError("rewards must be a list of functions, or a dict of them and their weights.")
    given: Any = rewards
    # By identity, since an instance of a dataclass may have no hash.
    listed = (
        given.items() if isinstance(given, Mapping) else {id(f): (f, 1.0) for f in given}.values()
    )
    names, weights = {*_BUILT_IN}, dict[RewardFunction, float]()
    for function, weight in listed:
        check_kind("A reward", function, "__call__", "a function")
        stem = name_of(function if hasattr(function, "__name__") else innermost(function))
        numbered = chain([stem], (f"{stem}_{number}" for number in count(2)))
        names.add(name := next(one for one in numbered if one not in names))
        if not (isinstance(weight, int | float) and math.isfinite(weight)):
            raise ValueError(f"The weight of {name} must be a finite number, not {weight!r}.")
        if inspect.iscoroutinefunction(function) or not _takes_two(function):
            raise TypeError(f"The reward {name} must be a plain function of (result, example).")
        named: Any = partial(function)
        named.__name__ = name
        weights[named] = weight
    return weights


def _takes_two(function: RewardFunction) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        pass
    return True


def name_of(function: RewardFunction) -> str:
    return getattr(function, "__name__", type(function).__name__)


class Group:
    """The rollouts of one question. Only sampled text is rewarded, not the greedy answers."""

    def __init__(
        self,
        example: Example,
        runs: Sequence[Rollout],
        values: ValueEstimator,
        training: TrainingSettings,
    ) -> None:
        self._example, self._runs, self._values, self._training = example, runs, values, training
        self._reasoning, self._summaries = (
            [[written_rows(run, i, [purpose]) for i in range(len(run.decided))] for run in runs]
            for purpose in ("reasoning", "summary")
        )

    def user_rewards(self, own: Mapping[RewardFunction, float]) -> list[Reward]:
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
        users, training, work = self.user_rewards(own), self._training, []
        for run in range(len(self._runs)):
            work.append(self._credit(run))
            if training.summary_weight:
                work.append(self._for_summaries(run))
            if training.traceback_weight:
                work.append(self._for_tracebacks(run, graph, random.Random(seed + run)))
        return [*chain.from_iterable(await asyncio.gather(*work)), *users]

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
        """Rewards each summary with V(continuing from it) - V(a fresh retry)."""
        rollout, weight = self._runs[run], self._training.summary_weight

        async def reward(index: int, rows: list[Row]) -> Reward:
            kept, fresh = await asyncio.gather(
                self._values.with_summary(rollout.rolled_back[index]),
                self._values.without_summary(rollout.decided[index]),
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

    def _call(self, function: RewardFunction, run: Rollout) -> float:
        value: Any = function(run.result, self._example)
        if not (hasattr(value, "__float__") and math.isfinite(value)):
            raise ValueError(
                f"The reward {name_of(function)} must return a finite number, not {value!r}."
            )
        return float(value)
