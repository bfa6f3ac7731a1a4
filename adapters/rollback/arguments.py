"""Reads a call's arguments by its tool's schema."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool
from pydantic import BaseModel, create_model

from ...nodes.answers.quoting.leaves import Leaf, Root, leaves_of
from ...nodes.answers.quoting.sources import Sources
from ...nodes.answers.schemas.reading import Schema, read_schema
from ..tool_schemas import as_function
from .stack import Call, plain


class Arguments:
    def __init__(self, tools: Sequence[object]) -> None:
        self.tools = {tool.name: tool for tool in tools if isinstance(tool, BaseTool)}

    def leaves(self, call: ToolCall | Call) -> list[Leaf]:
        """Lists a call's single values, without those that only spell out a default."""
        schema = Schema()
        with suppress(KeyError, ValueError):  # an unknown tool, or a schema past our limits
            function = as_function(self.tools[call["name"]])["function"]
            schema = read_schema(function["parameters"]).schema
        leaves = leaves_of(json.dumps(plain(call["args"])), [Root((), 0, schema)])
        return [leaf for leaf in leaves if not leaf.is_default]

    def named_in(self, error: str, call: Call) -> list[Leaf]:
        """Lists the values that an error quotes."""
        text = Sources((error,))
        return [leaf for leaf in self.leaves(call) if text.find(leaf.value)]

    def forms(self, call: ToolCall | Call) -> list[dict[str, Any]]:
        """Returns the values as the model wrote them, and as the tool's validators leave them."""
        found = [{leaf.pointer: leaf.value for leaf in self.leaves(call)}]
        tool = self.tools.get(call["name"])
        if tool and isinstance(own := tool.args_schema, type) and issubclass(own, BaseModel):
            injected: Any = dict.fromkeys(own.model_fields.keys() - tool.args.keys(), (Any, None))
            with suppress(Exception):  # a validator may raise anything, and the tool will report it
                given = create_model("Given", __base__=own, **injected).model_validate(call["args"])
                found.append(plain(given.model_dump(exclude_unset=True, exclude_defaults=True)))
        return found
