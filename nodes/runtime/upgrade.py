"""Upgrades the settings, states and outputs that earlier releases stored."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from .settings import non_default
from .state import NOWHERE

_REMOVED_SETTINGS = ("coverage", "keep_paths")
# Settings whose defaults changed together: their earlier values, and a setting that came with them.
_EARLIER_DEFAULTS = [
    ({"grounding": "off"}, "grounding"),
    ({"branching": "fibonacci", "prior": "likely", "early_stop": False}, "user_prompt"),
    ({"max_new_tokens": 256, "early_exit": None}, "early_exit"),
    ({"backtracking": "valley"}, "k"),
    ({"confidence": "share"}, "confidence"),
    (
        {
            "learning_rate": 5e-5,
            "questions_per_step": 2,
            "group_size": 8,
            "credit": "value",
            "summary_weight": 0.5,
        },
        "keep",
    ),
]
_BEFORE_ADAPTIVE = {"traceback": "start", "final_answer": "last", "temperature": 0.6}


def upgraded_settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Returns stored settings as today's code would write them, but for any that it has added."""
    settings = {name: value for name, value in recorded.items() if name not in _REMOVED_SETTINGS}
    if "branching" in settings:
        settings.setdefault("early_stop", False)
    if "keep_paths" in recorded and settings.get("wave_size"):  # it then also meant to stop early
        settings["early_stop"] = None if settings["early_stop"] is None else True
    return settings


def earlier_defaults(settings: BaseModel, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the earlier defaults that a stored run, selector or training is to go on with.

    They replace only today's defaults. A record has them if it is older than their change, or has
    all that changed together. One of them alone in a newer record was the user's choice.
    """
    then, kept = {"grounding": "off", "confidence": "share", **upgraded_settings(recorded)}, {}
    for earlier, added in _EARLIER_DEFAULTS:
        same = {name: value for name, value in earlier.items() if then.get(name) == value}
        if added not in recorded or (same == earlier and added not in earlier):
            kept |= same
    at_default = type(settings).model_fields.keys() - non_default(settings)
    return {name: value for name, value in kept.items() if name in at_default}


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
    lacks_a_move = state["round"] > 1 and "move" not in (state["current"] or {})
    return lacks_a_move and "algorithm" not in state["task"]


def upgraded_output(output: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a stored output with defaults for the keys that were added since."""
    if "answer" in output:
        output = {"probability": None, "abstained": False, "algorithm": None, **output}
        output = {"fields": {}, "unsupported": [], "citations": [], **output}
        if "confidence" in output:
            output.setdefault("vote_share", output["confidence"])
        output["fields"] = {name: NOWHERE | field for name, field in output["fields"].items()}
        output["citations"] = [{"start": None, "end": None, **one} for one in output["citations"]]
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
