"""Reads from the settings the kind of answer that a run gives, and the instructions for it."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...llm_backends.templates.chat_format import Turn
from ..runtime.settings import Settings
from ..runtime.state import FormatName
from ..text import english

# Whoever sets one of these is after a short answer.
_FOR_SHORT_ANSWERS = ("answer_pattern", "answer_template", "extraction")


def callable_tools(settings: Settings) -> list[Any]:
    """Lists the functions that `tool_choice` lets the model call."""
    functions: list[Any] = [tool["function"] for tool in settings.tools]
    choice = settings.tool_choice
    if choice in ("auto", "none"):
        return functions if choice == "auto" else []
    chosen = [function for function in functions if choice in ("required", function["name"])]
    if not chosen:
        names = [function["name"] for function in functions]
        raise ValueError(f"tool_choice is {choice!r}, but the tools are {names}.")
    return chosen


def named_format(settings: Settings, given: Collection[str]) -> FormatName | None:
    """Returns the answer format that the settings and the user's `given` functions imply."""
    has_schema, has_tools = settings.response_schema is not None, bool(callable_tools(settings))
    if settings.labels and (has_schema or has_tools):
        raise ValueError("labels cannot be combined with response_schema or tools.")
    if "execute" in given:
        is_other = settings.answer_format not in ("auto", "code")
        if is_other or settings.labels or has_schema or has_tools:
            raise ValueError(
                'execute runs code, so it needs answer_format="code" or "auto", and no labels, '
                "response_schema or tools. Check any other answer with verifier=."
            )
        return "code"
    if settings.labels or has_schema or has_tools:
        return "tools" if has_tools else "json" if has_schema else "labels"
    if settings.answer_format != "auto":
        return settings.answer_format
    fields = Settings.model_fields
    is_set = any(getattr(settings, name) != fields[name].default for name in _FOR_SHORT_ANSWERS)
    return "short" if is_set or "extractor" in given else None


def with_passages(
    turns: Sequence[Turn], passages: Sequence[str], *, is_question: bool
) -> list[Turn]:
    """Puts the passages before what the user last wrote."""
    turns = [turn.copy() for turn in turns]
    asking = next((turn for turn in reversed(turns) if turn["role"] == "user"), turns[-1])
    if texts := [text for text in passages if text.strip()]:
        # Without this, a small model refuses what it takes for a question about the real world.
        lead = english.FROM_THE_PASSAGES * is_question
        asking["content"] = "\n\n".join([*texts, lead + asking["content"]])
    return turns


def with_instructions(
    turns: Sequence[Turn], settings: Settings, wanted: str = "", leads: bool = False
) -> list[Turn]:
    """Puts one system turn and the examples before the turns, and says what form to answer in.

    That follows the user's last message, unless it `leads`.
    """
    turns, system = [turn.copy() for turn in turns], [settings.system_prompt]
    if turns[0]["role"] == "system":
        system.append(turns.pop(0)["content"])
    asking = next((turn for turn in reversed(turns) if turn["role"] == "user"), None)
    if asking and (prompt := settings.user_prompt):
        template = prompt if "{question}" in prompt else f"{{question}}\n\n{prompt}"
        asking["content"] = template.replace("{question}", asking["content"])
    if wanted := wanted or _wanted(settings):
        # Small models heed the user's turn best. An agent's turns must not change as it goes on.
        if turns[-1]["role"] == "user" and not settings.tools:
            said = turns[-1]["content"]
            turns[-1]["content"] = f"{wanted}\n\n{said}" if leads else f"{said}\n\n{wanted}"
        else:
            system.append(wanted)
    opening = (
        [Turn(role="system", content="\n\n".join(filter(None, system)))] if any(system) else []
    )
    for example in settings.examples:
        opening.append(Turn(role="user", content=example.question))
        opening.append(Turn(role="assistant", content=example.answer))
    return opening + turns


def label_request(descriptions: Mapping[str, str]) -> str:
    """Asks for one of the labels. With descriptions, each has a line."""
    if not any(descriptions.values()):
        return f"{english.WITH_A_LABEL} {', '.join(descriptions)}"
    lines = (f"{label}: {text}" if text else label for label, text in descriptions.items())
    return "\n".join([english.WITH_A_LABEL, *lines])


def _wanted(settings: Settings) -> str:
    if settings.labels:
        return label_request(settings.descriptions)
    if settings.response_schema is None:
        return ""
    return english.AS_JSON.format(json.dumps(settings.response_schema, ensure_ascii=False))
