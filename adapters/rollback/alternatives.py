"""Finds a `ChatReasoner`'s likeliest untried call."""

import math
from collections.abc import Mapping, Sequence

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AnyMessage

from ...nodes.formats import CutOffError
from ...nodes.prompt.conversation import call_id
from ...nodes.runtime.state import Steering
from .model_calls import Asking, calls_to_run, message_of, with_fields
from .stack import Call


async def likeliest_untried(
    model: Asking,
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
    calls, probability = calls_to_run(response), message.response_metadata.get("confidence", -1)
    is_tried = any((a["name"], a["args"]) == (b["name"], b["args"]) for a in calls for b in tried)
    if not calls or calls != message.tool_calls or is_tried:
        return None
    if any(probability < floors.get(call["name"], math.inf) for call in calls):
        return None
    # An id comes from the prompt, which is that of the call that failed.
    renamed = [{**call, "id": call_id((call["id"], len(tried)))} for call in calls]
    return with_fields(response, tool_calls=renamed)
