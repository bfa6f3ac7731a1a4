"""Translates a schema into a Lark grammar for JSON, as far as a grammar can express it.

llguidance's own translation fixes the order of properties, rounds numbers and refuses a whole
schema for one keyword. So it is given only the scalars, and the structure is written here.
"""

import json
import math
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import regex

from ....llm_backends.common.grammars import can_enforce
from ....llm_backends.templates.notations import JSON
from ...runtime.settings import MAX_SCHEMA_DEPTH
from .faults import as_json
from .loader import MAX_SIZE, PATTERNED, TOO_DEEP, TOO_LARGE, Schema, refusal
from .parts import (
    Parts,
    counts,
    each,
    is_impossible,
    item_parts,
    listed_values,
    parts_of,
    property_names,
    property_parts,
    types_of,
    without,
)

# An object's rules have a parameter of 64 bits: a flag for each optional property that has been
# written, then a count of the required properties, and a count of all the others.
_MAX_FLAGS = 40
_REQUIRED, _OTHERS = "[40:54]", "[54:64]"
MAX_COUNT = 2**10 - 1
"""The most that a grammar counts. A higher bound is left to the validator."""
_MAX_CONDITIONS = 10  # on one scalar: each may cost a compilation, and the rest are validated later

# The layout is fixed, so that all the model's choices are about values.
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
_STRING = r'/"([^"\\\x00-\x1f\x7f]|\\["\\\/bfnrt]|\\u[0-9a-fA-F]{4})*"/'
_LOOKAROUND = regex.compile(
    r"""(?(DEFINE)(?<atom>\\.|\[(?:\\.|[^\]\\])*+\]?)(?<rest>(?:(?&atom)|[^()]|\((?&rest))*+\)?))
    \\[bB] | \(\?<?[=!](?&rest) | (?<kept>(?&atom))""",
    regex.VERBOSE | regex.DOTALL,
)

ARGUMENTS = Schema(type="object")
"""A part that marks an object as a tool's arguments, which get no unnamed properties by default."""
_STRINGS = Schema(type="string")


@lru_cache
def value_grammar(schema: Schema, *, after_space: bool) -> str:
    rules, space = Rules(), '" "? ' * after_space
    return "\n".join([f"start: {space}{rules.add(schema)}", *rules.lines])


class Layout(NamedTuple):
    """The punctuation of an object, and the brackets of a list, in Lark."""

    opening: str = '"{"'
    comma: str = '", "'
    closing: str = '"}"'
    empty: str = '"{" "}"'
    colon: str = '": "'
    brackets: tuple[str, str] = ('"["', '"]"')


