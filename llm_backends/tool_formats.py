"""The ways in which chat models spell a tool call, and which of them a template uses."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

Call = dict[str, Any]
"""A tool's `name` and its `arguments`."""


@dataclass(frozen=True, kw_only=True)
class ToolFormat:
    """The fixed text around the names and the JSON arguments in a model's calls."""

    opening: str
    before_arguments: str
    closing: str
    between: str | None
    """What leads from one call's arguments to the next one's name. None if there is only one."""
    markers: tuple[str, ...] = ()
    """The parts of that text that may be tokens of their own. The first announces a call."""
    preface: str = ""
    """A token that the model may put before the opening."""
    template_writes_calls: bool = True

    def write(self, calls: Sequence[Call]) -> str:
        spelt = (
            call["name"] + self.before_arguments + json.dumps(call["arguments"], ensure_ascii=False)
            for call in calls
        )
        return self.opening + (self.between or "").join(spelt) + self.closing

    def written_into(self, turn: dict[str, Any]) -> dict[str, Any]:
        """Moves a turn's calls into its text, for a template that would leave them out."""
        if not turn.get("tool_calls"):
            return turn
        calls = self.write([call["function"] for call in turn["tool_calls"]])
        return {"role": turn["role"], "content": f"{turn['content']}\n{calls}".lstrip()}

    def find(self, text: str, names: Collection[str]) -> tuple[str, list[tuple[Call, int]]]:
        """Returns the words before the calls, and each whole call with its arguments' place."""
        if self.markers:
            start = text.find(self.markers[0])
        else:
            start = 0 if text.removeprefix(self.preface).startswith(self.opening) else -1
        if start < 0:
            return text, []
        name = "|".join(map(re.escape, names))
        head = re.compile(rf"({name})\s?{re.escape(self.before_arguments.strip())}\s?")
        calls, end = list[tuple[Call, int]](), start
        with suppress(ValueError, RecursionError):
            while found := head.search(text, end):
                arguments, end = json.JSONDecoder().raw_decode(text, found.end())
                calls.append(({"name": found[1], "arguments": arguments}, found.end()))
        return text[:start], calls


_HERMES = ToolFormat(
    opening='<tool_call>\n{"name": "',
    before_arguments='", "arguments": ',
    closing="}\n</tool_call>",
    between='}\n</tool_call>\n<tool_call>\n{"name": "',
    markers=("<tool_call>", "</tool_call>"),
)
_LLAMA_3 = ToolFormat(
    opening='{"name": "',
    before_arguments='", "parameters": ',
    closing="}",
    between=None,
    preface="<|python_tag|>",
)
_MISTRAL = ToolFormat(
    opening='[TOOL_CALLS][{"name": "',
    before_arguments='", "arguments": ',
    closing="}]",
    between='}, {"name": "',
    markers=("[TOOL_CALLS]",),
)
# By what the template makes of a call to the tool "probe". The first match counts.
_BY_RENDERING = {
    r'<tool_call>\s*\{"name": ?"probe"': _HERMES,
    r'\[TOOL_CALLS\] \[\{"name": ?"probe"': replace(_MISTRAL, opening='[TOOL_CALLS] [{"name": "'),
    r'\[TOOL_CALLS\]\[\{"name": ?"probe"': _MISTRAL,
    r"\[TOOL_CALLS\]probe(\[CALL_ID\]\w+)?\[ARGS\]": ToolFormat(
        opening="[TOOL_CALLS]",
        before_arguments="[ARGS]",
        closing="",
        between="[TOOL_CALLS]",
        markers=("[TOOL_CALLS]", "[ARGS]"),
    ),
    r'\{"name": ?"probe", ?"parameters": ?\{"sought"': _LLAMA_3,
}
_TOOL = {
    "name": "probe",
    "description": "Probes.",
    "parameters": {
        "type": "object",
        "properties": {"sought": {"type": "string", "description": "What to probe."}},
    },
}
_CALL = {"name": "probe", "arguments": {"sought": "needle"}}
_TURNS = [
    {"role": "user", "content": "?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"type": "function", "id": "abcdefghi", "function": _CALL}],
    },
    {"role": "tool", "content": "!", "name": "probe", "tool_call_id": "abcdefghi"},
]


def find_tool_format(render: Callable[..., str]) -> ToolFormat | None:
    """Recognises a chat template's format by having it render one call."""
    try:
        text = render(_TURNS, tools=[{"type": "function", "function": _TOOL}])
    except Exception:  # a template without tools may fail in any way
        return None
    if "needle" in text:
        return next((form for sign, form in _BY_RENDERING.items() if re.search(sign, text)), None)
    # Some templates describe the format to the model, and leave writing calls to their caller.
    if "probe" in text and re.search(r'<tool_call>\s*\{"name"', text):
        return replace(_HERMES, template_writes_calls=False)
    return None
