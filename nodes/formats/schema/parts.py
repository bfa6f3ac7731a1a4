"""Combines the demands of a value's parts: the schemas that all apply to it."""

import math
from collections.abc import Iterable
from typing import Any

from ...runtime.settings import MAX_TOKENS
from .loader import Schema
from .validator import first_error, schemas_of_property

Parts = tuple[Schema, ...]

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


def parts_of(schemas: Iterable[Schema]) -> Parts:
    """Flattens `allOf`. Each schema is listed once, after those in its own `allOf`."""
    found: dict[Schema, None] = {}

    def add(schema: Schema) -> None:
        if schema and schema not in found:
            for inner in schema.get("allOf", ()):
                add(inner)
            found[schema] = None

    for schema in schemas:
        add(schema)
    return tuple(found)


def each(parts: Parts, keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def counts(parts: Parts, noun: str) -> tuple[int, float]:
    """Returns the bounds on Items, Properties or Length. One that no text reaches is infinite."""
    least = min(max(each(parts, f"min{noun}"), default=0), MAX_TOKENS)
    most = min(each(parts, f"max{noun}"), default=math.inf)
    return int(least), int(most) if most < MAX_TOKENS else math.inf


def types_of(parts: Parts) -> list[str]:
    kinds = list(_TYPES)
    for named in each(parts, "type"):
        named = [named] if isinstance(named, str) else named
        kinds = [k for k in kinds if k in named or (k == "integer" and "number" in named)]
    return [kind for kind in kinds if kind != "integer" or "number" not in kinds]


def listed_values(parts: Parts) -> list[Any] | None:
    """Returns the values of `enum` or `const` that fit all parts, or None if there is neither."""
    for part in parts:
        if keyword := next((name for name in ("const", "enum") if name in part), None):
            rest = [without(one, "allOf", *[keyword] * (one is part)) for one in parts]
            values = [part["const"]] if keyword == "const" else part["enum"]
            return [value for value in values if not first_error(value, Schema(allOf=rest))]
    return None


def is_impossible(parts: Parts) -> bool:
    """Returns True if no value can fit. It does not look at properties or items."""
    choices = [*each(parts, "anyOf"), *each(parts, "oneOf")]
    return not (types_of(parts) and all(each(parts, "not")) and all(each(parts, "enum"))) or any(
        all(is_impossible(parts_of([one])) for one in choice) for choice in choices
    )


def property_parts(parts: Parts, name: str) -> Parts:
    named = (schemas_of_property(p, name) or each((p,), "additionalProperties") for p in parts)
    return parts_of(schema for schemas in named for schema in schemas)


def item_parts(parts: Parts, index: int) -> Parts:
    placed = (p.get("prefixItems", [])[index : index + 1] or each((p,), "items") for p in parts)
    return parts_of(schema for schemas in placed for schema in schemas)


def property_names(parts: Parts) -> list[str]:
    """Lists the properties that the parts name, then those named in branches and conditions."""
    names: dict[str, None] = {}
    waiting, seen = list(parts), set(parts)
    for part in waiting:
        needs = part.get("dependentRequired", {}).values()
        for listed in (part.get("properties", ()), part.get("required", ()), *needs):
            names |= dict.fromkeys(listed)
        more = [one for one in part.beside() if one not in seen and one is not part.get("not")]
        waiting += more
        seen.update(more)
    return list(names)


def without(schema: Schema, *keywords: str) -> Schema:
    return Schema({key: value for key, value in schema.items() if key not in keywords})