class Rules:
    """The rules of one grammar, which several schemas may share."""

    _prefix, _notation = "", JSON

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Hashable, str] = {}
        self._level = self._budget = 0
        self._without = cache(without)

    def add(self, *schemas: Schema) -> str:
        """Returns the name of a rule for the values that fit all of `schemas`."""
        self._budget = MAX_SIZE
        return self._value(parts_of(schemas))

    def _value(self, parts: Parts, settled: Parts = ()) -> str:
        """Names the rule for `parts` and `settled`. An `anyOf` in `settled` is not enforced."""
        if (key := (parts, settled)) not in self._names:
            # llguidance recurses through the rules in this order, and could overflow its stack.
            self._level, self._budget = self._level + 1, self._budget - 1
            if self._level > MAX_SCHEMA_DEPTH or self._budget < 0:
                raise refusal(TOO_LARGE if self._budget < 0 else TOO_DEEP)
            name = self._names[key] = f"{self._prefix}value_{len(self._names)}"
            ways = self._ways(name, parts, settled)
            # If nothing fits, any JSON is allowed, so that the validator can say why.
            self.lines.append(f"{name}: {' | '.join(ways) or self._named(_by_schema({}))}")
            self._level -= 1
        return self._names[key]

    def _named(self, body: str, kind: str = "scalar") -> str:
        """Names a rule without inner rules. A `kind` in capitals makes it a terminal."""
        if body not in self._names:
            prefix = self._prefix.upper() if kind.isupper() else self._prefix
            self._names[body] = f"{prefix}{kind}_{len(self._names)}"
            self.lines.append(f"{self._names[body]}: {body}")
        return self._names[body]

    def _ways(self, name: str, parts: Parts, settled: Parts) -> list[str]:
        return self._ways_of_any_type(name, parts, settled) if parts or settled else []

    def _ways_of_any_type(self, name: str, parts: Parts, settled: Parts) -> list[str]:
        whole = (*settled, *parts)
        if (values := listed_values(whole)) is not None:
            return self._listed([value for value in values if as_json(value)], whole)
        # Only the first choice is followed, since their combinations multiply.
        for part in parts:
            for keyword in ("anyOf", "oneOf"):
                if keyword in part:
                    rest = tuple(self._without(p, keyword) if p is part else p for p in whole)
                    branches = (parts_of([branch]) for branch in part[keyword])
                    return [self._value(b, rest) for b in branches if not is_impossible(rest + b)]
        return [way for kind in types_of(whole) for way in self._of_type(name, kind, whole)]

    def _of_type(self, name: str, kind: str, parts: Parts) -> list[str]:
        if kind == "object":
            return self._object(f"{name}_member", parts)
        if kind == "array":
            return self._array(f"{name}_item", parts)
        return [self._named(scalar(kind, parts))]

    def _listed(self, values: list[Any], parts: Parts) -> list[str]:
        simple = [value for value in values if not isinstance(value, dict | list)]
        token = simple and [self._named(" | ".join(map(constant, simple)), "LISTED")]
        return [*token, *(constant(v) for v in values if isinstance(v, dict | list))]

    def _layout(self, parts: Parts) -> Layout:
        return Layout()

    def _key(self, name: str, parts: Parts) -> str:
        return constant(name)

    def _other_key(self, keys: Parts, names: list[str], parts: Parts) -> str:
        if names and len(keys) == 1:
            taken = " | ".join(map(constant, names))
            return self._named(f"{_STRING} & ~({taken})", "OTHER_KEY")
        return self._value(keys)

    def _member(self, key: str, value: Parts, parts: Parts) -> str:
        return f"{key} {self._layout(()).colon} {self._value(value)}"

    def _array(self, name: str, parts: Parts) -> list[str]:
        least, most = counts(parts, "Items")
        items, layout = [], self._layout(())
        comma, (left, right) = layout.comma, layout.brackets
        for index in range(max(map(len, each(parts, "prefixItems")), default=0) + 1):
            if index >= most or is_impossible(item := item_parts(parts, index)):
                most = index
                break
            items.append(self._value(item))
        empty, least = ['"[" "]"'] * (not least or not items), min(least, most)
        if len(items) < 2:
            more = f"{{{max(least - 1, 0)},{'' if most == math.inf else most - 1}}}"
            more = f"({comma} {items[0]}){more}" if most > 1 else ""
            return [*empty, *(f"{left} {item} {more} {right}" for item in items)]
        places = (f"{'ge' if i == len(items) - 1 else 'eq'}(_, {i})" for i in range(len(items)))
        steps = [f"{i} {name}_after::incr(_) %if {at}" for i, at in zip(items, places, strict=True)]
        may_go_on = "true" if most == math.inf else f"lt(_, {most})"
        end = f"{right} %if ge(_, {least})"
        self._sequence(name, steps, f"{comma} {name}::_ %if {may_go_on}", end)
        return [*empty, f"{left} {name}::0"]

    def _object(self, name: str, parts: Parts) -> list[str]:
        """Keeps the required properties in their order, and lets any other come anywhere."""
        demanded = {key for keys in each(parts, "required") for key in keys}
        names, layout = self._notation.keys(property_names(parts)), self._layout(parts)
        named = {key: property_parts(parts, key) for key in names}
        required = [key for key in names if key in demanded]
        optional = [key for key in names if key not in demanded and not is_impossible(named[key])]
        least, most = (count - len(required) for count in counts(parts, "Properties"))

        def member(key: str) -> str:
            return self._member(self._key(key, parts), named[key], parts)

        steps = [
            f"{member(key)} {name}_after::incr({_REQUIRED}) %if eq({_REQUIRED}, {index})"
            for index, key in enumerate(required)
        ]
        others = self._unnamed(parts, names, is_needed=least > len(optional)) if most > 0 else []
        most = max(0, most if others else min(most, len(optional)))
        least = max(0, min(least, most, MAX_COUNT))
        has_room = f"lt({_OTHERS}, {most})" if most <= MAX_COUNT else "true"
        steps += [f"{other} {name}_spare::_ %if {has_room}" for other in others]
        for flag, key in enumerate(optional if most else []):
            once = f"set_bit({flag}) %if and(bit_clear({flag}), {has_room})"
            steps.append(
                f"{member(key)} {name}_spare::{once if flag < _MAX_FLAGS else f'_ %if {has_room}'}"
            )
        if most:  # without some condition, llguidance would merge the two rules and not count
            self.lines.append(f"{name}_spare::_: {name}_after::incr({_OTHERS}) %if ge(_, 0)")
        empty = [layout.empty] * (not required and not least)
        if not steps:
            return empty
        end = f"{layout.closing} %if and(eq({_REQUIRED}, {len(required)}), ge({_OTHERS}, {least}))"
        may_go_on = f"or(lt({_REQUIRED}, {len(required)}), {has_room})"
        self._sequence(name, steps, f"{layout.comma} {name}::_ %if {may_go_on}", end)
        return [*empty, f"{layout.opening} {name}::0"]

    def _unnamed(self, parts: Parts, names: list[str], *, is_needed: bool) -> list[str]:
        """Returns Lark for the properties that the schema allows but does not name.

        Models invent properties. So these need a keyword such as `additionalProperties`, unless
        the schema names no property at all.
        """
        members = []
        for patterned in each(parts, PATTERNED):
            for pattern, inner in patterned.items():
                if not is_impossible(value := parts_of([inner])):
                    key = self._other_key((Schema(pattern=pattern), _STRINGS), [], parts)
                    members.append(self._member(key, value, parts))
        said = each(parts, "additionalProperties") or each(parts, "unevaluatedProperties")
        is_free = not (members or any(each(parts, "properties")) or ARGUMENTS in parts)
        value, keys = parts_of(said), parts_of([*each(parts, "propertyNames"), _STRINGS])
        if not (said or is_free or is_needed) or is_impossible(value) or is_impossible(keys):
            return members
        return [*members, self._member(self._other_key(keys, names, parts), value, parts)]

    def _sequence(self, name: str, steps: list[str], go_on: str, end: str) -> None:
        self.lines.append(f"{name}::_: {' | '.join(steps)}")
        self.lines.append(f"{name}_after::_: {go_on} | {end}")


