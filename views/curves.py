"""Places the two curves that show whether a method's probability or confidence can be acted on."""

import math
from dataclasses import dataclass
from typing import Any

from .report import Report

_BINS, _FEWEST_IN_A_BIN, _MOST_STEPS = 5, 10, 50

Points = list[tuple[float, float]]
"""A curve's (x, y) points, each from 0 to 1."""


@dataclass(frozen=True)
class Curves:
    method: str
    colour: int
    signal: str
    """The column that they are drawn from: probability, or without a selector confidence."""
    reliability: Points
    """The share of right answers against the signal's mean, in bins of about equal size."""
    selective: Points
    """The share of right answers against the share answered, surest first."""


def lay_out(report: Report) -> list[Curves]:
    """Gives the curves of each method whose signal tells some answers from others."""
    table = report.run.to_pandas(metric=report.metric_key)
    areas = (row["auroc"] for row in report.summary.values())
    return [
        _curves(method, colour, table[table.method == method])
        for colour, (method, area) in enumerate(zip(report.methods, areas, strict=True))
        if not math.isnan(area)
    ]


def _curves(method: str, colour: int, rows: Any) -> Curves:
    signal = "probability" if rows.probability.notna().any() else "confidence"
    rows = rows.assign(sure=rows[signal], right=rows.score == 1).dropna(subset="sure")
    bins = min(_BINS, max(2, len(rows) // _FEWEST_IN_A_BIN))
    # Equally sure answers stay together, since no threshold can part them.
    places = rows.sure.rank(method="min") - 1
    binned = rows.groupby(places * bins // len(rows))[["sure", "right"]].mean()
    steps = rows.groupby(places * _MOST_STEPS // len(rows)).right.agg(["sum", "count"])
    given = steps[::-1].cumsum()
    return Curves(
        method,
        colour,
        signal,
        list(zip(binned.sure, binned.right, strict=True)),
        list(zip(given["count"] / len(rows), given["sum"] / given["count"], strict=True)),
    )
