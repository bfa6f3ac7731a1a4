"""Turns the options that LangChain and OpenAI give a chat model into settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import BaseModel

from ..nodes.runtime.settings import MAX_TOKENS
from .tool_schemas import as_function

_ANY_OBJECT = {"type": "object"}
_TOOL_CHOICES = {"any": "required", True: "required", False: "auto", None: "auto"}


def as_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Renames `max_tokens` and `response_format`, and reads `tool_choice` in any of its forms."""
    settings = dict(options)
    if limit := settings.pop("max_tokens", None):
        settings["max_new_tokens"] = min(limit, MAX_TOKENS) if isinstance(limit, int) else limit
    if response_format := settings.pop("response_format", None):
        settings["response_schema"] = schema_of(response_format)
    match choice := settings.get("tool_choice", "auto"):
        case {"function": {"name": name}}:
            settings["tool_choice"] = name
        case {"type": "allowed_tools"}:
            settings |= only_allowed(settings.get("tools") or [], choice)
        case str() | bool() | None if choice in _TOOL_CHOICES:
            settings["tool_choice"] = _TOOL_CHOICES[choice]
    return settings


def only_allowed(tools: Sequence[Any], choice: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `tools` and `tool_choice` that mean the same as a choice of `allowed_tools`."""
    match choice.get("allowed_tools", choice):  # the Responses API does not nest it
        case {"mode": "auto" | "required" as mode, "tools": list(allowed)}:
            names, known = list(map(_name_of, allowed)), list(map(_name_of, tools))
        case _:
            raise ValueError("allowed_tools needs a mode, auto or required, and a list of tools.")
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"allowed_tools names {unknown[0]!r:.80}, but the tools are {known}.")
    return {"tools": [tool for tool in tools if _name_of(tool) in names], "tool_choice": mode}


def _name_of(tool: object) -> str:
    match tool:
        case {"function": {"name": str(name)}} | {"name": str(name)}:
            return name
    raise ValueError(f"With allowed_tools, each tool must be a function with a name: {tool!r:.80}.")


def as_json_schema(schema: Any) -> dict[str, Any]:
    """Reads a Pydantic class, a TypedDict, a function's schema or a JSON Schema."""
    match schema:
        case None:
            return _ANY_OBJECT
        case {"name": _, "schema": inner}:
            return inner
        case {"function": _} | {"name": _, "parameters": _}:
            return convert_to_json_schema(schema)
        case dict():
            return schema
        case type() if issubclass(schema, BaseModel):
            return schema.model_json_schema()  # LangChain's conversion loses recursive parts
    return convert_to_json_schema(as_function(schema))


def schema_of(response_format: Any) -> dict[str, Any] | None:
    match response_format:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return _ANY_OBJECT
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return schema
    return as_json_schema(response_format)
