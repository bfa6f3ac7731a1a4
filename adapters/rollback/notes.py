"""Tells the model, for one request only, what has been rolled back."""

import json
from collections.abc import Sequence

from langchain_core.messages import AnyMessage

from .stack import Call

_MOST_CHARACTERS = 400


def with_note(messages: Sequence[AnyMessage], calls: Sequence[Call]) -> list[AnyMessage]:
    """Adds a line for each call to the last message, since some models insist on their turns."""
    if not (calls and messages):
        return list(messages)
    *before, last = messages
    note = "\n".join(dict.fromkeys(map(_line, calls)))
    if isinstance(last.content, str):
        content = f"{last.content}\n\n{note}"
    else:
        content = [*last.content, {"type": "text", "text": note}]
    return [*before, last.model_copy(update={"content": content})]


def _line(call: Call) -> str:
    spelt = f"{call['name']}({_short(json.dumps(call['args'], ensure_ascii=False))})"
    if call["outcome"] == "failed":
        error = json.dumps(_short(call["error"]), ensure_ascii=False)
        return f"Note: {spelt} failed with {error}. Try another way."
    if call["outcome"] == "done":
        return f"Note: {spelt} led nowhere. Try another way."
    return f"Note: {spelt} has been called already. Do not call it again."


def _short(text: str) -> str:
    """Cuts out the middle, since an error has its cause at one end or the other."""
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} … {text[-half:]}"
