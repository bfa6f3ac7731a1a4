"""Finds a `ChatReasoner`'s likeliest untried call, among those that are safe to try."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import messages_from_dict
from langchain_core.tools import BaseTool

from ...nodes.answers.formats import CutOffError
from ...nodes.answers.formats.untried import Tried, Untried
from ...nodes.prompt.conversation import call_id
from .asking import Asking, calls_to_run, message_of, with_fields
from .history import History
from .repeats import without_repeats
from .stack import (
    Stack,
    Step,
    is_overtaken,
    not_to_repeat,
    open_failures,
    tried_here,
)


async def likeliest_untried(
    model: Asking, stack: Stack, history: History, read_only: Collection[str], least: float
) -> ModelResponse | None:
    """Returns a likely call, or else a likely correction, or else a call of a new read-only tool.

    A likely call has a probability of `least`, among all the calls that the model could make.
    """
    names = [tool.name for tool in model.request.tools if isinstance(tool, BaseTool)]
    failures, tried = open_failures(stack), tried_here(stack)

    def only(steps: Sequence[Step]) -> dict[str, float]:
        return dict.fromkeys(names, math.inf) | dict.fromkeys(_tools(steps), least)

    if not failures:
        return await _search(model, stack, history.shown, dict.fromkeys(names, least))
    if all(is_overtaken(stack, step) for step in failures):
        # The job may be done by now, so nothing is tried but what the model itself had wanted.
        return await _search(model, stack, history.shown, only(failures))
    used = _tools([*tried, *(step for step in stack["steps"] if not step["rolled_back"])])
    floors = {name: 0 if name in read_only and name not in used else least for name in names}
    other = await _search(model, stack, history.shown, floors)
    if (other and _probability(other) >= least) or tried[-1] not in failures:
        return other
    # An error in sight makes a small model sure of changes that nobody asked for, hence `only`.
    with_error = [*history.shown, *messages_from_dict(tried[-1]["messages"])]
    return await _search(model, stack, with_error, only(tried[-1:])) or other


async def _search(
    model: Asking, stack: Stack, messages: Sequence[Any], floors: Mapping[str, float]
) -> ModelResponse | None:
    """Returns the likeliest untried call whose probability reaches its tool's floor."""
    known = not_to_repeat(stack)
    wanted = Untried([Tried(call["name"], call["args"], call["error"]) for call in known], floors)
    try:
        response = await model.ask(messages, wanted, tool_choice=model.request.tool_choice or "any")
    except CutOffError:
        return None
    # The search returns its first text if it finds no other, and a fallback model ignores `wanted`.
    calls, probability = calls_to_run(response), _probability(response)
    is_new = without_repeats(calls, known, model.request.tools)
    if not is_new or calls != message_of(response).tool_calls:
        return None
    if any(probability < floors.get(call["name"], math.inf) for call in calls):
        return None
    # An id comes from the prompt, which is that of the call that failed.
    renamed = [{**call, "id": call_id((call["id"], len(stack["steps"])))} for call in calls]
    return with_fields(response, tool_calls=renamed)


def _probability(response: ModelResponse) -> float:
    return message_of(response).response_metadata.get("confidence", -math.inf)


def _tools(steps: Sequence[Step]) -> set[str]:
    return {call["name"] for step in steps for call in step["calls"]}
