"""Spells JSON's scalars and punctuation in the Lark syntax of llguidance."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ....llm_backends.common.grammars import can_enforce
from .parts import Parts
from .patterns import without_lookarounds

# One spelling leaves the model no choice of layout, so that all its choices are about values.
_LAYOUT = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    # Models do write "ü" as an escape, and would otherwise be left with control characters.
    "json_allow_general_unicode_escapes": True,
}
_OF_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_OF_SCALARS = {
    "string": ("pattern", "format", "minLength", "maxLength"),
    "number": _OF_NUMBERS,
    "integer": _OF_NUMBERS,
}
_MOST_CONDITIONS = 10  # each may take a trial, and the rest are validated afterwards
_STRING = r'/"([^"\\\x00-\x1f\x7f]|\\["\\\/bfnrt]|\\u[0-9a-fA-F]{4})*"/'


def by_schema(schema: dict[str, Any]) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": _LAYOUT})


def scalar(kind: str, parts: Parts) -> str:
    """Spells a value of a simple type, under as many of its keywords as llguidance can hold."""
    wanted = [
        {keyword: without_lookarounds(part[keyword]) if keyword == "pattern" else part[keyword]}
        for keyword in _OF_SCALARS.get(kind, ())
        for part in parts
        if keyword in part
    ][:_MOST_CONDITIONS]

    def under(conditions: list[dict[str, Any]]) -> str:
        return by_schema({"allOf": [{"type": kind}, *conditions]})

    if not wanted or can_enforce(f"start: {under(wanted)}"):
        return under(wanted)
    kept: list[dict[str, Any]] = []
    for condition in wanted:
        kept += [condition] * can_enforce(f"start: {under([*kept, condition])}")
    return under(kept)


def constant(value: Any) -> str:
    """Spells one value digit for digit, where llguidance would round it.

    Each mark is a token of its own, since the lexer takes the longest one and never goes back.
    """
    if isinstance(value, dict):
        members = (f'{constant(key)} ": " {constant(inner)}' for key, inner in value.items())
        return '"{" ' + ' ", " '.join(members) + ' "}"'
    if isinstance(value, list):
        return '"[" ' + ' ", " '.join(map(constant, value)) + ' "]"'
    return json.dumps(json.dumps(value, ensure_ascii=False))


def literal(text: str, tokens: Mapping[str, int], *, apart: bool = False) -> str:
    """Spells fixed text, with each of `tokens` by its id.

    The lexer never goes back, so texts that may begin alike need their characters `apart`.
    """
    markers = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"
    parts = filter(None, re.split(f"({markers}{'|(?s:.)' * apart})", text))
    spelt = (
        f"<[{tokens[p]}]>" if p in tokens else json.dumps(p, ensure_ascii=False) for p in parts
    )
    return " ".join(spelt) or '""'


def string_other_than(names: list[str]) -> str:
    return f"{_STRING} & ~({' | '.join(map(constant, names))})"
