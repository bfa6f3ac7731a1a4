"""Compares the stages' held-out scores: which adapter to keep, and whether to stop."""

import math
from collections.abc import Mapping

Scores = Mapping[str, float | None]

UNTRAINED = "untrained"
_STANDARD_ERRORS = 2


def better(first: str, second: str, scores: Scores) -> str:
    """Returns the stage that scored higher; on a tie or without scores, the later one."""
    one, other = scores.get(first), scores.get(second)
    if one is None or other is None or math.isclose(one, other):
        return max(first, second, key=_place)
    return first if one > other else second


def fall(stage: str, scores: Scores, questions: int) -> str | None:
    """Describes how a stage is below the best before it, if by more than chance would explain."""
    known = {name: score for name, score in scores.items() if score is not None}
    if (now := known.get(stage)) is None:
        return None
    best = max((name for name in known if _place(name) <= _place(stage)), key=known.__getitem__)
    # No score from 0 to 1 varies more than one that is either.
    middle = (now + known[best]) / 2
    error = math.sqrt(2 * middle * (1 - middle) / questions)
    if known[best] - now <= _STANDARD_ERRORS * error:
        return None
    return f"the held-out score fell from {100 * known[best]:.0f} ({best}) to {100 * now:.0f}"


def shortfall(kept: str, scores: Scores) -> str | None:
    """Says that the folder does not hold the best stage, or not the latest."""
    known = {name: 100 * score for name, score in scores.items() if score is not None}
    if kept not in known:
        return None
    best, last = max(known, key=known.__getitem__), max(known, key=_place)
    held = f'The folder holds the stage "{kept}", with a held-out score of {known[kept]:.1f}.'
    if known[best] > known[kept]:
        return f'{held} "{best}" scored {known[best]:.1f}.'
    if known[last] < known[kept]:
        return f'{held} "{last}" scored {known[last]:.1f}; the setting keep=last would replace it.'
    return None


def _place(stage: str) -> int:
    number = stage.removeprefix("step ")
    return -1 if stage == UNTRAINED else int(number) if number.isdecimal() else 0
