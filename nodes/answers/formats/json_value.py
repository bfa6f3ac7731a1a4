"""JSON that fits `response_schema`."""

import json
from typing import Any

from ...runtime.run import Run
from ...runtime.state import Update
from .constrained import Constrained, as_json
from .grammar import json_rule


class JsonValue(Constrained):
    name = "json"

    def grammar(self, run: Run[Any]) -> str:
        # Without a chat template the prompt ends in "A:", which a space follows.
        space = '" "? ' if run.task["stop"] else ""
        return f"start: {space}value\nvalue: {json_rule(run.settings.response_schema)}"

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        try:
            return "" if is_cut_off else as_json(json.loads(text))
        except (ValueError, RecursionError):
            return ""

    def outputs(self, run: Run[Any], answer: str, written: str) -> Update:
        return {"parsed": json.loads(answer), "tool_calls": []}
