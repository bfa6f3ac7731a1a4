"""Places the marks in a chart of score against cost, with one curve for each method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .budgets import Point

LEFT, RIGHT, TOP, BOTTOM = 56, 600, 16, 296
_LABEL_CHARACTERS = 26
_CHARACTER_WIDTH, _LINE_HEIGHT = 7, 15
_LEAST_COSTS = {"tokens": 1.0, "seconds": 0.001}


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    low: float
    high: float
    is_measured: bool


@dataclass(frozen=True)
class Curve:
    label: str
    colour: int
    marks: list[Mark]
    """From the cheapest on. The label stands beside the last."""
    label_y: float


@dataclass(frozen=True)
class Chart:
    cost: str
    curves: list[Curve]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    frame: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)


def lay_out(points: Sequence[Point], cost: str) -> Chart | None:
    """Places the points on a logarithmic axis of `cost`. None if no method has that cost."""
    names = list(dict.fromkeys(point["method"] for point in points))
    points = sorted((p for p in points if not math.isnan(p[cost])), key=lambda p: p[cost])
    if not points:
        return None
    least = max(_LEAST_COSTS[cost], points[0][cost]) / 1.3
    most = max(least * 4, points[-1][cost] * 1.3)
    floor = 10 * math.floor(10 * min(point["score_low"] for point in points))
    ceiling = min(100, 10 * math.floor(10 * max(point["score_high"] for point in points) + 1))
    floor = min(floor, ceiling - 10)

    def x(amount: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(max(amount / least, 1), most / least), 1)

    def y(score: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (score * 100 - floor) / (ceiling - floor), 1)

    marks: dict[str, list[Mark]] = {}
    for p in points:
        mark = Mark(
            x(p[cost]), y(p["score"]), y(p["score_low"]), y(p["score_high"]), p["is_measured"]
        )
        marks.setdefault(p["method"], []).append(mark)
    curves: list[Curve] = []
    for name in sorted(marks, key=lambda name: marks[name][-1].y):
        half = _LABEL_CHARACTERS // 2  # long names often differ only at their ends
        label = name if len(name) <= _LABEL_CHARACTERS else f"{name[: half - 1]}…{name[-half:]}"
        line = _free_line(curves, label, marks[name][-1])
        curves.append(Curve(label, names.index(name), marks[name], line))
    rounds = (step * 10.0**power for power in range(-3, 10) for step in (1, 2, 5))
    step = 20 if ceiling - floor > 60 else 10
    return Chart(
        cost,
        curves,
        {f"{amount:,.10g}": x(amount) for amount in rounds if least <= amount <= most},
        {str(score): y(score / 100) for score in range(floor, ceiling + 1, step)},
    )


def _free_line(placed: list[Curve], label: str, end: Mark) -> float:
    """Finds the height nearest to a curve's end at which its label covers no other."""
    taken = [
        curve.label_y
        for curve in placed
        if -len(curve.label) < (curve.marks[-1].x - end.x) / _CHARACTER_WIDTH < len(label)
    ]
    lines = sorted(range(TOP, BOTTOM), key=lambda line: abs(line - end.y))
    free = (i for i in lines if all(abs(i - other) >= _LINE_HEIGHT for other in taken))
    return next(free, end.y)
