"""Tells the model, for one request only, what has been rolled back."""

import json
import os
from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from .stack import Call

_MOST_CHARACTERS = 400
X = os.environ.get("X", "")


def with_note(messages: Sequence[AnyMessage], calls: Sequence[Call]) -> list[AnyMessage]:
    """Adds a line for each call to the last message."""
    if not (calls and messages):
        return list(messages)
    if "T" in X:
        out = list(messages)
        for c in calls:
            out += [AIMessage("", tool_calls=[{"name": c["name"], "args": c["args"], "id": c["id"]}]), ToolMessage(c["error"], tool_call_id=c["id"])]
        return out
    note = "\n".join(dict.fromkeys(map(_line, calls)))
    if "H" in X:
        return [*messages, HumanMessage(note + "\nMake a different call.")]
    *before, last = messages
    if isinstance(last.content, str):
        content = f"{last.content}\n\n{note}"
    else:
        content = [*last.content, {"type": "text", "text": note}]
    return [*before, last.model_copy(update={"content": content})]


def _line(call: Call) -> str:
    spelt = f"{call['name']}({_short(json.dumps(call['args'], ensure_ascii=False))})"
    if call["outcome"] == "failed":
        return f"Note: {spelt} failed. {_short(call['error'])}"
    return f"Note: {spelt} has been called already. Do not call it again."


def _short(text: str) -> str:
    """Cuts out the middle, since an error has its cause at one end or the other."""
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} … {text[-half:]}"
