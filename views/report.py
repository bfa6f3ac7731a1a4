"""Formats a run's tables and its advice on budgets, for the terminal and the page alike."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

_METRICS = {
    "accuracy": "Accuracy",
    "match": "MATCH",
    "exact_match": "Exact match",
    "f1": "F1",
    "bleu": "BLEU",
    "gym_score": "Gym score",
    "right_calls": "Right calls",
    "fields": "Fields right",
}
_BACKTRACKING = {
    "questions": "Questions forked",
    "branches": "Branches forked",
    "fixed": "Fixed",
    "broke": "Broke",
}

Point = Mapping[str, Any]
"""A row of `Results.by_budget()`."""
Gain = Callable[[int, int], tuple[float, float, float]]
"""Gives one point's gain over another, and its paired interval, by their rows' numbers."""

COSTS = ("seconds", "tokens")


@runtime_checkable
class Comparison(Protocol):
    """The parts of `experiments.Results` that a report reads."""

    def summary(self, *, metric: str | None = None, baseline: str | None = None) -> Any: ...
    def to_pandas(self, *, metric: str | None = None) -> Any: ...
    def result(self, method: str, id: int) -> dict[str, Any]: ...
    def _curves(self, metric: str | None) -> Any: ...
    def by_field(self) -> Any: ...
    def by_rank(self) -> Any: ...
    def backtracking(self) -> Any: ...


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    caption: str


@dataclass(frozen=True)
class Report:
    task: str
    metric: str
    summary: Mapping[str, Mapping[str, Any]]
    tables: list[Table]
    warnings: list[str]
    run: Comparison
    metric_key: str
    methods: list[str]
    """Their names in `run`, in the order of `summary`."""
    points: list[Point]
    advice: list[str]


def describe(run: Comparison, *, metric: str | None = None, baseline: str | None = None) -> Report:
    frame = run.summary(metric=metric, baseline=baseline)
    names = {m: m + " (sees gold)" * bool(sees) for m, sees in frame["sees_gold"].items()}
    summary = frame.rename(index=names).to_dict("index")
    used, baseline = frame.attrs["metric"], frame.attrs["baseline"]
    title = _METRICS.get(used, "Score")
    ranks = run.by_rank().rename(columns=names)
    fields = run.by_field().rename(columns=names)
    forks = run.backtracking().rename(index=names).to_dict("index")
    tables = [
        _table(
            "Method",
            {name: _scores(row, title) for name, row in summary.items()},
            "Scores out of 100, with 95% intervals. Costs are for one question."
            + f" Differences are from {baseline}, on the same questions." * (len(summary) > 1),
        ),
        _table(
            "Method",
            {name: _details(row, used) for name, row in summary.items()},
            "The best candidate is picked with the gold answer."
            + " AUROC is how often a right answer has more confidence than a wrong one."
            * bool(frame["auroc"].notna().any())
            + " With a selector, it is that of the probability. Scores count the answers that it "
            "abstained on too." * bool(frame["probability"].notna().any()),
        ),
        _table(
            "Field",
            {
                field or "(the value)": {name: _figure(share) for name, share in row.items()}
                for field, row in fields.to_dict("index").items()
            },
            "The percentage of right values. The AUROC above is that of single fields.",
        ),
        _table(
            "Rank",
            {
                str(rank): {name: _figure(share) for name, share in row.items()}
                for rank, row in ranks.loc[:, ranks.count() > 1].to_dict("index").items()
            },
            "The percentage of right paths at each first-token rank, before backtracking.",
        ),
        _table(
            "Method",
            {
                name: {header: _figure(row[key]) for key, header in _BACKTRACKING.items()}
                for name, row in forks.items()
            },
            "Percentages. Of the branches that forked, a fork fixed a wrong answer, or broke a "
            "right one.",
        ),
    ]
    warnings = [
        f"{name}: {row[key]} of {row['n'] + row['missing']} questions {state}."
        for name, row in summary.items()
        for key, state in {"failed": "failed, and score 0", "missing": "have not run"}.items()
        if row[key]
    ]
    filled = [table for table in tables if table.rows]
    curves = run._curves(metric)
    points: list[Point] = [
        {**point, "method": names[point["method"]]} for point in curves.table.to_dict("records")
    ]
    usable = {i: one for i, one in enumerate(points) if not summary[one["method"]]["sees_gold"]}
    sentences = [sentence for cost in COSTS if (sentence := advice(usable, curves.gain, cost))]
    task, methods = frame.attrs["task"], list(names)
    return Report(task, title, summary, filled, warnings, run, used, methods, points, sentences)


def _scores(row: Mapping[str, Any], title: str) -> dict[str, str]:
    return {
        "n": str(row["n"]),
        title: _interval(row, "score"),
        "Difference": _interval(row, "difference", form="+.1f"),
        "Tokens": _figure(row["tokens"], 1, ",.0f"),
        "Seconds": _figure(row["seconds"], 1, ".2f"),
    }


def _details(row: Mapping[str, Any], metric: str) -> dict[str, str]:
    return {
        **{
            name: _figure(row[key])
            for key, name in _METRICS.items()
            if key in row.keys() - {metric}
        },
        "Best candidate": _figure(row["best_candidate"]),
        "AUROC": _interval(row, "auroc", 1, ".2f"),
        "Mean probability": _figure(row["probability"]),
        "Abstained": _figure(row["abstained"] or math.nan),
    }


def _table(corner: str, rows: Mapping[str, Mapping[str, str]], caption: str) -> Table:
    """Builds a table without its empty rows and columns."""
    rows = {name: row for name, row in rows.items() if any(row.values())}
    headers = [h for h in next(iter(rows.values()), {}) if any(row[h] for row in rows.values())]
    cells = [[name, *(row[header] for header in headers)] for name, row in rows.items()]
    return Table([corner, *headers], cells, caption)


def _interval(row: Mapping[str, Any], key: str, scale: int = 100, form: str = ".1f") -> str:
    value, low, high = (_figure(row[key + end], scale, form) for end in ("", "_low", "_high"))
    return f"{value} [{low}, {high}]" if low else value


def _figure(value: float, scale: int = 100, form: str = ".1f") -> str:
    return "" if math.isnan(value) else format(value * scale, form)


def advice(points: Mapping[int, Point], gain: Gain, cost: str) -> str:
    """Says which method to use at each cost. A dearer one's paired gain must be clear of 0."""
    priced = [index for index, point in points.items() if not math.isnan(point[cost])]
    priced.sort(key=lambda i: (points[i][cost], -points[i]["score"], not points[i]["is_measured"]))
    if len({points[index]["method"] for index in priced}) < 2:
        return ""

    def lead(index: int, baseline: int) -> str:
        value, low, high = (f"{100 * figure:+.0f}" for figure in gain(index, baseline))
        return f"{value} [{low}, {high}]"

    chosen = priced[0]
    steps = [_advice_step(points[chosen], cost, "")]
    for index in priced[1:]:
        if points[index]["score"] > points[chosen]["score"] and gain(index, chosen)[1] > 0:
            steps.append(_advice_step(points[index], cost, f", a gain of {lead(index, chosen)}"))
            chosen = index
    best = max(priced[priced.index(chosen) :], key=lambda index: points[index]["score"])
    said = f"By {cost} for one question, use {'; '.join(steps)}"
    if best == chosen:
        said += "." if steps[1:] else ", as nothing dearer scored higher."
    else:
        shared = not math.isnan(gain(best, chosen)[0])
        doubt = (
            f"cannot tell whether {_name(points[best])} is better than {_name(points[chosen])}: "
            + (f"its lead is {lead(best, chosen)}." if shared else "they have none in common.")
        )
        said = f"{said}. These questions " if steps[1:] else f"By {cost}, these questions "
        said += doubt
    unknown = ", ".join(point["method"] for point in points.values() if math.isnan(point[cost]))
    return said + f" Left out, as their {cost} are not known: {unknown}." * bool(unknown)


def _advice_step(point: Point, cost: str, gain: str) -> str:
    amount = f"{point[cost]:,.0f}" if point[cost] >= 10 else f"{point[cost]:.2g}"
    return f"{_name(point)} from {amount} {cost} (score {100 * point['score']:.0f}{gain})"


def _name(point: Point) -> str:
    if not (own := point["budget"].partition("=")[0]):
        return point["method"]
    # A curve is named after its costliest method, such as "gcot k=9", whatever this point's budget.
    return re.sub(rf" {own}=\d+\b", "", point["method"]) + f" with {point['budget']}"
