"""Reads the steps in an agent's messages, and edits the history that the model is shown."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from ...nodes.prompt.conversation import call_id
from .stack import AgentStep, Call, Stack

Answered = list[tuple[ToolCall, ToolMessage | None]]
_MOST_CHARACTERS = 400
_NOT_DONE = "Error: not done, as it is unclear which one is meant. Ask the user which one."
_PARTLY_DONE = "Skipped. The earlier {} succeeded. Tell the user what was done, and ask what else."


def steps_in(messages: Sequence[AnyMessage]) -> Iterator[tuple[AIMessage, Answered]]:
    """Yields each message of the model's, with its calls and their results."""
    starts = [index for index, one in enumerate(messages) if isinstance(one, AIMessage)]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        message, *rest = messages[start:end]
        assert isinstance(message, AIMessage)
        results: dict[str | None, list[ToolMessage]] = {}
        for result in (one for one in rest if isinstance(one, ToolMessage)):
            results.setdefault(result.tool_call_id, []).append(result)
        # Calls may share an id, and their results then come in their order.
        waiting = {id: iter(same) for id, same in results.items()}
        yield message, [(c, next(waiting.get(c["id"], iter(())), None)) for c in message.tool_calls]


def new_steps(messages: Sequence[AnyMessage], stack: Stack) -> list[tuple[AIMessage, Answered]]:
    """Lists this turn's steps that are not on the stack yet."""
    known = {stack["since"], *(step["id"] for step in stack["steps"])}
    last = max((i for i, one in enumerate(messages) if one.id and one.id in known), default=-1)
    return [(message, calls) for message, calls in steps_in(messages[last + 1 :]) if calls]


def without(messages: Sequence[AnyMessage], steps: Collection[AgentStep]) -> list[AnyMessage]:
    """Leaves out the messages of `steps`, with their results."""
    ids, is_left_out, kept = {step["id"] for step in steps}, False, []
    for message in messages:
        is_left_out = is_left_out if isinstance(message, ToolMessage) else message.id in ids
        kept += [] if is_left_out else [message]
    return kept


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


def as_not_done(calls: Sequence[Call], changes: Sequence[Call]) -> list[AnyMessage]:
    """Shows each call with an error, which a small model heeds better than a note.

    It names the `changes` that were made, or the model would apologise for those too.
    """
    done = ", ".join(dict.fromkeys(call["name"] for call in changes))
    text, messages = _PARTLY_DONE.format(done) if done else _NOT_DONE, list[AnyMessage]()
    for call in calls:
        name, id = call["name"], call_id(call["id"])
        messages.append(AIMessage("", tool_calls=[{"name": name, "args": call["args"], "id": id}]))
        messages.append(ToolMessage(text, name=name, tool_call_id=id, status="error"))
    return messages


def with_note(messages: Sequence[AnyMessage], calls: Sequence[ToolCall]) -> list[AnyMessage]:
    """Adds a line for each repeat to the last message, since some models insist on their turns."""
    if not (calls and messages):
        return list(messages)
    *before, last = messages
    note = "\n".join(dict.fromkeys(map(_line, calls)))
    if isinstance(last.content, str):
        content = f"{last.content}\n\n{note}"
    else:
        content = [*last.content, {"type": "text", "text": note}]
    return [*before, last.model_copy(update={"content": content})]


def _line(call: ToolCall) -> str:
    arguments = json.dumps(call["args"], ensure_ascii=False, default=str)[:_MOST_CHARACTERS]
    return f"Note: {call['name']}({arguments}) has been called already. Do not call it again."
