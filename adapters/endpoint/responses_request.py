"""Reads a request to /v1/responses as the chat completion request that means the same."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from ...nodes.runtime.checks import first_problem
from . import limits
from .errors import ApiError
from .request import ChatRequest, Count

_Object = dict[str, Any]
_OWN_NAMES = {"messages": "input", "response_format": "text", "reasoning_effort": "reasoning"}
_STORES_NOTHING = "This server stores nothing, so send the whole conversation in input."


class _Text(BaseModel):
    format: _Object | None = None


class _Reasoning(BaseModel):
    effort: str | None = None


class ResponsesRequest(BaseModel):
    """The body of POST /v1/responses. Any other field is read as in a chat completion request."""

    model_config = ConfigDict(extra="allow")

    model: str
    input: str | list[_Object]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: list[_Object] | None = None
    tool_choice: str | _Object | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    include: list[str] | None = None
    previous_response_id: object = None
    conversation: object = None

    def as_chat(self) -> ChatRequest:
        for name in ("previous_response_id", "conversation"):
            if getattr(self, name) is not None:
                raise ApiError(_STORES_NOTHING, param=name, code="unsupported_parameter")
        others = self.model_extra or {}
        if others.get("n") not in (None, 1):
            raise ApiError("A response holds one reply, so n can only be 1.", param="n")
        items = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else None
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        if not items and len(self.input) > limits.MAX_ITEMS:
            raise ApiError(
                f"input has more than the limit of {limits.MAX_ITEMS} items.", param="input"
            )
        form, choice = self.text and self.text.format, self.tool_choice
        fields = {
            "model": self.model,
            "messages": _joined([*system, *_messages(items or self.input)]),
            "max_completion_tokens": self.max_output_tokens,
            "tools": self.tools and list(map(_tool, self.tools)),
            "tool_choice": _nested(choice, "function") if isinstance(choice, dict) else choice,
            "response_format": form and _nested(form, "json_schema"),
            "reasoning_effort": self.reasoning and self.reasoning.effort,
            "logprobs": "message.output_text.logprobs" in (self.include or []),
        }
        try:
            return ChatRequest.model_validate(
                others | {k: v for k, v in fields.items() if v is not None}
            )
        except ValidationError as error:
            place, reason = first_problem(error)
            param = _OWN_NAMES.get(str(place[0]), str(place[0]))
            raise ApiError(f"{param}: {reason}", param=param) from None


def _nested(flat: Mapping[str, Any], kind: str) -> _Object:
    """Moves an object's details under the name of its type, where chat completions have them."""
    return {"type": kind, kind: flat} if flat.get("type") == kind else dict(flat)


def _tool(tool: _Object) -> _Object:
    if tool.get("type") != "function":
        kind = f"{tool.get('type')!r:.80}"
        raise ApiError(
            f"This server runs no tools, so each must be a function, not {kind}.", param="tools"
        )
    return _nested(tool, "function")


def _messages(items: Any) -> Iterator[_Object]:
    for index, item in enumerate(items):
        match item:
            case {"type": "function_call", "call_id": id}:
                yield {"role": "assistant", "tool_calls": [{"id": id, "function": item}]}
            case {"type": "function_call_output", "call_id": id, "output": output}:
                yield {"role": "tool", "tool_call_id": id, "content": output}
            case {"type": "reasoning"}:
                thought = item.get("content") or item.get("summary")
                yield {"role": "assistant", "reasoning_content": thought}
            case {"role": role, "content": content} if item.get("type") in (None, "message"):
                yield {"role": role, "content": content}
            case {"type": "item_reference"}:
                raise ApiError(_STORES_NOTHING, param=f"input.{index}")
            case _:
                raise ApiError(
                    "An item must be a message, reasoning, a function_call or its output, with "
                    f"the fields of its type. This one is of type {item.get('type')!r:.80}.",
                    param=f"input.{index}",
                )


def _joined(messages: list[_Object]) -> list[_Object]:
    """Makes one message of each reply's reasoning, words and calls."""
    joined: list[_Object] = []
    for message in messages:
        last = joined[-1] if joined else {}
        repeated = last.keys() & message.keys() - {"role", "tool_calls"}
        if last.get("role") == message["role"] == "assistant" and not repeated:
            calls = last.get("tool_calls", [])
            calls += message.get("tool_calls", [])
            last.update(message, tool_calls=calls)
        else:
            joined.append(message)
    return joined
