"""Lays out a report's charts: score against cost, reliability, and accuracy against coverage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy.optimize import isotonic_regression

from .report import Point, Report

LEFT, RIGHT, TOP, BOTTOM = 56, 600, 16, 396
_LABEL_CHARACTERS = 26
_LINE_HEIGHT = 16
_LEAST_COSTS = {"tokens": 1.0, "seconds": 0.001}

_BINS, _FEWEST_IN_A_BIN, _MAX_STEPS = 5, 10, 50

Points = list[tuple[float, float]]
"""A curve's (x, y) points, each from 0 to 1."""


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
    """From the cheapest on. A line leads from the last to the label, beside the frame."""
    label_y: float


@dataclass(frozen=True)
class Chart:
    cost: str
    curves: list[Curve]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    frame: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)


def cost_chart(points: Sequence[Point], cost: str) -> Chart | None:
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
    order = sorted(marks, key=lambda name: marks[name][-1].y)
    lines = _spread([marks[name][-1].y for name in order])
    curves = [
        Curve(_label(name), names.index(name), marks[name], line)
        for name, line in zip(order, lines, strict=True)
    ]
    rounds = (step * 10.0**power for power in range(-3, 10) for step in (1, 2, 5))
    step = 20 if ceiling - floor > 60 else 10
    return Chart(
        cost,
        curves,
        {f"{amount:,.10g}": x(amount) for amount in rounds if least <= amount <= most},
        {str(score): y(score / 100) for score in range(floor, ceiling + 1, step)},
    )


def _label(name: str) -> str:
    half = _LABEL_CHARACTERS // 2  # long names often differ only at their ends
    return name if len(name) <= _LABEL_CHARACTERS else f"{name[: half - 1]}…{name[-half:]}"


def _spread(heights: list[float]) -> list[float]:
    """Moves sorted heights apart until no label covers another, and keeps them in the frame."""
    step = min(_LINE_HEIGHT, (BOTTOM - TOP) / len(heights))
    firsts = isotonic_regression([y - index * step for index, y in enumerate(heights)]).x
    last = BOTTOM - (len(heights) - 1) * step
    return [round(min(max(y, TOP), last) + index * step, 1) for index, y in enumerate(firsts)]


@dataclass(frozen=True)
class ConfidenceCurves:
    method: str
    colour: int
    signal: str
    """The column that they are drawn from: probability, or without a selector confidence."""
    reliability: Points
    """The share of right answers against the signal's mean, in bins of about equal size."""
    selective: Points
    """The share of right answers against the share answered, surest first."""


def confidence_curves(report: Report) -> list[ConfidenceCurves]:
    """Gives the curves of each method whose signal tells some answers from others."""
    table = report.run.to_pandas(metric=report.metric_key)
    areas = (row["auroc"] for row in report.summary.values())
    return [
        _curves(method, colour, table[table.method == method])
        for colour, (method, area) in enumerate(zip(report.methods, areas, strict=True))
        if not math.isnan(area)
    ]


def _curves(method: str, colour: int, rows: Any) -> ConfidenceCurves:
    signal = "probability" if rows.probability.notna().any() else "confidence"
    rows = rows.assign(sure=rows[signal], right=rows.score == 1).dropna(subset="sure")
    bins = min(_BINS, max(2, len(rows) // _FEWEST_IN_A_BIN))
    # Equally sure answers stay together, since no threshold can part them.
    places = rows.sure.rank(method="min") - 1
    binned = rows.groupby(places * bins // len(rows))[["sure", "right"]].mean()
    steps = rows.groupby(places * _MAX_STEPS // len(rows)).right.agg(["sum", "count"])
    given = steps[::-1].cumsum()
    return ConfidenceCurves(
        method,
        colour,
        signal,
        list(zip(binned.sure, binned.right, strict=True)),
        list(zip(given["count"] / len(rows), given["sum"] / given["count"], strict=True)),
    )
