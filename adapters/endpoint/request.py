"""Reads a chat completion request as settings, and refuses what cannot be honoured."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ...nodes.runtime.settings import Settings, changed, within_the_window
from ..options import schema_of
from . import limits
from .errors import ApiError
from .messages import Message
from .schemas import ResponseFormat, Tool

# OpenAI's fields that have no bearing on the reply.
_IGNORED = {
    "metadata",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "user",
}
# Those that are accepted only with the value that asks for nothing.
_NEUTRAL = {
    "frequency_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "modalities": ["text"],
    "n": 1,
    "presence_penalty": 0,
    "store": False,
    "top_logprobs": 0,
}
# Only these, and so never one that holds a pattern or a template, or that names a model.
_SETTINGS = (
    "answer_format",
    "grounding",
    "k",
    "labels",
    "max_rounds",
    "min_probability",
    "parallel_tool_calls",
    "reply",
    "seed",
    "stop",
    "temperature",
    "tool_choice",
    "tools",
    "top_k",
    "top_p",
)

_Count = Annotated[int, Field(ge=1)]
_Phrase = Annotated[str, Field(max_length=limits.MAX_PHRASE_CHARACTERS)]


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """The body of POST /v1/chat/completions. A field that is null counts as left out."""

    model_config = ConfigDict(extra="allow")

    model: str
    messages: list[Message] = Field(min_length=1, max_length=limits.MAX_MESSAGES)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    response_format: ResponseFormat | None = None
    tools: list[Tool] | None = Field(default=None, max_length=limits.MAX_TOOLS)
    tool_choice: str | None = None
    labels: list[_Phrase] | None = Field(default=None, max_length=limits.MAX_LABELS)
    stop: list[_Phrase] | None = Field(default=None, max_length=limits.MAX_STOPS)
    seed: int | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one_string(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("seed")
    @classmethod
    def _accept_negative(cls, seed: int | None) -> int | None:
        return seed and seed % 2**63

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _read_a_name(cls, choice: object) -> object:
        match choice:
            case None | "auto" | "none" | "required":
                return choice
            case {"type": "function", "function": {"name": str(name)}}:
                return name
        raise ValueError(
            'it must be auto, none, required or {"type": "function", "function": {"name": …}}'
        )

    def applied_to(self, settings: Settings) -> Settings:
        """Returns the method's settings as this request changes them."""
        self._check_other_fields()
        values = self.model_dump(include=set(_SETTINGS), exclude_none=True)
        if values.get("top_p") == 1 and not hasattr(settings, "top_p"):
            del values["top_p"]
        for name in values:
            if name not in type(settings).model_fields or name in settings._pinned:
                raise ApiError(f"The model {self.model} cannot change {name}.", param=name)
        if tokens := self.max_completion_tokens or self.max_tokens:
            values["max_new_tokens"] = min(tokens, _limit("max_new_tokens", settings))
        if self.response_format:
            values["response_schema"] = schema_of(self.response_format.model_dump(by_alias=True))
        result = changed(settings, values)
        _check_limits(result, settings)
        return within_the_window(result)

    def _check_other_fields(self) -> None:
        for name, value in (self.model_extra or {}).items():
            if name in _SETTINGS or name in _IGNORED or value in (None, _NEUTRAL.get(name)):
                continue
            hint = f"It can only be {_NEUTRAL[name]!r}." if name in _NEUTRAL else "Leave it out."
            raise ApiError(
                f"This server does not support {name}. {hint}",
                param=name,
                code="unsupported_parameter",
            )


def _check_limits(asked: Settings, of_server: Settings) -> None:
    for name in limits.MAX_SETTINGS:
        if (value := getattr(asked, name, 0)) > (limit := _limit(name, of_server)):
            raise ApiError(f"{name} is {value}, and the limit is {limit}.", param=name)


def _limit(name: str, of_server: Settings) -> int:
    return max(limits.MAX_SETTINGS[name], getattr(of_server, name, 0))
