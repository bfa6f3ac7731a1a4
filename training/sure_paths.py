"""Chooses the paths of a search that a model should learn from."""

from collections.abc import Mapping
from typing import Any

from ..experiments import Example, Task
from ..nodes.formats import format_of
from ..nodes.gcot.state import Path
from ..nodes.voting.candidate import candidates_of
from ..nodes.voting.tally import lead, tally
from .held_out import can_score

_MAX_PATHS = 2  # of one question, so that the easy ones do not crowd out the rest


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
        good = _sure_paths(result, min_confidence)
    whole = [p for p in good if p["finish_reason"] == "stop" and p["verifier_score"] in (None, 1)]
    return sorted(whole, key=lambda path: -path["weight"])[:_MAX_PATHS]


def _sure_paths(result: Mapping[str, Any], min_confidence: float) -> list[Path]:
    """Returns the paths that gave the winning answer, if the search is sure enough of it."""
    groups = tally(candidates_of(result))
    winner = next((group for group in groups if result["best_path"] in group.members), None)
    if not winner or result["abstained"] or result["unsupported"]:
        return []
    paths = [result["paths"][member] for member in winner.members]
    if result["probability"] is not None:
        is_sure = result["probability"] >= min_confidence
    elif result["paths"][result["best_path"]]["verifier_score"] == 1:
        is_sure = lead(winner, groups) >= min_confidence  # however unlikely it was before it passed
    elif not format_of(result).follows_reasoning:
        is_sure = result["confidence"] >= min_confidence
    else:  # one branch can outweigh all others, but it is no majority
        branches = {path["ranks"][0] for path in paths}
        is_sure = len(branches) > 1 and lead(winner, groups) >= min_confidence
    return paths if is_sure else []
