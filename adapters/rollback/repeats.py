"""Tells which calls only repeat another."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import ToolCall

from .arguments import Arguments
from .stack import Call, Stack, calls_in, has_run, is_a_change


def not_to_repeat(stack: Stack, arguments: Arguments) -> list[Call]:
    """Lists the calls whose repetition would add nothing, or could make a change twice.

    A lookup may be made again after any change. A change that ended in an error may have happened.
    It may be tried again only if the error named a value, and another tool has since acted on that.
    """

    def is_outdated(call: Call, changes: Sequence[Call]) -> bool:
        if call["read_only"] or not changes:
            return bool(changes)
        named = arguments.named_in(call["error"], call) if call["outcome"] == "failed" else []
        others = [one for one in changes if named and one["name"] != call["name"]]
        changed = [leaf.value for one in others for leaf in arguments.leaves(one)]
        return any(leaf.value in changed for leaf in named)

    calls = list(filter(has_run, calls_in(stack["steps"])))
    later_changes = (list(filter(is_a_change, calls[i + 1 :])) for i in range(len(calls)))
    return [c for c, later in zip(calls, later_changes, strict=True) if not is_outdated(c, later)]


def without_repeats(
    calls: Sequence[ToolCall], known: Sequence[Call], arguments: Arguments
) -> list[ToolCall]:
    """Drops each call that is among those `known`, or that comes twice."""

    def forms(call: ToolCall | Call) -> list[tuple[str, Any]]:
        return [(call["name"], form) for form in arguments.forms(call)]

    def loosely(call: ToolCall | Call) -> tuple[str, Any]:
        return call["name"], {a.pointer: str(a.value).casefold() for a in arguments.leaves(call)}

    known = [call for call in known if any(call["name"] == new["name"] for new in calls)]
    seen, fresh = [form for call in known for form in forms(call)], list[ToolCall]()
    # After an error such as a timeout, another spelling is no correction.
    unsure = [
        loosely(call)
        for call in known
        if call["outcome"] in ("failed", "unknown") and not call["read_only"]
        if call["outcome"] == "unknown" or not arguments.named_in(call["error"], call)
    ]
    for call in calls:
        own = forms(call) if len(calls) + len(known) > 1 else []
        if not (any(form in seen for form in own) or (unsure and loosely(call) in unsure)):
            seen += own
            fresh.append(call)
    return fresh
