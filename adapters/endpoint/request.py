"""Reads what the requests of all routes share as settings, and refuses what cannot be honoured."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, Tag, field_validator

from ...graphs import ReasoningGraph
from ...nodes.runtime.settings import LIST_OR_DICT, Settings, changed, non_default
from ...nodes.runtime.state import Steering
from ..options import only_allowed, schema_of
from . import limits
from .errors import ApiError
from .messages import Message
from .other_fields import check_other_fields
from .schemas import ResponseFormat, Tool

# Only these, and so never one that holds a pattern or a template, or that names a model.
_SETTINGS = {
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
}
# Clients send these whatever the model, so even one that lacks the setting accepts them.
_UNTRUNCATED = {"top_p": 1, "top_k": None}
_OF_THINKING = re.compile(r"[a-z_]*(think|reason)[a-z_]*")

Count = Annotated[int, Field(ge=1)]
Ranks = Annotated[int, Field(ge=0, le=limits.MAX_TOP_LOGPROBS)]
_Phrase = Annotated[str, Field(max_length=limits.MAX_PHRASE_CHARACTERS)]
_Labels = Annotated[
    Annotated[list[_Phrase], Field(max_length=limits.MAX_LABELS), Tag("list")]
    | Annotated[dict[_Phrase, _Phrase], Field(max_length=limits.MAX_LABELS), Tag("dict")],
    LIST_OR_DICT,
]
# A template would pass any other text on as its own, control tokens included.
_Word = Annotated[str, Field(pattern=r"^\w{1,20}$")]


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ApiRequest(BaseModel):
    """The fields of any request. One that is null counts as left out."""

    model_config = ConfigDict(extra="allow")

    model: str
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=limits.MAX_REPLIES)] | None = None
    max_tokens: Count | None = None
    labels: _Labels | None = None
    stop: list[_Phrase] | None = Field(default=None, max_length=limits.MAX_STOPS)
    seed: int | None = None
    top_k: Annotated[int, Field(ge=-1)] | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one_string(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("seed")
    @classmethod
    def _accept_negative(cls, seed: int | None) -> int | None:
        return seed and seed % 2**63

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    @property
    def ranks(self) -> int | None:
        """How many alternatives each token is to have; None without log probabilities."""
        return None

    def applied_to(
        self,
        graph: ReasoningGraph[Any],
        defaults: dict[str, Any],
        *,
        prompts: int = 1,
        echoed: int = 0,
    ) -> tuple[list[Settings], Steering]:
        """Returns the settings of each of `n` replies, and how their token limit may change.

        `defaults` are the route's. They hold where neither the request nor the server has a value.
        Each of the `prompts` gets `n` replies, and `echoed` counts their tokens that are sent back.
        """
        check_other_fields(
            {k: v for k, v in (self.model_extra or {}).items() if k not in _SETTINGS}
        )
        settings = graph.settings
        values = self.model_dump(include=_SETTINGS, exclude_none=True)
        if self.top_k in (-1, 0):  # vLLM's and llama.cpp's words for no limit
            values["top_k"] = None
        for name in [*values]:
            is_fixed = name not in type(settings).model_fields or name in graph.fixed
            if is_fixed and (name, values.pop(name)) not in _UNTRUNCATED.items():
                raise ApiError(f"The model {self.model} cannot change {name}.", param=name)
        most = _limit("max_new_tokens", settings)
        if tokens := self._token_limit():
            values["max_new_tokens"] = min(tokens, most)
        values = defaults | non_default(settings) | values | self._implied(settings)
        result = graph.settings_under(values)
        _check_limits(result, settings)
        room = (
            limits.MAX_RESPONSE_TOKENS // (self.n or 1) // (1 + (self.ranks or 0)) - echoed
        ) // prompts
        if room < (0 if self.max_tokens == 0 else result.token_limit):
            raise ApiError(
                f"The response could hold more than the limit of {limits.MAX_RESPONSE_TOKENS} "
                "tokens, counting each reply, echoed prompt and alternative in logprobs. Ask for "
                "fewer prompts, replies, tokens or logprobs.",
                code="request_too_large",
            )
        seeds = ((result.seed + index) % 2**63 for index in range(self.n or 1))
        grow_to = 0 if "max_new_tokens" in values else min(most, room)
        steering = Steering(fit_window=True, grow_to=grow_to)
        return [changed(result, {"seed": seed}) for seed in seeds], steering

    def _token_limit(self) -> int | None:
        return self.max_tokens

    def _implied(self, of_server: Settings) -> dict[str, Any]:
        """Returns the settings that follow from fields of other names."""
        return {}


class ChatRequest(ApiRequest):
    """The body of POST /v1/chat/completions."""

    messages: list[Message] = Field(min_length=1, max_length=limits.MAX_MESSAGES)
    max_completion_tokens: Count | None = None
    response_format: ResponseFormat | None = None
    tools: list[Tool] | None = Field(default=None, max_length=limits.MAX_TOOLS)
    tool_choice: str | dict[str, Any] | None = None
    logprobs: bool | None = None
    top_logprobs: Ranks | None = None
    reasoning_effort: _Word | None = None
    chat_template_kwargs: dict[str, StrictBool | Annotated[int, Field(le=10**6)] | _Word] | None = (
        None
    )

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _read_a_name(cls, choice: object) -> object:
        match choice:
            case None | "auto" | "none" | "required" | {"type": "allowed_tools"}:
                return choice
            case {"type": "function", "function": {"name": str(name)}}:
                return name
        raise ValueError(
            "it must be auto, none, required, a function with its name, or allowed_tools"
        )

    @field_validator("chat_template_kwargs")
    @classmethod
    def _only_switch_thinking(cls, given: dict[str, Any] | None) -> dict[str, Any] | None:
        for name in given or {}:
            if not _OF_THINKING.fullmatch(name):
                raise ValueError(f"it takes only switches like enable_thinking, not {name!r:.80}")
        return given

    @property
    def ranks(self) -> int | None:
        return (self.top_logprobs or 0) if self.logprobs or self.top_logprobs else None

    def _token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def _implied(self, of_server: Settings) -> dict[str, Any]:
        values: dict[str, Any] = {}
        if isinstance(self.tool_choice, dict):
            tools = self.model_dump(include={"tools"}, exclude_none=True).get("tools")
            try:
                values = only_allowed(of_server.tools if tools is None else tools, self.tool_choice)
            except ValueError as error:
                raise ApiError(str(error), param="tool_choice") from None
        if self.response_format:
            values["response_schema"] = schema_of(self.response_format.model_dump(by_alias=True))
        switches = self.chat_template_kwargs or {}
        if (effort := self.reasoning_effort) == "none":
            switches = {"enable_thinking": False, **switches}
        elif effort:
            switches = {"enable_thinking": True, "reasoning_effort": effort, **switches}
        if switches:
            values["template_args"] = of_server.template_args | switches
        return values


def _check_limits(asked: Settings, of_server: Settings) -> None:
    for name in limits.MAX_SETTINGS:
        if (value := getattr(asked, name, 0) or 0) > (limit := _limit(name, of_server)):
            raise ApiError(f"{name} is {value}, and the limit is {limit}.", param=name)


def _limit(name: str, of_server: Settings) -> int:
    return max(limits.MAX_SETTINGS[name], getattr(of_server, name, 0) or 0)
