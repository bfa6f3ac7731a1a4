"""Hands a doubtful turn to another chat model, or to a person through LangGraph's `interrupt`."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import Runnable
from langchain_core.utils.json import parse_json_markdown
from langgraph.func import task
from langgraph.types import interrupt

from ..nodes.formats.schema.faults import as_json
from ..nodes.formats.schema.loader import read_schema
from ..nodes.formats.schema.validator import first_error
from ..nodes.prompt.conversation import last_question, to_turns
from ..nodes.prompt.examples import nearest_examples
from ..nodes.prompt.instructions import callable_tools, with_instructions
from ..nodes.runtime.settings import Settings
from ..nodes.shared.output import VERDICT

OF_THE_TASK = {
    *("labels", "response_schema", "tools", "tool_choice", "parallel_tool_calls", "answer_format"),
    *("system_prompt", "user_prompt", "examples", "max_examples", "reply", "stop"),
}
"""The settings that say what is wanted, and not how to decode."""


def request_to(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    settings: Settings,
    embeddings: Embeddings | None,
) -> tuple[Runnable[Any, AIMessage], list[Any]]:
    """Returns any chat model with the turn's tools, and the prompt that ours had. It may block."""
    turns = to_turns(messages)
    examples = nearest_examples(last_question(turns), settings, embeddings)
    prompt = with_instructions(turns, settings.model_copy(update={"examples": examples}))
    stop = {"stop": list(settings.stop)} if settings.stop else {}
    if not callable_tools(settings):
        return model.bind(**stop), prompt
    choice = {"auto": None, "required": "any"}.get(settings.tool_choice, settings.tool_choice)
    return model.bind_tools(list(settings.tools), tool_choice=choice).bind(**stop), prompt


def from_a_model(reply: AIMessage, draft: AIMessage, settings: Settings) -> AIMessage:
    """Returns the other model's reply, unless it breaks the labels or schema that `draft` fits."""
    try:
        return _in_place_of(draft, _checked(reply, settings))
    except ValueError:
        usage = add_usage(draft.usage_metadata, reply.usage_metadata)
        return draft.model_copy(update={"usage_metadata": usage})


def from_a_person(
    messages: Sequence[BaseMessage], draft: AIMessage, settings: Settings
) -> AIMessage:
    """Pauses the graph around the model, until it is resumed with True or with a valid reply."""
    shown = {
        "question": last_question(to_turns(messages)),
        "reply": draft.text,
        "tool_calls": draft.tool_calls,
        "confidence": draft.response_metadata["confidence"],
    }
    while (given := interrupt(shown)) is not True:
        try:
            return _in_place_of(draft, _checked(_as_reply(given, settings), settings))
        except ValueError as error:
            shown = {**shown, "error": str(error)}
    marks = {"abstained": False, "escalated": True}
    return draft.model_copy(update={"response_metadata": draft.response_metadata | marks})


def as_first_written(draft: AIMessage) -> Any:
    """Returns a future of the draft's fields, which the checkpoint keeps.

    A resumed node writes its draft again, and a person must not accept one that they never saw.
    """
    try:
        return task(name="draft")(lambda: draft.model_dump())()
    except (RuntimeError, KeyError) as error:  # LangGraph finds no run to pause
        raise ValueError(
            'escalate_to="interrupt" works only inside a graph or an agent with a checkpointer.'
        ) from error


def _as_reply(given: object, settings: Settings) -> AIMessage:
    if isinstance(given, AIMessage):
        return given
    if isinstance(given, str):
        return AIMessage(given)
    if settings.response_schema is not None:
        return AIMessage(as_json(given))
    raise ValueError("Resume with True to accept the reply, or with a text or an AIMessage.")


def _checked(reply: AIMessage, settings: Settings) -> AIMessage:
    """Returns the reply as ours would have written it. Raises ValueError if it does not fit."""
    tools, text = {tool["name"]: tool for tool in callable_tools(settings)}, reply.text.strip()
    if reply.invalid_tool_calls:
        raise ValueError("A tool call is malformed.")
    for call in reply.tool_calls:
        if call["name"] not in tools:
            raise ValueError(f"There is no tool {call['name']!r} among {list(tools)}.")
        _check(call["args"], tools[call["name"]]["parameters"])
    if reply.tool_calls:
        return reply
    if tools and settings.tool_choice != "auto":
        raise ValueError("This turn must call a tool.")
    if settings.labels:
        by_text = {label.casefold(): label for label in settings.labels}
        label = text if text in settings.labels else by_text.get(text.strip("*\"'`.").casefold())
        if label is None:
            raise ValueError(f"The reply must be one of {list(settings.labels)}.")
        return reply.model_copy(update={"content": label})
    if settings.response_schema is not None:
        # LangChain's own parser would complete an object that was cut off.
        _check(value := parse_json_markdown(text, parser=json.loads), settings.response_schema)
        return reply.model_copy(update={"content": as_json(value)})
    if not text:
        raise ValueError("The reply is empty.")
    return reply


def _check(value: object, schema: Any) -> None:
    if error := first_error(value, read_schema(schema).schema):
        raise ValueError(f"That does not fit the schema: {error.message}.")


def _in_place_of(draft: AIMessage, reply: AIMessage) -> AIMessage:
    """Gives the reply our metadata's keys. They are None unless a model of ours wrote it."""
    unknown = dict.fromkeys(VERDICT) | {"answer": reply.text, "abstained": False}
    return reply.model_copy(
        update={
            "id": None,
            "response_metadata": {**unknown, **reply.response_metadata, "escalated": True},
            "usage_metadata": add_usage(draft.usage_metadata, reply.usage_metadata),
        }
    )
