"""Reads the tools of /v1/responses as the plain list of functions that a model is given."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from .errors import ApiError, checked
from .other_fields import note_ignored
from .schemas import Definition, Tool

_Object = dict[str, Any]


class FunctionName(BaseModel):
    """A function's name, and that of the group that it is in."""

    name: str
    namespace: str | None = None

    @property
    def whole_name(self) -> str:
        """The name that the model knows it by. Not every format for calls allows a dot."""
        return f"{self.namespace}__{self.name}" if self.namespace else self.name


class _Typed(BaseModel):
    type: str


class _Namespace(BaseModel):
    name: str
    description: str | None = None
    tools: list[_Object]


class Toolbox:
    """A request's `functions`, and what the client calls each.

    Any other tool is left out. Clients such as Codex offer `web_search` to every server.
    """

    def __init__(self, tools: Sequence[_Object]) -> None:
        self.functions: list[Tool] = []
        self.names: dict[str, FunctionName] = {}
        self.offered = self._read(tools, "tools", None)
        """The tools that the model is given, as the client wrote them."""

    def choice(self, given: object) -> object:
        """Returns a `tool_choice` as a chat completion request would have it."""
        match given:
            case {"type": "allowed_tools", "tools": list(tools), **rest}:
                named = [
                    self._named(tool, f"tool_choice.tools.{index}")
                    for index, tool in enumerate(tools)
                    if checked(_Typed, tool, f"tool_choice.tools.{index}").type == "function"
                ]
                return {**rest, "type": "allowed_tools", "tools": named}
            case {"type": "function"}:
                return self._named(given, "tool_choice")
            case {"type": kind} if kind != "allowed_tools":
                message = f"This server runs no tools, so it cannot use {kind!r:.80}."
                raise ApiError(message, param="tool_choice")
        return given

    def _named(self, tool: object, place: str) -> _Object:
        name = checked(FunctionName, tool, place).whole_name
        return {"type": "function", "function": {"name": name}}

    def _read(self, tools: Sequence[_Object], place: str, group: str | None) -> list[_Object]:
        offered = []
        for index, tool in enumerate(tools):
            match checked(_Typed, tool, here := f"{place}.{index}").type:
                case "function":
                    function = checked(Definition, tool, here)
                    name = FunctionName(name=function.name, namespace=group)
                    function.name, self.names[name.whole_name] = name.whole_name, name
                    self.functions.append(Tool(type="function", function=function))
                    offered.append(tool)
                case "namespace" if group is None:
                    offered.append({**tool, "tools": self._read_group(tool, here)})
                case kind:
                    note_ignored("tool", kind)
        return offered

    def _read_group(self, tool: _Object, place: str) -> list[_Object]:
        group, start = checked(_Namespace, tool, place), len(self.functions)
        if offered := self._read(group.tools, f"{place}.tools", group.name):
            # Only once, since an MCP server's may be long.
            first = self.functions[start].function
            first.description = "\n".join(filter(None, [group.description, first.description]))
        return offered
