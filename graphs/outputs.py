"""Brings an output that an earlier release stored up to date."""

from collections.abc import Mapping
from typing import Any


def up_to_date(output: Mapping[str, Any]) -> dict[str, Any]:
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
