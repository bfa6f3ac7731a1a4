"""The record of an agent's steps since the user last spoke. It holds builtins only."""

import json
from collections import Counter
from typing import Any, Literal

from langchain_core.messages import ToolCall, messages_from_dict
from typing_extensions import TypedDict

STACK_VERSION = 2

Outcome = Literal["done", "failed", "unknown", "refused", "repeat", "unnamed"]
"""unknown: a change crashed or timed out. refused: other middleware or a person rejected it.

repeat and unnamed never ran: the call repeats another, or the user did not name its target.
"""
_RAN = ("done", "failed", "unknown", "refused")


class Call(TypedDict):
    id: str
    name: str
    args: dict[str, Any]
    outcome: Outcome
    error: str
    read_only: bool


class AgentStep(TypedDict):
    """One message of the model's, with its calls and their outcomes."""

    id: str
    calls: list[Call]
    probability: float | None
    """The probability of its calls, if the model reports one."""
    rolled_back: bool
    """Whether the model goes on without seeing it. If it ran, it is in the history all the same."""


class Stack(TypedDict):
    version: int
    since: str | None
    """The id of the model's last message before this turn."""
    steps: list[AgentStep]
    """In the order in which they were taken."""
    gave_up: bool
    """Whether nothing more is rolled back in this turn."""


def new_stack(since: str | None) -> Stack:
    return Stack(version=STACK_VERSION, since=since, steps=[], gave_up=False)


def upgraded(stored: Any) -> tuple[Stack, list[Any]]:
    """Copies a stored stack. Also returns the messages that version 1 took out of the history."""
    if stored["version"] > STACK_VERSION:
        raise ValueError(
            f"This checkpoint's rollback stack has version {stored['version']}, and this backtrail "
            f"reads up to {STACK_VERSION}. Upgrade backtrail to go on with it."
        )
    stack, taken_out = plain(stored) | {"version": STACK_VERSION}, []
    for step in stack["steps"]:
        step.pop("after", None)
        taken_out += step.pop("messages", [])
    # Version 1 also rolled back refusals, which the model must now see.
    stack["gave_up"] |= bool(taken_out)
    return stack, messages_from_dict(taken_out)


def plain(value: object) -> Any:
    """Copies a value as builtins."""
    return json.loads(json.dumps(value, default=str))


def new_call(call: ToolCall, outcome: Outcome, error: str = "", *, read_only: bool = False) -> Call:
    id, name, args = call["id"] or "", call["name"], plain(call["args"])
    return Call(id=id, name=name, args=args, outcome=outcome, error=error, read_only=read_only)


def push(stack: Stack, id: str, calls: list[Call], *, rolled_back: bool = False) -> AgentStep:
    step = AgentStep(id=id, calls=calls, probability=None, rolled_back=rolled_back)
    stack["steps"].append(step)
    return step


def calls_in(steps: list[AgentStep]) -> list[Call]:
    return [call for step in steps for call in step["calls"]]


def has_run(call: Call) -> bool:
    return call["outcome"] in _RAN


def is_a_change(call: Call) -> bool:
    return call["outcome"] == "done" and not call["read_only"]


def open_steps(stack: Stack) -> list[AgentStep]:
    """Lists the rolled-back steps from which the agent has not recovered yet.

    Each of a step's calls needs a later success of its tool. A lookup may have been of the wrong
    tool, so it also counts as recovered after a change, or another lookup of one of its values.
    """

    def is_open(step: AgentStep, later: list[AgentStep]) -> bool:
        done = [call for call in calls_in(later) if call["outcome"] == "done"]
        values = [value for call in done for value in call["args"].values()]
        failed = Counter(
            call["name"]
            for call in step["calls"]
            if call["outcome"] in ("failed", "unnamed")
            if not call["read_only"]
            or not (any(map(is_a_change, done)) or any(v in values for v in call["args"].values()))
        )
        return bool(failed - Counter(call["name"] for call in done))

    steps = stack["steps"]
    return [one for i, one in enumerate(steps) if one["rolled_back"] and is_open(one, steps[i:])]
