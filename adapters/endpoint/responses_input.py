"""Reads the items in the `input` of /v1/responses as messages."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from . import limits
from .errors import ApiError, checked
from .kept_items import KeptItems
from .messages import Call, Function, Message, Text
from .responses_tools import FunctionName

_Object = dict[str, Any]


class _Call(FunctionName, Function):
    call_id: str


class _Output(BaseModel):
    call_id: str | None = None
    output: Text


class _Reasoning(BaseModel):
    content: Text = ""
    summary: Text = ""


def read_input(items: Sequence[_Object], kept: KeptItems) -> list[Message]:
    """Makes one message of each reply's reasoning, words and calls, and of any other item."""
    joined: list[Message] = []
    for index, item in enumerate(_looked_up(items, kept)):
        message, last = _message(item, f"input.{index}"), joined[-1] if joined else None
        if not (last and _belongs_to(last, message)):
            joined.append(message)
            continue
        last.content += message.content
        last.reasoning_content += message.reasoning_content
        last.tool_calls = [*(last.tool_calls or []), *(message.tool_calls or [])]
    return joined


def _belongs_to(last: Message, new: Message) -> bool:
    repeats = (last.content and new.content) or (last.reasoning_content and new.reasoning_content)
    return last.role == new.role == "assistant" and not repeats


def _looked_up(items: Sequence[_Object], kept: KeptItems) -> Iterator[_Object]:
    """Puts each item that is given by its id in the place of that reference."""
    size = 0
    for index, item in enumerate(items):
        is_bare = [key for key in item if item[key] is not None] == ["id"]  # the type is optional
        if not (is_bare or item.get("type") == "item_reference"):
            yield item
            continue
        if not (found := isinstance(id := item.get("id"), str) and kept.find(id)):
            raise ApiError(
                f"No item with the id {id!r:.80} is kept. This server keeps only its latest, in "
                "memory, so send the items themselves. Most clients do if store is false.",
                status=404,
                param=f"input.{index}.id",
                code="item_not_found",
            )
        # Or else a small request could name a long item thousands of times.
        limits.check_size(size := size + len(found), "The text of the items referred to")
        yield json.loads(found)


def _message(item: _Object, place: str) -> Message:
    match item.get("type") or "message":
        case "message":
            return checked(Message, item, place)
        case "reasoning":
            thought = checked(_Reasoning, item, place)
            return Message(role="assistant", reasoning_content=thought.content or thought.summary)
        case "function_call":
            call = checked(_Call, item, place)
            function = Function(name=call.whole_name, arguments=call.arguments)
            return Message(role="assistant", tool_calls=[Call(id=call.call_id, function=function)])
        case "function_call_output":
            result = checked(_Output, item, place)
            return Message(role="tool", tool_call_id=result.call_id, content=result.output)
    raise ApiError(
        f"{place}: an item must be a message, reasoning, a function_call, its output or an "
        f"item_reference, not {item['type']!r:.80}.",
        param=f"{place}.type",
    )
