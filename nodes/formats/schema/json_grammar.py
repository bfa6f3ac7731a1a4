"""Writes the grammar rules that hold JSON to a schema, as far as a grammar can.

llguidance's own translation fixes the order of properties, rounds numbers and refuses a whole
schema for one keyword. So it is given only the scalars, and the structure is written here.
"""

import math
from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple

from ...runtime.settings import MAX_SCHEMA_DEPTH
from . import lark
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

# An object's rules carry 64 bits: one for each optional property that has been written, then
# how many required ones have been, and how many others.
_FLAGS, _REQUIRED, _SPARE = 40, "[40:54]", "[54:64]"
_MOST_SPARE = 2**10 - 1

ARGUMENTS = Schema(type="object")
"""Marks a tool's arguments, of which there are none if its schema names none."""
_STRINGS = Schema(type="string")


class Layout(NamedTuple):
    """An object's punctuation, in Lark."""

    opening: str = '"{"'
    comma: str = '", "'
    closing: str = '"}"'
    empty: str = '"{" "}"'


class Rules:
    """The rules of one grammar, which several schemas may share."""

    _prefix = ""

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
        """Names the rule for `parts` and `settled`. A choice in the latter is not enforced."""
        if (key := (parts, settled)) not in self._names:
            # llguidance follows the rules in this same order, on a stack that it does not guard.
            self._level, self._budget = self._level + 1, self._budget - 1
            if self._level > MAX_SCHEMA_DEPTH or self._budget < 0:
                raise refusal(TOO_LARGE if self._budget < 0 else TOO_DEEP)
            name = self._names[key] = f"{self._prefix}value_{len(self._names)}"
            ways = self._ways(name, parts, settled)
            # Where nothing fits, the validator says why.
            self.lines.append(f"{name}: {' | '.join(ways) or self._named(lark.by_schema({}))}")
            self._level -= 1
        return self._names[key]

    def _named(self, body: str, kind: str = "scalar") -> str:
        """Names a rule without inner rules. With a `kind` in capitals it is one token."""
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
        return [self._named(lark.scalar(kind, parts))]

    def _listed(self, values: list[Any], parts: Parts) -> list[str]:
        simple = [value for value in values if not isinstance(value, dict | list)]
        token = simple and [self._named(" | ".join(map(lark.constant, simple)), "LISTED")]
        return [*token, *(lark.constant(v) for v in values if isinstance(v, dict | list))]

    def _layout(self, parts: Parts) -> Layout:
        return Layout()

    def _in_order(self, names: list[str]) -> list[str]:
        return names

    def _key(self, name: str, parts: Parts) -> str:
        return lark.constant(name)

    def _other_key(self, keys: Parts, names: list[str], parts: Parts) -> str:
        if names and len(keys) == 1:
            return self._named(lark.string_other_than(names), "OTHER_KEY")
        return self._value(keys)

    def _member(self, key: str, value: Parts, parts: Parts) -> str:
        return f'{key} ": " {self._value(value)}'

    def _array(self, name: str, parts: Parts) -> list[str]:
        least, most = counts(parts, "Items")
        items, comma = [], self._layout(()).comma
        for index in range(max(map(len, each(parts, "prefixItems")), default=0) + 1):
            if index >= most or is_impossible(item := item_parts(parts, index)):
                most = index
                break
            items.append(self._value(item))
        empty, least = ['"[" "]"'] * (not least or not items), min(least, most)
        if len(items) < 2:
            more = f"{{{max(least - 1, 0)},{'' if most == math.inf else most - 1}}}"
            more = f"({comma} {items[0]}){more}" if most > 1 else ""
            return [*empty, *(f'"[" {item} {more} "]"' for item in items)]
        places = (f"{'ge' if i == len(items) - 1 else 'eq'}(_, {i})" for i in range(len(items)))
        steps = [f"{i} {name}_after::incr(_) %if {at}" for i, at in zip(items, places, strict=True)]
        may_go_on = "true" if most == math.inf else f"lt(_, {most})"
        self._sequence(name, steps, f"{comma} {name}::_ %if {may_go_on}", f'"]" %if ge(_, {least})')
        return [*empty, f'"[" {name}::0']

    def _object(self, name: str, parts: Parts) -> list[str]:
        """Keeps the required properties in their order, and lets any other come anywhere."""
        demanded = {key for keys in each(parts, "required") for key in keys}
        names, layout = self._in_order(property_names(parts)), self._layout(parts)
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
        least = max(0, min(least, most, _MOST_SPARE))
        has_room = f"lt({_SPARE}, {most})" if most <= _MOST_SPARE else "true"
        steps += [f"{other} {name}_spare::_ %if {has_room}" for other in others]
        for flag, key in enumerate(optional if most else []):
            once = f"set_bit({flag}) %if and(bit_clear({flag}), {has_room})"
            steps.append(
                f"{member(key)} {name}_spare::{once if flag < _FLAGS else f'_ %if {has_room}'}"
            )
        if most:  # without some condition, llguidance would merge the two rules and not count
            self.lines.append(f"{name}_spare::_: {name}_after::incr({_SPARE}) %if ge(_, 0)")
        empty = [layout.empty] * (not required and not least)
        if not steps:
            return empty
        end = f"{layout.closing} %if and(eq({_REQUIRED}, {len(required)}), ge({_SPARE}, {least}))"
        may_go_on = f"or(lt({_REQUIRED}, {len(required)}), {has_room})"
        self._sequence(name, steps, f"{layout.comma} {name}::_ %if {may_go_on}", end)
        return [*empty, f"{layout.opening} {name}::0"]

    def _unnamed(self, parts: Parts, names: list[str], *, is_needed: bool) -> list[str]:
        """Spells the properties that an object may have beside those that it names.

        A model would invent some, so an object that says nothing of them gets none, unless it
        says nothing of any property.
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
