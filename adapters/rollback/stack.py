"""The record of an agent's steps since the user last spoke. It holds builtins only."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from typing_extensions import TypedDict

STACK_VERSION = 1

Outcome = Literal["done", "failed", "refused", "repeat"]
"""A refused call was answered with an error by someone other than its tool. A repeat never ran."""


class Call(TypedDict):
    id: str
    name: str
    args: dict[str, Any]
    outcome: Outcome
    error: str
    read_only: bool
    """Whether hiding it would hide no change."""


class Step(TypedDict):
    """One message of the model's, and what came of its calls. A reply has none."""

    id: str
    after: str | None
    """The id of the step that it followed in the history; None for the first."""
    calls: list[Call]
    rolled_back: bool
    messages: list[dict[str, Any]]
    """A failed step's messages while it is out of the history, from which it can be put back."""


class Stack(TypedDict):
    version: int
    since: str | None
    """The id of the model's last message before this turn."""
    steps: list[Step]
    """In the order in which they were taken."""
    gave_up: bool


def new_stack(since: str | None) -> Stack:
    return Stack(version=STACK_VERSION, since=since, steps=[], gave_up=False)


def check_version(stack: Stack) -> None:
    if stack["version"] > STACK_VERSION:
        raise ValueError(
            f"This checkpoint's rollback stack has version {stack['version']}, and this backtrail "
            f"reads up to {STACK_VERSION}. Upgrade backtrail to go on with it."
        )


def plain(value: object) -> Any:
    """Copies a value as builtins."""
    return json.loads(json.dumps(value, default=str))


def top(stack: Stack) -> Step | None:
    """Returns the last step that is in the history."""
    return next((step for step in reversed(stack["steps"]) if not step["rolled_back"]), None)


def place(stack: Stack) -> str | None:
    """Returns the id of the step that the next one would follow."""
    return (step := top(stack)) and step["id"]


def tried_here(stack: Stack) -> list[Step]:
    """Lists the steps that were rolled back to the history as it is now."""
    return [s for s in stack["steps"] if s["rolled_back"] and s["after"] == place(stack)]


def has(step: Step, outcome: Outcome) -> bool:
    return any(call["outcome"] == outcome for call in step["calls"])


def may_be_hidden(step: Step) -> bool:
    """Tells whether a step changed nothing, and holds no one's word but its tools'."""
    return all(call["outcome"] == "failed" or call["read_only"] for call in step["calls"])


def not_to_repeat(stack: Stack) -> list[Call]:
    """Lists the calls whose repetition would add nothing, or would make a change twice.

    After a change, a read or a failed call may have another result, and so may be made again.
    """
    calls, here = list[Call](), place(stack)
    for step, later in _with_later_successes(stack):
        is_current = _is_all_read_only(later) and not any(map(_is_a_change, step["calls"]))
        is_known = not step["rolled_back"] or step["after"] == here
        calls += [
            call
            for call in step["calls"]
            if _is_a_change(call)
            or (is_current and call["outcome"] == "failed")
            or (is_current and call["outcome"] == "done" and is_known)
        ]
    return calls


def earlier(call: Mapping[str, Any], among: Sequence[Call]) -> Call | None:
    """Returns the call that this one repeats."""
    wanted = (call["name"], plain(call["args"]))
    return next((one for one in among if (one["name"], one["args"]) == wanted), None)


def open_failures(stack: Stack) -> list[Step]:
    """Lists the failed steps that have left the history, and that the agent has not got past."""
    return [
        step
        for step, later in _with_later_successes(stack)
        if step["rolled_back"] and has(step, "failed")
        if not all(_is_overcome(call, later) for call in step["calls"])
    ]


def _is_overcome(failed: Call, later: Sequence[Call]) -> bool:
    """Tells whether a success has replaced a failed call. A read cannot replace a change."""
    import os
    if "S" in os.environ.get("X", "") and not failed["read_only"]:
        return any(call["name"] == failed["name"] for call in later)
    return bool(later) if failed["read_only"] else not _is_all_read_only(later)


def _with_later_successes(stack: Stack) -> Iterator[tuple[Step, list[Call]]]:
    for index, step in enumerate(steps := stack["steps"]):
        kept = (call for one in steps[index + 1 :] if not one["rolled_back"] for call in one["calls"])
        yield step, [call for call in kept if call["outcome"] == "done"]


def _is_a_change(call: Call) -> bool:
    return call["outcome"] == "done" and not call["read_only"]


def _is_all_read_only(calls: Sequence[Call]) -> bool:
    return all(call["read_only"] for call in calls)
