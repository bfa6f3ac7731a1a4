"""Reads a call's arguments by its tool's schema, and tells which calls only repeat another."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool
from pydantic import BaseModel, create_model

from ...nodes.formats.leaves import Leaf, Root, leaves_of
from ...nodes.formats.schema.loader import Schema, read_schema
from ...nodes.sources.index import Sources
from ..tool_schemas import as_function
from .stack import Call, Stack, calls_in, has_run, is_a_change, plain


class Arguments:
    def __init__(self, tools: Sequence[object]) -> None:
        self.tools = {tool.name: tool for tool in tools if isinstance(tool, BaseTool)}
        self._schema = cache(lambda name: _schema_of(self.tools.get(name)))
        self._validator = cache(lambda name: _validator_of(self.tools.get(name)))

    def leaves(self, call: ToolCall | Call) -> list[Leaf]:
        """Lists a call's single values, without those that only spell out a default."""
        root = Root((), 0, self._schema(call["name"]))
        leaves = leaves_of(json.dumps(plain(call["args"])), [root])
        return [leaf for leaf in leaves if not leaf.is_default]

    def named_in(self, error: str, call: Call) -> list[Leaf]:
        """Lists the values that an error quotes."""
        text = Sources((error,))
        return [leaf for leaf in self.leaves(call) if text.find(leaf.value)]

    def forms(self, call: ToolCall | Call) -> list[dict[str, Any]]:
        """Returns the values as the model wrote them, and as the tool's validators leave them."""
        found = [{leaf.pointer: leaf.value for leaf in self.leaves(call)}]
        if validator := self._validator(call["name"]):
            with suppress(Exception):  # a validator may raise anything, and the tool will report it
                given = validator.model_validate(call["args"])
                found.append(plain(given.model_dump(exclude_unset=True, exclude_defaults=True)))
        return found


def _schema_of(tool: BaseTool | None) -> Schema:
    with suppress(ValueError):  # past our limits, which another chat model need not keep to
        return read_schema(as_function(tool)["function"]["parameters"] if tool else {}).schema
    return Schema()


def _validator_of(tool: BaseTool | None) -> type[BaseModel] | None:
    """Returns a tool's Pydantic class, without need of the arguments that LangChain injects."""
    if not (tool and isinstance(own := tool.args_schema, type) and issubclass(own, BaseModel)):
        return None
    injected: Any = dict.fromkeys(own.model_fields.keys() - tool.args.keys(), (Any, None))
    return create_model("Given", __base__=own, **injected) if injected else own


def not_to_repeat(stack: Stack, arguments: Arguments) -> list[Call]:
    """Lists the calls whose repetition would add nothing, or could make a change twice.

    A lookup may be made again after any change. A change that ended in an error may have happened.
    It may be tried again only if the error named a value, and another tool has since acted on that.
    """

    def is_outdated(call: Call, changes: Sequence[Call]) -> bool:
        if call["read_only"] or not changes:
            return bool(changes)
        named = arguments.named_in(call["error"], call) if call["outcome"] == "failed" else []
        others = [one for one in changes if named and one["name"] != call["name"]]
        changed = [leaf.value for one in others for leaf in arguments.leaves(one)]
        return any(leaf.value in changed for leaf in named)

    calls = list(filter(has_run, calls_in(stack["steps"])))
    later_changes = (list(filter(is_a_change, calls[i + 1 :])) for i in range(len(calls)))
    return [c for c, later in zip(calls, later_changes, strict=True) if not is_outdated(c, later)]


def without_repeats(
    calls: Sequence[ToolCall], known: Sequence[Call], arguments: Arguments
) -> list[ToolCall]:
    """Drops each call that is among those `known`, or that comes twice."""

    def forms(call: ToolCall | Call) -> list[tuple[str, Any]]:
        return [(call["name"], form) for form in arguments.forms(call)]

    def loosely(call: ToolCall | Call) -> tuple[str, Any]:
        return call["name"], {a.pointer: str(a.value).casefold() for a in arguments.leaves(call)}

    known = [call for call in known if any(call["name"] == new["name"] for new in calls)]
    seen, fresh = [form for call in known for form in forms(call)], list[ToolCall]()
    # After an error such as a timeout, another spelling is no correction.
    unsure = [
        loosely(call)
        for call in known
        if call["outcome"] in ("failed", "unknown") and not call["read_only"]
        if call["outcome"] == "unknown" or not arguments.named_in(call["error"], call)
    ]
    for call in calls:
        own = forms(call) if len(calls) + len(known) > 1 else []
        if not (any(form in seen for form in own) or (unsure and loosely(call) in unsure)):
            seen += own
            fresh.append(call)
    return fresh
