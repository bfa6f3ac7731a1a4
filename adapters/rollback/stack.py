"""The record of an agent's steps since the user last spoke. It holds builtins only."""

import json
from typing import Any, Literal

from langchain_core.messages import ToolCall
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
    probability: float | None
    """That of its calls, if the model tells."""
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
    """Whether the rest of the turn is left to the model."""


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


def new_call(call: ToolCall, outcome: Outcome, error: str = "", *, read_only: bool = False) -> Call:
    id, name, args = call["id"] or "", call["name"], plain(call["args"])
    return Call(id=id, name=name, args=args, outcome=outcome, error=error, read_only=read_only)


def push(stack: Stack, id: str, calls: list[Call]) -> Step:
    """Adds a step that follows the history as it is now."""
    after = _place(stack)
    step = Step(id=id, after=after, calls=calls, probability=None, rolled_back=False, messages=[])
    stack["steps"].append(step)
    return step


def top(stack: Stack) -> Step | None:
    """Returns the last step that is in the history."""
    return next((step for step in reversed(stack["steps"]) if not step["rolled_back"]), None)


def tried_here(stack: Stack) -> list[Step]:
    """Lists the steps that were rolled back to the history as it is now."""
    here = _place(stack)
    return [step for step in stack["steps"] if step["rolled_back"] and step["after"] == here]


def has(step: Step, outcome: Outcome) -> bool:
    return any(call["outcome"] == outcome for call in step["calls"])


def not_to_repeat(stack: Stack) -> list[Call]:
    """Lists the calls whose repetition would add nothing, or would make a change twice.

    After a change, a read or a failed call may have another result, and so may be made again.
    """
    calls, here = list[Call](), _place(stack)
    for step in stack["steps"]:
        is_stale = is_overtaken(stack, step) or any(map(_is_a_change, step["calls"]))
        # A read that has left the history may be made again, but not as its own alternative.
        is_in_sight = not step["rolled_back"] or (step["after"] == here and not stack["gave_up"])
        outcomes = [] if is_stale else ["failed", "done"] if is_in_sight else ["failed"]
        calls += [c for c in step["calls"] if _is_a_change(c) or c["outcome"] in outcomes]
    return calls


def open_failures(stack: Stack) -> list[Step]:
    """Lists the model's own failed steps that are out of the history, and not yet made good.

    Any later success makes good a read, and only one of the same tool makes good a change.
    """
    return [
        step
        for step in stack["steps"]
        if step["rolled_back"] and has(step, "failed") and not _is_an_alternative(stack, step)
        for later in [{call["name"] for call in _successes_after(stack, step)}]
        if not all(later if call["read_only"] else call["name"] in later for call in step["calls"])
    ]


def is_overtaken(stack: Stack, step: Step) -> bool:
    """Tells whether the world has been changed since the step."""
    return any(map(_is_a_change, _successes_after(stack, step)))


def _place(stack: Stack) -> str | None:
    return step["id"] if (step := top(stack)) else None


def _is_an_alternative(stack: Stack, step: Step) -> bool:
    before = stack["steps"][: stack["steps"].index(step)]
    return any(one["after"] == step["after"] and not has(one, "repeat") for one in before)


def _successes_after(stack: Stack, step: Step) -> list[Call]:
    later = stack["steps"][stack["steps"].index(step) + 1 :]
    calls = (call for one in later if not one["rolled_back"] for call in one["calls"])
    return [call for call in calls if call["outcome"] == "done"]


def _is_a_change(call: Call) -> bool:
    return call["outcome"] == "done" and not call["read_only"]
