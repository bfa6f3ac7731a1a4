"""Writes and parses tool calls in one model's format."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import regex

from .notations import JSON, Members, Notation, Spans

Call = dict[str, Any]
"""A tool's `name` and its `arguments`."""

NAME = "\0"
"""Stands for the tool's name in a format's text."""
GAP = "\1"
"""Stands for white space that the model may write or leave out."""
ID = "\2"
"""Stands for a call's id, which `numbered` fills in."""
_MAX_IDS = 9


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
    heads: tuple[str, ...] = ()
    """Every spelling of the first call up to its arguments, if the template's is not the only."""
    has_free_layout: bool = False
    """Whether the model chooses the white space in its JSON."""
    template_lists_tools: bool = True
    template_writes_calls: bool = True
    wants_arguments_as_text: bool = False
    """Whether the template must be given a call's arguments as a JSON string."""

    @property
    def first_heads(self) -> tuple[str, ...]:
        return self.heads or (self.opening + NAME + self.before_arguments,)

    @property
    def links(self) -> list[str]:
        """The text before each later call, which differs only by an id. The last one repeats."""
        return [*dict.fromkeys(numbered(self.between or "", n) for n in range(1, _MAX_IDS))]

    def announcements(self, names: Collection[str]) -> list[str]:
        """Lists the texts that begin a call among words; none if it can only open the reply."""
        if not self.markers:
            return []
        # Without its first tag, only a tool's whole name tells a call from words about one.
        after = self.arguments.first[:1] if isinstance(self.arguments, Members) else ""
        others = [numbered(head + after) for head in self.heads if self.markers[0] not in head]
        return [self.markers[0], *(h.replace(NAME, n).rstrip() for h in others for n in names)]

    def head(self, name: str) -> str:
        return name + self.before_arguments.replace(NAME, name)

    def write(self, calls: Sequence[Call]) -> str:
        spelt = (
            numbered((self.between or "") if index else self.opening, index)
            + self.head(call["name"])
            + self.arguments.write(call["arguments"])
            for index, call in enumerate(calls)
        )
        return "".join(spelt) + self.closing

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
        starts = self.announcements(names) or [head.rstrip() for head in self.first_heads]
        pattern = f"(?:{re.escape(self.preface)})?(?:{_any_of(starts, names)})"
        if regex.match(pattern, text):
            return True
        return None if regex.match(pattern, text, partial=True) else False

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
            start = min({text.find(one) for one in self.announcements(names)} - {-1}, default=-1)
        else:
            start = -1 if self.is_a_call(text, names) is False else 0
        if start < 0:
            return text, []
        calls, end = list[PlacedCall](), start
        head = self._head_pattern(names)
        with suppress(ValueError, RecursionError):
            while found := head.search(text, end):
                name, at, spans = found["name"], found.end(), None
                if isinstance(members := self.arguments, Members):
                    ends = tuple(filter(None, [self.closing, self.between]))
                    arguments, spans = members.read(text, at, ends, partial(may_be, name))
                    end = spans[()][1]
                else:
                    arguments, end = json.JSONDecoder().raw_decode(text, at)
                calls.append(PlacedCall({"name": name, "arguments": arguments}, at, spans))
        return text[:start], calls

    def _head_pattern(self, names: Collection[str]) -> regex.Pattern[str]:
        if isinstance(self.arguments, Notation):
            heads = [*self.heads, NAME + GAP + self.before_arguments.strip()]
            return regex.compile(rf"(?:{_any_of(heads, names)})\s*")
        # A short name may also occur in the fixed text, so match what precedes it too.
        later = [self.between + NAME + self.before_arguments] if self.between else []
        return regex.compile(_any_of([*self.first_heads, *later], names))


def numbered(text: str, index: int = 0) -> str:
    """Fills in the id of the call at `index`. Drawing one would make any call look unlikely."""
    return text.replace(ID, hashlib.sha256(bytes(min(index, _MAX_IDS - 1))).hexdigest()[:10])


def words_before_calls(text: str, announcements: Collection[str]) -> str:
    """Cuts a growing text where a call begins, or at its end may be about to."""
    whole = [at for one in announcements if (at := text.find(one)) >= 0]
    begun = (n for one in announcements for n in range(len(one)) if text.endswith(one[:n]))
    return text[: min(whole, default=len(text) - max(begun, default=0))]


def _any_of(texts: Sequence[str], names: Collection[str]) -> str:
    """Returns a pattern for a format's texts, in which the group `name` is one of `names`."""
    name = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    patterns = (re.escape(text).replace(GAP, r"\s*").replace(ID, r"\w*") for text in texts)
    return "|".join(
        one.replace(NAME, f"(?P<name>{name})", 1).replace(NAME, "(?P=name)") for one in patterns
    )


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
