"""The paper's equations for branching and confidence."""

import math
from collections.abc import Sequence
from statistics import fmean


def fibonacci_ranks(count: int) -> list[int]:
    """Eq. 1: 1, 2, 3, 5, 8, ..."""
    ranks = [1, 2]
    while len(ranks) < count:
        ranks.append(ranks[-1] + ranks[-2])
    return ranks[:count]


def kept_before_valley(valley: int) -> int:
    """Eq. 4: how many tokens stay when the one before the valley is replaced."""
    return valley - 2


def path_confidence(length: int, longest: int, answer_gaps: Sequence[float]) -> float:
    """Eq. 6. The paper's denominator lacks the 1, and so is zero for one-token paths."""
    if not length or not answer_gaps:
        return 0.0
    return math.log1p(length) / math.log1p(longest) * fmean(answer_gaps)
