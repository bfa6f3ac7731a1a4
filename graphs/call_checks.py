"""Refuses calls to a graph that LangGraph would accept and then misread."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import convert_to_messages

from ..nodes.prompt.conversation import awaits_reply
from ..nodes.prompt.encode import check_one_input, text_inputs
from ..nodes.runtime.settings import Settings


def check_call(
    given: object, config: Mapping[str, Any], options: Mapping[str, Any], expected: type[Settings]
) -> None:
    """Checks a call's input, and that its settings are given as a context of the right class."""
    if isinstance(given, str | list):
        raise TypeError('The input must be a dict, such as {"question": …} or {"messages": …}.')
    # Only here can new messages be told from a thread's history.
    if isinstance(given, Mapping) and given.get("messages") and (others := text_inputs(given)):
        messages = given["messages"]
        messages = convert_to_messages(messages if isinstance(messages, list) else [messages])
        check_one_input(others + ["messages"] * awaits_reply(messages))
    # LangGraph would drop these without a word.
    if misplaced := sorted(expected.model_fields.keys() & {*options, *config}):
        raise TypeError(f"{misplaced[0]} is a setting: give it as context={{{misplaced[0]!r}: …}}.")
    context = options.get("context")
    if not (context is None or isinstance(context, dict | expected)):
        raise TypeError(
            f"context must be a dict or a {expected.__name__}, not {type(context).__name__}."
        )
