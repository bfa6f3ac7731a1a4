"""Describes a LangChain tool to the model, with its schema whole."""

from contextlib import suppress
from typing import Any

from langchain_core.tools import BaseTool, create_schema_from_function
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, TypeAdapter
from typing_extensions import is_typeddict

from ..nodes.formats.schema.loader import read_schema


def as_function(tool: Any) -> dict[str, Any]:
    """Converts a tool, a function, a class or a dict to OpenAI's form.

    LangChain writes each reference out, which small models read best. But it ends a recursive one
    with `{}` and fails on a broken one, so such a schema is kept as it is.
    """
    name, description, schema = _as_given(tool)
    try:
        read = read_schema(schema)
    except ValueError as error:
        raise ValueError(f"The tool {name}: {error}") from None
    if not (read.is_recursive or read.ignored):
        with suppress(LookupError, ValueError):  # it knows no reference but a plain pointer
            return convert_to_openai_tool(tool)
    if not schema:
        return convert_to_openai_tool(tool)
    parameters = _unwrapped(schema)
    description = description or parameters.get("description", "")
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def _as_given(tool: Any) -> tuple[str, str, dict[str, Any]]:
    """Returns a tool's name, description and schema; an empty schema if LangChain loses nothing."""
    if isinstance(tool, BaseTool):
        return tool.name, tool.description, _schema_of(tool.tool_call_schema)
    if isinstance(tool, type):
        return tool.__name__, "", _schema_of(tool)
    if callable(tool) and (name := getattr(tool, "__name__", "")):
        options: Any = {"filter_args": (), "parse_docstring": True, "include_injected": False}
        return name, "", _schema_of(create_schema_from_function(name, tool, **options))
    return "", "", {}


def _schema_of(kind: Any) -> dict[str, Any]:
    if isinstance(kind, dict):
        return kind
    with suppress(TypeError, RuntimeError, NameError):  # LangChain then reads it, or says why not
        if is_typeddict(kind):
            return TypeAdapter(kind).json_schema()
        if issubclass(kind, BaseModel):
            return kind.model_json_schema()
    return {}


def _unwrapped(schema: dict[str, Any]) -> dict[str, Any]:
    """Puts a recursive class's properties at the top, where chat templates look for them."""
    own = schema.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/"))
    return {**own, "$defs": schema["$defs"]} if isinstance(own, dict) else schema
