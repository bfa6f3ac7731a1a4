"""Reads a request to /v1/responses as the chat completion request that means the same."""

from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator

from . import limits
from .errors import ApiError, checked
from .kept_items import KeptItems
from .messages import Message
from .request import ChatRequest, Count
from .responses_input import read_input
from .responses_tools import Toolbox

_Object = dict[str, Any]
_OWN_PLACES = {
    "messages": "input",
    "response_format.json_schema": "text.format",
    "response_format": "text.format",
    "reasoning_effort": "reasoning.effort",
}


class _Text(BaseModel):
    format: _Object | None = None


class _Reasoning(BaseModel):
    effort: str | None = None


class ResponsesRequest(BaseModel):
    """The body of POST /v1/responses. Any other field is read as in a chat completion request."""

    model_config = ConfigDict(extra="allow")

    model: str
    input: list[_Object]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: list[_Object] | None = None
    tool_choice: object = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    include: list[str] | None = None
    store: bool | None = None
    previous_response_id: object = None
    conversation: object = None

    @field_validator("input", mode="before")
    @classmethod
    def _accept_text(cls, given: object) -> object:
        if isinstance(given, list) and len(given) > limits.MAX_ITEMS:
            raise ValueError(f"it has more than the limit of {limits.MAX_ITEMS} items")
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def as_chat(self, tools: Toolbox, kept: KeptItems) -> ChatRequest:
        for name in ("previous_response_id", "conversation"):
            if getattr(self, name) is not None:
                raise ApiError(
                    "This server stores no conversations, so send the whole of it in input.",
                    param=name,
                    code="unsupported_parameter",
                )
        others = self.model_extra or {}
        if others.get("n") not in (None, 1):
            raise ApiError("A response holds one reply, so n can only be 1.", param="n")
        system = [Message(role="system", content=self.instructions)] if self.instructions else []
        if (form := self.text and self.text.format) and form.get("type") == "json_schema":
            form = {"type": "json_schema", "json_schema": form}
        fields = {
            "model": self.model,
            "messages": [*system, *read_input(self.input, kept)],
            "max_completion_tokens": self.max_output_tokens,
            "tools": self.tools and tools.functions,
            "tool_choice": tools.choice(self.tool_choice),
            "response_format": form,
            "reasoning_effort": self.reasoning and self.reasoning.effort,
            "logprobs": "message.output_text.logprobs" in (self.include or []),
        }
        given = others | {name: value for name, value in fields.items() if value is not None}
        return checked(ChatRequest, given, renamed=_OWN_PLACES)
