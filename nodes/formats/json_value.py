"""JSON that fits `response_schema`."""

import json
from typing import Any

from ..runtime.run import Run
from ..runtime.state import Update
from .constrained import Constrained
from .grammar import value_grammar
from .leaves import Root
from .schema.faults import Fault, as_json, find_fault
from .schema.loader import Schema, read_schema, refusal
from .schema.parts import is_impossible, parts_of


class JsonValue(Constrained):
    name = "json"

    def check(self, run: Run[Any]) -> None:
        read = read_schema(run.settings.response_schema)
        if read.ignored:
            raise refusal(read.ignored[0])
        if is_impossible(parts_of([read.schema])):
            raise refusal("no value fits it")

    def grammar(self, run: Run[Any]) -> str:
        # Without a chat template the prompt ends in "A:", which a space follows.
        return value_grammar(schema_of_reply(run), after_space=bool(run.task["stop"]))

    def roots(self, run: Run[Any], text: str) -> list[Root]:
        return [Root((), 0, schema_of_reply(run))]

    def misfit(self, run: Run[Any], text: str) -> Fault | None:
        return find_fault(text, 0, schema_of_reply(run))

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        try:
            return "" if is_cut_off else as_json(json.loads(text))
        except (ValueError, RecursionError):
            return ""

    def outputs(self, run: Run[Any], answer: str, written: str) -> Update:
        return {"parsed": json.loads(answer) if answer else None, "tool_calls": []}


def schema_of_reply(run: Run[Any]) -> Schema:
    return read_schema(run.settings.response_schema).schema
