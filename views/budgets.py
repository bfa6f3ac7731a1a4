"""Says which method to use at which budget."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

Point = Mapping[str, Any]
"""A row of `Results.by_budget()`."""

COSTS = ("seconds", "tokens")
_STANDARD_ERRORS_IN_AN_INTERVAL = 2 * 1.96


def advice(points: Sequence[Point], cost: str) -> str:
    """Names the best method from each cost on. A dearer one must gain over a standard error."""
    priced = [point for point in points if not math.isnan(point[cost])]
    priced.sort(key=lambda point: (point[cost], -point["score"], not point["is_measured"]))
    if len({point["method"] for point in priced}) < 2:
        return ""
    steps = [priced[0]]
    for point in priced:
        noise = (point["score_high"] - point["score_low"]) / _STANDARD_ERRORS_IN_AN_INTERVAL
        if point["score"] > steps[-1]["score"] + noise:
            steps.append(point)
    rest = "" if len(steps) > 1 else ", as nothing dearer is clearly better"
    named = "; ".join(_step(step, cost) for step in steps)
    unknown = ", ".join(point["method"] for point in points if math.isnan(point[cost]))
    left_out = f" Left out, as their {cost} are not known: {unknown}." if unknown else ""
    return f"By {cost} for one question, use {named}{rest}.{left_out}"


def _step(point: Point, cost: str) -> str:
    budget = f" with {point['budget']}" if point["budget"] else ""
    amount = f"{point[cost]:,.0f}" if point[cost] >= 10 else f"{point[cost]:.2g}"
    # The curve bears the name of its dearest method, which may spell another budget.
    own = point["budget"].partition("=")[0]
    name = re.sub(rf" {own}=\d+\b", "", point["method"]) if own else point["method"]
    return f"{name}{budget} from {amount} {cost} (score {100 * point['score']:.0f})"