def _by_schema(schema: dict[str, Any]) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": _LAYOUT})


def scalar(kind: str, parts: Parts) -> str:
    """Returns Lark for a simple type, with as many of its keywords as llguidance can enforce."""
    wanted = [
        {keyword: without_lookarounds(part[keyword]) if keyword == "pattern" else part[keyword]}
        for keyword in _OF_SCALARS.get(kind, ())
        for part in parts
        if keyword in part
    ][:_MAX_CONDITIONS]

    def under(conditions: list[dict[str, Any]]) -> str:
        return _by_schema({"allOf": [{"type": kind}, *conditions]})

    if not wanted or can_enforce(f"start: {under(wanted)}"):
        return under(wanted)
    kept: list[dict[str, Any]] = []
    for condition in wanted:
        kept += [condition] * can_enforce(f"start: {under([*kept, condition])}")
    return under(kept)


def constant(value: Any) -> str:
    """Returns Lark for exactly one value. llguidance's own `const` would round large numbers.

    Each punctuation mark is its own lexeme, since the lexer is greedy and never backtracks.
    """
    if isinstance(value, dict):
        members = (f'{constant(key)} ": " {constant(inner)}' for key, inner in value.items())
        return '"{" ' + ' ", " '.join(members) + ' "}"'
    if isinstance(value, list):
        return '"[" ' + ' ", " '.join(map(constant, value)) + ' "]"'
    return json.dumps(json.dumps(value, ensure_ascii=False))


def without_lookarounds(pattern: str) -> str:
    """Drops the assertions that a grammar cannot enforce. The result matches at least as much."""
    return _LOOKAROUND.sub(lambda found: found["kept"] or "", pattern)
