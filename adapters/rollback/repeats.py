"""Tells which calls only repeat another."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from .stack import Call, plain


def without_repeats(
    calls: Sequence[ToolCall], known: Sequence[Call], tools: Sequence[object]
) -> list[ToolCall]:
    """Drops each call that is among those `known`, or that comes twice."""
    schemas = {tool.name: tool.tool_call_schema for tool in tools if isinstance(tool, BaseTool)}

    def forms(call: ToolCall | Call) -> list[tuple[str, Any]]:
        """Gives the arguments as written, and as the tool gets them: coerced, and with defaults."""
        schema, found = schemas.get(call["name"]), [call["args"]]
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            with suppress(ValueError):
                found.append(schema.model_validate(call["args"]).model_dump())
        return [(call["name"], plain(args)) for args in found]

    seen, fresh = [form for call in known for form in forms(call)], list[ToolCall]()
    for call in calls:
        if not any(form in seen for form in forms(call)):
            seen += forms(call)
            fresh.append(call)
    return fresh
