"""Calls the agent's model, which one step may do several times, and reads its responses."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langchain_core.messages.ai import UsageMetadata, add_usage

from ...nodes.formats import CutOffError
from ...nodes.prompt.conversation import call_id
from ...nodes.runtime.state import Steering
from ..chat import ChatReasoner
from .history import with_only
from .stack import Call


@dataclass
class ModelCaller:
    request: ModelRequest[Any]
    send: Callable[[ModelRequest[Any], bool], Awaitable[ModelResponse]]
    usage: UsageMetadata | None = None

    @property
    def can_search(self) -> bool:
        return isinstance(self.request.model, ChatReasoner)

    @property
    def is_grounded(self) -> bool:
        """Tells whether the model alone would ask the user for an id that it can only make up."""
        model = self.request.model
        return isinstance(model, ChatReasoner) and model._settings({}).grounding == "prefer"

    async def ask(
        self,
        messages: Sequence[AnyMessage],
        steering: Steering | None = None,
        *,
        is_streamed: bool = False,
        **options: Any,
    ) -> ModelResponse:
        """Returns the model's response. Unless `is_streamed`, the user does not see it written."""
        if steering and isinstance(model := self.request.model, ChatReasoner):
            options["model"] = model.model_copy(update={"steering": steering})
        request = self.request.override(messages=list(messages), **options)
        response = await self.send(request, is_streamed)
        if usage := message_of(response).usage_metadata:
            self.usage = add_usage(self.usage, usage) if self.usage else usage
        return response

    def with_all_usage(self, response: ModelResponse) -> ModelResponse:
        """Charges a response with the tokens of those that were dropped."""
        return with_fields(response, usage_metadata=self.usage)


def message_of(response: ModelResponse) -> AIMessage:
    return next(one for one in response.result if isinstance(one, AIMessage))


def calls_to_run(response: ModelResponse) -> list[ToolCall]:
    """Lists the calls, but for one that only carries a structured reply."""
    answered = {one.tool_call_id for one in response.result if isinstance(one, ToolMessage)}
    return [call for call in message_of(response).tool_calls if call["id"] not in answered]


def with_calls(response: ModelResponse, calls: Sequence[ToolCall]) -> ModelResponse:
    return _with_message(response, with_only(message_of(response), calls))


def with_fields(response: ModelResponse, **fields: Any) -> ModelResponse:
    return _with_message(response, message_of(response).model_copy(update=fields))


def _with_message(response: ModelResponse, message: AIMessage) -> ModelResponse:
    own = message_of(response)
    return replace(response, result=[message if one is own else one for one in response.result])


async def likeliest_untried(
    model: ModelCaller,
    messages: Sequence[AnyMessage],
    tried: Sequence[Call],
    floors: Mapping[str, float],
) -> ModelResponse | None:
    """Returns the likeliest new call of a tool in `floors` whose probability reaches its floor."""
    names = (getattr(tool, "name", "") for tool in model.request.tools)
    floors = {**dict.fromkeys(names, math.inf), **floors}
    failed = [{"name": c["name"], "arguments": c["args"], "error": c["error"]} for c in tried]
    wanted = Steering(tried=failed, floors=floors)
    try:
        response = await model.ask(messages, wanted, tool_choice=model.request.tool_choice or "any")
    except CutOffError:
        return None
    # The search returns its first text if it finds no other, and a fallback model ignores `wanted`.
    message = message_of(response)
    calls, probability = calls_to_run(response), message.response_metadata.get("vote_share", -1)
    is_tried = any((a["name"], a["args"]) == (b["name"], b["args"]) for a in calls for b in tried)
    if not calls or calls != message.tool_calls or is_tried:
        return None
    if any(probability < floors.get(call["name"], math.inf) for call in calls):
        return None
    # An id comes from the prompt, which is that of the call that failed.
    renamed = [{**call, "id": call_id((call["id"], len(tried)))} for call in calls]
    return with_fields(response, tool_calls=renamed)
