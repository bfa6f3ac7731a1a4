"""Writes and parses tool calls in one model's format."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .notations import JSON, Members, Notation, Spans

Call = dict[str, Any]
"""A tool's `name` and its `arguments`."""

NAME = "\0"
"""Stands for the tool's name, where a format has it a second time."""


class PlacedCall(NamedTuple):
    call: Call
    start: int
    """Where its arguments begin."""
    spans: Spans | None = None
    """The place of each value, unless the arguments are JSON."""


@dataclass(frozen=True, kw_only=True)
class ToolFormat:
    """The fixed text around the names and the arguments in a model's calls."""

    opening: str
    before_arguments: str
    closing: str
    between: str | None
    """The text from one call's arguments to the next one's name. None without parallel calls."""
    arguments: Notation | Members = JSON
    markers: tuple[str, ...] = ()
    """The tags in the fixed text, if a call begins with a tag. That one comes first."""
    tokens: tuple[str, ...] = ()
    """The parts of the fixed text that may be single tokens."""
    preface: str = ""
    """What the model may put before the opening."""
    template_lists_tools: bool = True
    template_writes_calls: bool = True
    wants_arguments_as_text: bool = False
    """Whether the template must be given a call's arguments as a JSON string."""

    @property
    def announcement(self) -> str:
        """The tag that begins a call; blank if a call can only open the reply."""
        return "".join(self.markers[:1])

    def head(self, name: str) -> str:
        return name + self.before_arguments.replace(NAME, name)

    def write(self, calls: Sequence[Call]) -> str:
        spelt = (
            self.head(call["name"]) + self.arguments.write(call["arguments"]) for call in calls
        )
        return self.opening + (self.between or "").join(spelt) + self.closing

    def for_the_template(self, turn: dict[str, Any]) -> dict[str, Any]:
        """Converts a turn's tool calls to the form that the chat template accepts."""
        if not (calls := turn.get("tool_calls")):
            return turn
        if not self.template_writes_calls:
            text = self.write([call["function"] for call in calls])
            return {"role": turn["role"], "content": f"{turn['content']}\n{text}".lstrip()}
        if self.wants_arguments_as_text:
            return {**turn, "tool_calls": list(map(_with_text_arguments, calls))}
        return turn

    def is_a_call(self, text: str, names: Collection[str]) -> bool | None:
        """Tells whether a reply opens with a call; None if it is too short to tell."""
        starts = self.markers[:1] or [self.opening + self.head(name).rstrip() for name in names]
        starts = [lead + start for start in starts for lead in {"", self.preface}]
        if text.startswith(tuple(starts)):
            return True
        return None if any(start.startswith(text) for start in starts) else False

    def find(
        self,
        text: str,
        names: Collection[str],
        may_be: Callable[[str, str, object], bool] = lambda tool, key, value: True,
    ) -> tuple[str, list[PlacedCall]]:
        """Returns the text before the calls, and each complete call.

        `may_be` says whether an argument can have a value, for formats that quote no strings.
        """
        if self.markers:
            start = text.find(self.markers[0])
        else:
            start = -1 if self.is_a_call(text, names) is False else 0
        if start < 0:
            return text, []
        calls, end = list[PlacedCall](), start
        head = self._head_pattern(names)
        with suppress(ValueError, RecursionError):
            while found := head.search(text, end):
                name, at, spans = found[1], found.end(), None
                if isinstance(members := self.arguments, Members):
                    ends = tuple(filter(None, [self.closing, self.between]))
                    arguments, spans = members.read(text, at, ends, partial(may_be, name))
                    end = spans[()][1]
                else:
                    arguments, end = json.JSONDecoder().raw_decode(text, at)
                calls.append(PlacedCall({"name": name, "arguments": arguments}, at, spans))
        return text[:start], calls

    def _head_pattern(self, names: Collection[str]) -> re.Pattern[str]:
        name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        is_json = isinstance(self.arguments, Notation)
        parts = (self.before_arguments.strip() if is_json else self.before_arguments).split(NAME)
        rest = r"(?:\1)".join(map(re.escape, parts))
        if is_json:
            return re.compile(rf"({name})\s?{rest}\s?")
        # A short name may also occur in the fixed text, so match what precedes it too.
        leads = "|".join(map(re.escape, filter(None, [self.between, self.opening])))
        return re.compile(f"(?:{leads or '^'})({name}){rest}")


def _with_text_arguments(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    return {**call, "function": {**function, "arguments": JSON.write(function["arguments"])}}


HERMES = ToolFormat(
    opening='<tool_call>\n{"name": "',
    before_arguments='", "arguments": ',
    closing="}\n</tool_call>",
    between='}\n</tool_call>\n<tool_call>\n{"name": "',
    markers=("<tool_call>", "</tool_call>"),
)
"""The commonest format, and so the one for a model that has none."""
