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
    """Says that the folder does not hold the latest stage, if that scored lower."""
    last = max(scores, key=_place)
    best, latest = scores.get(kept), scores[last]
    if best is None or latest is None or best <= latest:
        return None
    return (
        f'The folder holds the stage "{kept}", which scored {100 * best:.1f} on the held-out '
        f'questions, where "{last}" scored {100 * latest:.1f}. keep="last" keeps that instead.'
    )


def _place(stage: str) -> int:
    number = stage.removeprefix("step ")
    return -1 if stage == UNTRAINED else int(number) if number.isdecimal() else 0
