"""Chooses the paths of a search that a model should learn from."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ..experiments import Example, Task
from ..nodes.formats import format_of
from ..nodes.gcot.state import Path
from .held_out import can_score

_PATHS_KEPT = 2  # of one question, so that the easy ones do not crowd out the rest


def paths_to_learn(
    result: Mapping[str, Any], example: Example, task: Task, min_confidence: float
) -> list[Path]:
    """Returns the heaviest whole paths whose answer is right, or one that the search is sure of.

    A path that the verifier did not pass is never among them.
    """
    paths: list[Path] = result["paths"]
    if can_score(task, example):
        good = [one for one in paths if one["answer"] and task.score(one["answer"], example) == 1]
    else:
        good = _backers(result) if _is_sure(result, min_confidence) else []
    whole = [p for p in good if p["finish_reason"] == "stop" and p["verifier_score"] in (None, 1)]
    return sorted(whole, key=lambda path: -path["weight"])[:_PATHS_KEPT]


def _backers(result: Mapping[str, Any]) -> list[Path]:
    winner = result["paths"][result["best_path"]]["cluster"]
    return [] if winner is None else [one for one in result["paths"] if one["cluster"] == winner]


def _is_sure(result: Mapping[str, Any], min_confidence: float) -> bool:
    if result["abstained"] or result["unsupported"]:
        return False
    if result["probability"] is not None:
        return result["probability"] >= min_confidence
    if result["paths"][result["best_path"]]["verifier_score"] == 1:
        return _lead(result) >= min_confidence  # however unlikely it was before it passed
    if not format_of(result).follows_reasoning:
        return result["confidence"] >= min_confidence
    # One branch can outweigh all others, but it is no majority.
    branches = {path["ranks"][0] for path in _backers(result)}
    return len(branches) > 1 and _lead(result) >= min_confidence


def _lead(result: Mapping[str, Any]) -> float:
    """Returns the winner's share of the vote between it and its strongest rival.

    A share of all votes would count against it the many wrong answers that are each given once.
    """
    weights = defaultdict[int | None, float](float)
    for path in result["paths"]:
        weights[path["cluster"]] += path["weight"]
    own = weights.pop(result["paths"][result["best_path"]]["cluster"])
    return own and own / (own + max(weights.values(), default=0))
