"""Brings an output that an earlier release stored up to date."""

from collections.abc import Mapping
from typing import Any

from ..nodes.gcot.vote.lineage import with_parents


def up_to_date(output: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a stored output with defaults for the keys that were added since."""
    if "answer" in output:
        output = {"probability": None, "abstained": False, "algorithm": None, **output}
        output = {"fields": {}, "unsupported": [], "citations": [], **output}
    if "decoded_by" in output:
        return dict(output)
    short = {"parsed": None, "tool_calls": [], "answer_format": "short", **output}
    if "paths" in output:
        return {**short, "decoded_by": "gcot", "paths": with_parents(output["paths"])}
    return {**short, "decoded_by": "recroll"} if "rounds" in output else dict(output)
