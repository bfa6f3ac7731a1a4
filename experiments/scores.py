"""Scores the answers in a stored row."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..nodes.voting.candidate import candidates_of
from ..nodes.voting.selector.values import kind_of
from .field_scores import marks_of
from .metrics import METRICS
from .store import Row
from .tasks.task import Example, Task


def candidates(result: Mapping[str, Any]) -> list[str]:
    """Lists the returned answer, and that of every path or round."""
    return [result["answer"], *(one.record["answer"] for one in candidates_of(result))]


def own_scores(task: Task, example: Example, result: Mapping[str, Any]) -> dict[str, float]:
    """Scores each candidate by the task's own scorer. One that it cannot cope with gets 0."""
    scores = {result["answer"]: task.score(result["answer"], example)}
    for text in dict.fromkeys([*candidates(result), result.get("reasoning", "")]):
        if text not in scores:
            with suppress(Exception):
                scores[text] = task.score(text, example)
    return scores


def score(row: Row, text: str, metric: str) -> float:
    if metric in METRICS:
        return _built_in(metric, text, tuple(row["answers"])) if row["answers"] else 0.0
    return row.get("scores", {}).get(text, 0.0)


@lru_cache(maxsize=2**15)
def _built_in(metric: str, text: str, golds: tuple[str, ...]) -> float:
    """Scores by a built-in metric. It is cached, since a sweep repeats the same answers."""
    return METRICS[metric](text, golds)


def metric_columns(metric: str) -> list[str]:
    """Names the metrics that are reported with `metric`, which comes first."""
    free_form = ["match", "exact_match", "f1"]
    return list(dict.fromkeys([metric, *free_form] if metric in free_form else [metric]))


def question_record(row: Row, metric: str) -> dict[str, Any]:
    """Makes a table's row for one question. A question that failed scores 0."""
    result = row["result"] or {"answer": "", "reasoning": ""}
    usage = result.get("usage", {})

    def scored(text: str, name: str = metric) -> float:
        return score(row, text, name) if row["result"] else 0.0

    return {
        "method": row["method"],
        "id": row["id"],
        "question": row["question"],
        "gold": row["answers"],
        "answer": result["answer"],
        "score": scored(result["answer"]),
        **{name: scored(result["answer"], name) for name in metric_columns(metric)[1:]},
        "best_candidate": max(map(scored, set(candidates(result)))),
        "reasoning_score": scored(result.get("reasoning", "")),
        "confidence": result.get("confidence"),
        "probability": result.get("probability"),
        "abstained": result.get("abstained", False),
        "prompt_tokens": usage.get("prompt_tokens"),
        "tokens": usage.get("generated_tokens"),
        "seconds": row["seconds"],
        "error": row["error"],
        "reasoning": result.get("reasoning", ""),
    }


def field_records(row: Row) -> Iterator[dict[str, Any]]:
    """Makes a table's row for each labelled field. One that is missing has no confidence."""
    result = row["result"] or {"answer": ""}
    for pointer, is_right in marks_of(result["answer"], row["answers"][0]).items():
        yield {
            "method": row["method"],
            "field": kind_of(pointer),
            "is_right": is_right,
            "confidence": result.get("fields", {}).get(pointer, {}).get("confidence"),
        }


def path_records(row: Row, metric: str) -> Iterator[dict[str, Any]]:
    paths = (row["result"] or {}).get("paths", [])
    # A dropped path is neither right nor wrong, and leaves its forks nothing to compare with.
    dropped = {index for index, path in enumerate(paths) if path["finish_reason"] == "dropped"}
    for path in (p for i, p in enumerate(paths) if not dropped & {i, p["parent"]}):
        yield {
            "method": row["method"],
            "id": row["id"],
            "rank": path["ranks"][0],
            "is_fork": path["parent"] is not None,
            "is_right": score(row, path["answer"], metric) == 1,
        }
