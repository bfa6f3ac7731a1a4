"""Tells the model, for one request only, why a call of its was not run."""

import json
from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from ...nodes.prompt.conversation import call_id
from .stack import Call

_MOST_CHARACTERS = 400
_NOT_DONE = "Error: not done, as it is unclear which one is meant. Ask the user which one."
_PARTLY_DONE = "Skipped. The earlier {} succeeded. Tell the user what was done, and ask what else."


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
