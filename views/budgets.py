"""Says which method to use at which budget."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Point = Mapping[str, Any]
"""A row of `Results.by_budget()`."""

COSTS = ("seconds", "tokens")
_STANDARD_ERRORS_IN_AN_INTERVAL = 2 * 1.96


def advice(points: Sequence[Point], cost: str) -> str:
    """Names the best method from each cost on. A dearer one must gain over a standard error."""
    priced = sorted((p for p in points if not math.isnan(p[cost])), key=lambda p: p[cost])
    if len({point["method"] for point in priced}) < 2:
        return ""
    steps = [priced[0]]
    for point in priced:
        noise = (point["score_high"] - point["score_low"]) / _STANDARD_ERRORS_IN_AN_INTERVAL
        if point["score"] > steps[-1]["score"] + noise:
            steps.append(point)
    rest = "" if len(steps) > 1 else ", as nothing dearer is clearly better"
    named = "; ".join(_step(step, cost) for step in steps)
    return f"By {cost} for one question, use {named}{rest}."


def _step(point: Point, cost: str) -> str:
    budget = f" with {point['budget']}" if point["budget"] else ""
    amount = f"{point[cost]:,.0f}" if point[cost] >= 10 else f"{point[cost]:.2g}"
    return f"{point['method']}{budget} from {amount} (score {100 * point['score']:.0f})"
