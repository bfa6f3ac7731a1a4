"""Reads steps from an agent's messages, and takes them out or puts them back."""

from collections.abc import Collection, Sequence
from typing import Any, TypeGuard

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    RemoveMessage,
    ToolCall,
    ToolMessage,
    message_to_dict,
    messages_from_dict,
)

from .stack import Stack, Step, has, plain


class History:
    """The messages that the model will see, and the `updates` that make the state's agree.

    The two may differ, since other middleware can trim or add to a request's messages.
    """

    def __init__(self, shown: Sequence[AnyMessage], stored: Sequence[AnyMessage]) -> None:
        self.shown, self._stored = list(shown), list(stored)
        self._at_first = list(stored)

    @property
    def updates(self) -> list[Any]:
        """Removes, replaces and appends messages, when `add_messages` applies it."""
        ids, same = {one.id for one in self._stored}, set(map(id, self._at_first))
        removed = [RemoveMessage(id=str(one.id)) for one in self._at_first if one.id not in ids]
        return [*removed, *(one for one in self._stored if id(one) not in same)]

    def new_steps(self, stack: Stack) -> list[tuple[AIMessage, dict[str, ToolMessage]]]:
        """Lists this turn's steps that the stack lacks, each with its results by call id."""
        known, found = {stack["since"], *(step["id"] for step in stack["steps"])}, []
        for message in reversed(self._stored):
            if isinstance(message, AIMessage) and message.id in known:
                break
            if isinstance(message, AIMessage) and message.tool_calls:
                found.append((message, {r.tool_call_id: r for r in self._results(message)}))
        return found[::-1]

    def ends_with(self, step: Step) -> bool:
        """Tells whether the step is there, with nothing after it but its results."""
        last = next((one for one in reversed(self._stored) if one.type != "tool"), None)
        return last is not None and _is_turn(last, step) and not last.invalid_tool_calls

    def split(self, step: Step, part: Step) -> None:
        """Moves the calls of `part` out of the last step's message, into one that follows it."""
        start = self._index(step)
        message, *results = self._stored[start:]
        assert isinstance(message, AIMessage)
        moved = {call["id"] for call in part["calls"]}
        staying = [call for call in message.tool_calls if (call["id"] or "") not in moved]
        first = with_only(message, staying)
        second = with_only(message, [call for call in message.tool_calls if call not in staying])
        second = second.model_copy(update={"id": part["id"], "usage_metadata": None})
        going = [one for one in results if getattr(one, "tool_call_id", None) in moved]
        self._stored[start:] = [first, *(r for r in results if r not in going), second, *going]
        self.shown = [with_only(m, staying) if _is_turn(m, step) else m for m in self.shown]

    def take_out(self, step: Step) -> None:
        """Removes the step with which the history ends."""
        start = self._index(step)
        self._stored, gone = self._stored[:start], self._stored[start:]
        ids = [message.id for message in gone]
        self.shown = [message for message in self.shown if message.id not in ids]
        step["rolled_back"] = True
        step["messages"] = [plain(message_to_dict(one)) for one in gone if has(step, "failed")]

    def put_back(self, step: Step) -> None:
        """Appends a failed step that was taken out."""
        # Under its old id, a message that this update removes would stay where it was.
        messages: list[Any] = [
            one.model_copy(update={"id": f"{one.id}-back"})
            for one in messages_from_dict(step["messages"])
        ]
        self._stored += messages
        self.shown += messages
        step.update(id=messages[0].id, rolled_back=False, messages=[])

    def _index(self, step: Step) -> int:
        return [message.id for message in self._stored].index(step["id"])

    def _results(self, turn: AIMessage) -> list[ToolMessage]:
        results = []
        for message in self._stored[self._stored.index(turn) + 1 :]:
            if isinstance(message, AIMessage):
                break
            results += [message] if isinstance(message, ToolMessage) else []
        return results


def last_before_the_turn(messages: Sequence[AnyMessage]) -> str | None:
    """Returns the id of the model's last message before the user's last."""
    spoke = max((i for i, one in enumerate(messages) if one.type == "human"), default=0)
    return next((one.id for one in reversed(messages[:spoke]) if one.type == "ai"), None)


def with_only(message: AIMessage, calls: Collection[ToolCall]) -> AIMessage:
    """Drops a message's other calls, also where its provider has a copy of them."""
    dropped = {call["id"] for call in message.tool_calls} - {call["id"] for call in calls}

    def kept(blocks: list[Any]) -> list[Any]:
        return [
            block
            for block in blocks
            if not (isinstance(block, dict) and dropped & {block.get("id"), block.get("call_id")})
        ]

    dropped.discard(None)
    extra = dict(message.additional_kwargs)
    if copies := kept(extra.pop("tool_calls", None) or []):
        extra["tool_calls"] = copies
    content = kept(message.content) if isinstance(message.content, list) else message.content
    update = {"tool_calls": list(calls), "content": content, "additional_kwargs": extra}
    return message.model_copy(update=update)


def _is_turn(message: AnyMessage, step: Step) -> TypeGuard[AIMessage]:
    return isinstance(message, AIMessage) and message.id == step["id"]
