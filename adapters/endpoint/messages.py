"""Reads OpenAI's messages as LangChain's. Only text is accepted, so nothing is ever fetched."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from pydantic import BaseModel, BeforeValidator, TypeAdapter, field_validator

_OBJECT = TypeAdapter(dict[str, Any])


def _text_of(part: object) -> str:
    match part:
        case {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": str(kind), "text": str(text)} if kind.endswith("text"):  # such as input_text
            return text
        case {"type": str(kind)} if not kind.endswith("text"):
            raise ValueError(f"the model reads only text, and a part is of type {kind!r}")
    raise ValueError('a part must be {"type": "text", "text": …}')


_PARTS = TypeAdapter(list[Annotated[str, BeforeValidator(_text_of)]])


def _joined(content: object) -> object:
    if isinstance(content, list):
        return "\n".join(_PARTS.validate_python(content))
    return "" if content is None else content


Text = Annotated[str, BeforeValidator(_joined)]
"""A string, a list of parts that are all text, or null."""


class Function(BaseModel):
    """The function that a call names, and what it is given."""

    name: str
    arguments: dict[str, Any] | str = {}
    """Text only if it is no JSON object, as when another model's call was cut off."""

    @field_validator("arguments", mode="before")
    @classmethod
    def _parse(cls, arguments: Any) -> object:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
        try:
            return _OBJECT.validate_json(text or "{}")
        except ValueError:
            return text


class Call(BaseModel):
    """A call that the model has made."""

    id: str
    type: Literal["function"] = "function"
    function: Function


class Message(BaseModel):
    """One message of a request. Clients send our replies back whole, so other keys are ignored."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text = ""
    reasoning_content: Text = ""
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None


def to_langchain(messages: Sequence[Message]) -> list[BaseMessage]:
    converted: list[BaseMessage] = []
    tool_names: dict[str | None, str] = {}
    for message in messages:
        text, call_id = message.content, message.tool_call_id
        match message.role:
            case "system" | "developer":
                converted.append(SystemMessage(text))
            case "user":
                converted.append(HumanMessage(text))
            case "assistant":
                calls = [
                    {"name": call.function.name, "args": call.function.arguments, "id": call.id}
                    for call in message.tool_calls or []
                ]
                tool_names.update((call["id"], call["name"]) for call in calls)
                whole = [call for call in calls if isinstance(call["args"], dict)]
                broken = [call for call in calls if not isinstance(call["args"], dict)]
                reply = AIMessage(text, tool_calls=whole, invalid_tool_calls=broken)
                if message.reasoning_content:
                    reply.additional_kwargs["reasoning_content"] = message.reasoning_content
                converted.append(reply)
            case "tool":  # a client that shortens its history may have dropped the call
                name = tool_names.get(call_id)
                converted.append(ToolMessage(text, tool_call_id=call_id or "", name=name))
    if messages[-1].role == "assistant":  # as at OpenAI, that turn is over and another follows
        converted.append(HumanMessage(""))
    return converted
