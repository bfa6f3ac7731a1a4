"""Where a model's confidence dips. Positions count from 1, as in the GCoT paper."""

import math
from collections.abc import Sequence
from statistics import fmean


def is_valley(probs: Sequence[float], t: int, delta: float) -> bool:
    """Eq. 2: from the third token on, a strict local minimum below `delta`."""
    return (
        t >= 3
        and probs[t - 1] < min(delta, probs[t - 2])
        and (t == len(probs) or probs[t - 1] < probs[t])
    )


def valleys(probs: Sequence[float], delta: float) -> list[int]:
    """The set S of Eq. 2, in order. Its first member is the b of Eq. 3."""
    return [t for t in range(1, len(probs) + 1) if is_valley(probs, t, delta)]


def geometric_mean(probs: Sequence[float]) -> float:
    """How likely a text is, whatever its length."""
    return math.exp(fmean(map(math.log, probs))) if probs and min(probs) > 0 else 0.0
