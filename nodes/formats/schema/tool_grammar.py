"""Writes the rules that hold a call's arguments to a schema, in a notation other than JSON's."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from ....llm_backends.common.grammars import can_enforce
from ....llm_backends.templates.notations import JSON, Members, Notation, Quoting
from . import lark
from .json_grammar import ARGUMENTS, Layout, Rules
from .loader import Schema
from .parts import Parts, counts, each
from .patterns import without_lookarounds

_MEMBER, _ARRAYS = Schema(title="an argument"), Schema(type="array")
_ANYTHING = "/(?s:.*)/"
_BARE_KEY = r"/[\w.-]+( [\w.-]+)*/"
_ESCAPED = r"[^{0}\\\x00-\x08\x0a-\x1f]|\\[\\'\x22nrt]"
_WORDS = {"boolean": slice(2), "null": slice(2, 3)}
_LONGEST_COUNTED = 1000
# llguidance has its own only inside JSON's quotes.
_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?(Z|[+-][01][0-9]:[0-5][0-9])"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "email": r"[\w.+-]+@[\w-]+(\.[\w-]+)+",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}


class SpeltRules(Rules):
    """`tokens` gives the id of each marker that is one token. The lines join those `beside`."""

    def __init__(
        self, arguments: Notation | Members, tokens: Mapping[str, int], beside: Rules
    ) -> None:
        super().__init__()
        self.lines, self._prefix = beside.lines, f"{beside._prefix}spelt_"
        self._members = arguments if isinstance(arguments, Members) else None
        self._notation = arguments.objects if isinstance(arguments, Members) else arguments
        self._tokens = tokens
        self._lists = self._members and SpeltRules(self._members.lists, tokens, beside=self)

    def _layout(self, parts: Parts) -> Layout:
        if self._members and ARGUMENTS in parts:
            members = self._members
            marks = (members.first, members.joiner, "", members.empty)
        else:
            marks = ("{", self._notation.comma, "}", "{}")
        return Layout(*(lark.literal(mark, self._tokens, apart=True) for mark in marks))

    def _ways(self, name: str, parts: Parts, settled: Parts) -> list[str]:
        return self._ways_of_any_type(name, parts, settled)

    def _in_order(self, names: list[str]) -> list[str]:
        return self._notation.keys(names)

    def _listed(self, values: list[Any], parts: Parts) -> list[str]:
        write: Any = self._notation.write
        if self._members and ARGUMENTS in parts:
            write = self._members.write
        elif self._members and _MEMBER in parts:
            write = self._members.value
        return [lark.literal(write(value), self._tokens) for value in values]

    def _of_type(self, name: str, kind: str, parts: Parts) -> list[str]:
        members = self._members if _MEMBER in parts else None
        spelling = members or self._notation
        if kind == "string":
            ways = [self._string(spelling.strings, parts)]
        elif kind == "array" and members and self._lists:
            ways = [self._lists.add(*(part for part in parts if part is not _MEMBER), _ARRAYS)]
        elif kind in _WORDS:
            ways = list(map(json.dumps, spelling.words[_WORDS[kind]]))
        else:
            ways = super()._of_type(name, kind, parts)
        if not members:
            return ways
        around = members.around_text if kind == "string" else members.around_value
        before, after = (lark.literal(text, self._tokens, apart=True) for text in around)
        return [f"{before} {way} {after}" for way in ways]

    def _member(self, key: str, value: Parts, parts: Parts) -> str:
        if self._members and ARGUMENTS in parts:
            return f"{key} {self._value(value, (_MEMBER,))}"
        return f"{key} {json.dumps(self._notation.colon)} {self._value(value)}"

    def _key(self, name: str, parts: Parts) -> str:
        return lark.literal(
            name if self._is_bare(parts) else self._notation.key(name), self._tokens
        )

    def _other_key(self, keys: Parts, names: list[str], parts: Parts) -> str:
        if self._is_bare(parts):
            conditions = [_BARE_KEY, *_patterns(keys), *(f"~{json.dumps(name)}" for name in names)]
            return self._named(" & ".join(conditions), "KEY")
        if self._notation.strings == JSON.strings:
            return super()._other_key(keys, names, parts)
        return self._string(self._notation.strings, keys)

    def _is_bare(self, parts: Parts) -> bool:
        return bool(self._members and ARGUMENTS in parts) or not self._notation.quotes_keys

    def _string(self, quoting: Quoting, parts: Parts) -> str:
        if quoting == JSON.strings:
            return self._named(lark.scalar("string", parts))
        if quoting.escapes != "none":
            quotes = "'\"" if quoting.escapes == "python" else quoting.opening
            ways = (
                f"{json.dumps(q)} {_text(_ESCAPED.format(q), parts)} {json.dumps(q)}"
                for q in quotes
            )
            return self._named(" | ".join(ways), "STRING")
        return f"{lark.literal(quoting.opening, self._tokens)} {self._unescaped(quoting, parts)}"

    def _unescaped(self, quoting: Quoting, parts: Parts) -> str:
        """Spells a string and its closing, as one token of the lexer's if no marker ends it."""
        closing, text = json.dumps(quoting.closing), _text("(?s:.)", parts)
        ending = " | ".join(json.dumps(quoting.closing + c) for c in quoting.followers or [""])
        ended = f"({_ANYTHING} ({ending}) {_ANYTHING})"
        marker = min(
            (quoting.closing.find(t) for t in self._tokens if t in quoting.closing), default=-1
        )
        if marker < 0:
            # No longer text begins with a whole string, so the lexer cannot run past its end.
            longer = ended if quoting.followers else f"({_ANYTHING} {closing} /(?s:.+)/)"
            return self._named(f"({text} {closing}) & ~{longer}", "STRING")
        lead, rest = quoting.closing[:marker], lark.literal(quoting.closing[marker:], self._tokens)
        body = self._named(f"({text} {json.dumps(lead)}) & /(?s:.+)/ & ~{ended}", "STRING")
        may_be_empty = not lead and not counts(parts, "Length")[0]
        return f"{body}{'?' * may_be_empty} {rest}"


def _text(character: str, parts: Parts) -> str:
    """Spells a string's inside, under its length and those patterns that a grammar can hold."""
    least, most = counts(parts, "Length")
    times = f"{min(least, _LONGEST_COUNTED)},{'' if most > _LONGEST_COUNTED else math.floor(most)}"
    return "(" + " & ".join([f"/({character}){{{times}}}/", *_patterns(parts)]) + ")"


def _patterns(parts: Parts) -> list[str]:
    found = []
    for pattern in map(without_lookarounds, each(parts, "pattern")):
        is_one_way = "|" not in re.sub(r"\\.|\[.*?\]|\(.*\)", "", pattern)
        if is_one_way:
            start = "" if pattern.startswith("^") else "(?s:.*)"
            end = "" if re.search(r"(?<!\\)\$\Z", pattern) else "(?s:.*)"
            inner = pattern.removeprefix("^")[: None if end else -1]
            inner = re.sub(r"(\\.)|/", lambda m: m[1] or r"\/", inner).replace(r"\d", "[0-9]")
            found.append(f"/{start}({inner}){end}/")
    found += [f"/{_FORMATS[name]}/" for name in each(parts, "format") if name in _FORMATS]
    return [one for one in found if can_enforce(f"start: {one}")]
