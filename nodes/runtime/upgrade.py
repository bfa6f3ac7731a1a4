"""Reads what earlier releases stored. No other module of the nodes knows an older format."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

_REMOVED_SETTINGS = ("coverage", "keep_paths")
# For a setting that a file may lack: another setting of its class, and how it then behaved.
_ADDED_SETTINGS = {
    "grounding": ("max_new_tokens", "off"),
    "early_stop": ("branching", False),
    "keep": ("learning_rate", "last"),
}
_EARLIER_DEFAULTS = {
    "grounding": "off",
    # GCoT
    "branching": "fibonacci",
    "prior": "likely",
    "early_stop": False,
    # Training
    "keep": "last",
    "learning_rate": 5e-5,
    "questions_per_step": 2,
    "group_size": 8,
    "credit": "value",
    "summary_weight": 0.5,
}
_BEFORE_ADAPTIVE = {"traceback": "start", "final_answer": "last", "temperature": 0.6}


def upgraded_settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Returns stored settings without those that are gone, and with those that came later."""
    added = {name: value for name, (beside, value) in _ADDED_SETTINGS.items() if beside in recorded}
    return {k: v for k, v in {**added, **recorded}.items() if k not in _REMOVED_SETTINGS}


def earlier_defaults(settings: BaseModel, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the earlier defaults in `recorded`, of the settings that are at today's default.

    A stored run, selector or training goes on under them, as it began.
    """
    fields, then = type(settings).model_fields, upgraded_settings(recorded)
    return {
        name: value
        for name, value in _EARLIER_DEFAULTS.items()
        if name in fields
        and getattr(settings, name) == fields[name].default
        and then.get(name) == value
    }


def before_adaptive(settings: BaseModel) -> dict[str, Any]:
    """Returns what RecRoll's unset settings meant before `adaptive`, for a run that began then."""
    if not hasattr(settings, "traceback"):
        return {}
    return {name: v for name, v in _BEFORE_ADAPTIVE.items() if getattr(settings, name) is None}


def upgraded_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the state of a run in progress as today's nodes would have written it."""
    task = {"answer_format": "short", **state["task"]}
    task["context"] = {k: v for k, v in task["context"].items() if k not in _REMOVED_SETTINGS}
    if task.get("algorithm") == "pruning":  # it also dropped unlikely paths
        task["algorithm"] = "branching"
    if "trace" not in state:
        return {**state, "task": task}
    if task["answer_format"] == "short" and _runs_the_papers_loop(state):
        task["algorithm"] = "summarising"
    return {"plan": None, **state, "task": task}


def _runs_the_papers_loop(state: Mapping[str, Any]) -> bool:
    """Tells whether a RecRoll run began before `adaptive`, or before tasks named their policy.

    A summary's wording then selected the paper's loop, which shows in a round that has no move.
    """
    if state["format_version"] <= 3:  # the last format before `adaptive`
        return True
    lacks_a_move = state["round"] > 1 and "move" not in state["current"]
    return lacks_a_move and "algorithm" not in state["task"]


def upgraded_output(output: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a stored output with defaults for the keys that were added since."""
    if "answer" in output:
        output = {"probability": None, "abstained": False, "algorithm": None, **output}
        output = {"fields": {}, "unsupported": [], "citations": [], **output}
    if "decoded_by" in output:
        return dict(output)
    short = {"parsed": None, "tool_calls": [], "answer_format": "short", **output}
    if "paths" in output:
        return {**short, "decoded_by": "gcot", "paths": _with_parents(output["paths"])}
    return {**short, "decoded_by": "recroll"} if "rounds" in output else dict(output)


def _with_parents(paths: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Names as a fork's parent the first path of its branch."""
    firsts, marked = dict[int, int](), []
    for index, path in enumerate(paths):
        first = firsts.setdefault(path["ranks"][0], index)
        parent, position = (None, None) if first == index else (first, path["valley"] - 1)
        marked.append({**path, "parent": parent, "fork_position": position})
    return marked
