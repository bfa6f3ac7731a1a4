"""Chooses the confidence below which a turn is handed over, from a few labelled cases."""

import math
from collections.abc import Iterable


def threshold_for(wrong: Iterable[float], count: int, mistakes: float) -> float:
    """Returns the lowest threshold that on average lets through this share of mistakes.

    `wrong` has the confidence of each wrong answer among `count`. This is conformal risk control
    (Angelopoulos et al. 2022): the next case counts as one more mistake than those that pass.
    """
    if isinstance(mistakes, bool) or not (isinstance(mistakes, int | float) and 0 < mistakes < 1):
        raise ValueError(f"mistakes must be a share above 0 and below 1, not {mistakes!r}.")
    if (allowed := math.floor(mistakes * (count + 1) + 1e-9) - 1) < 0:
        raise ValueError(
            f"Keeping mistakes to {mistakes:g} takes at least {math.ceil(1 / mistakes) - 1} "
            f"labelled cases, and there are {count}."
        )
    held_back = sorted(wrong, reverse=True)[allowed:]
    return min(1.0, (math.floor(held_back[0] * 1000) + 1) / 1000) if held_back else 0.0
