"""Combines rewards into one advantage for each row, by GDPO or by GRPO."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from statistics import mean
from typing import NamedTuple

from .rows import Row

_EPSILON = 1e-4  # as in TRL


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
