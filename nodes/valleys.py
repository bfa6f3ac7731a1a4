"""Where a model's confidence dips. Positions count from 1, as in the GCoT paper."""

from collections.abc import Sequence


def is_valley(probs: Sequence[float], t: int, delta: float) -> bool:
    """Eq. 2: from the third token on, a strict local minimum below `delta`."""
    return (
        t >= 3
        and probs[t - 1] < min(delta, probs[t - 2])
        and (t == len(probs) or probs[t - 1] < probs[t])
    )


def first_valley(probs: Sequence[float], delta: float) -> int | None:
    """Eq. 3."""
    return next((t for t in range(1, len(probs) + 1) if is_valley(probs, t, delta)), None)
